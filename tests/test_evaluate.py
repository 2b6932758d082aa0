import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxunfold import InputError, Level, Result, evaluate

LEVEL = Level(features={"x": np.linspace(0, 1, 20)})


def run(*arguments, cwd):
    command = [sys.executable, "-m", "jaxunfold.evaluate", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_command_overlays_a_workdir_and_a_file(tmp_path):
    Result(LEVEL, LEVEL).save(tmp_path / "run" / "unfolded.h5")
    Result(LEVEL, weights=np.full(20, 2)).save(tmp_path / "_$x^$.h5")
    done = run("run", "_$x^$.h5", "--truth", "run/unfolded.h5", "--output", "a/b", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    metrics = json.loads((tmp_path / "a/b/metrics.json").read_text())
    assert (metrics["label"], metrics["observables"]["x"]["delta"]) == ("run", 0)
    assert metrics["others"]["_$x^$"]["yield"] == 40
    assert (tmp_path / "a/b/report.pdf").read_bytes().startswith(b"%PDF")


def test_command_reports_a_mistake_in_one_line(tmp_path):
    done = run("absent.h5", "--output", "out", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr == "error: absent.h5: no such file. Check the path.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reco.h5 --output out", "reco.h5 has no part/ level"),
        ("empty.h5 --output out", "empty: there are no particle-level events"),
        ("text.h5 --output out", "text.h5: cannot be read as HDF5"),
        (". --output out", "unfolded.h5: no such file"),
        ("good.h5 --truth absent.h5 --output out", "absent.h5: no such file"),
        ("good.h5 --output text.h5/out", "text.h5 is a file"),
    ],
)
def test_mistakes_leave_no_output(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Result(LEVEL).save("good.h5")
    Result(reco=LEVEL).save("reco.h5")
    Result(LEVEL.take(np.full(3, -1))).save("empty.h5")
    Path("text.h5").write_text("text")
    monkeypatch.setattr(sys, "argv", ["evaluate", *arguments.split()])
    with pytest.raises(InputError, match=message):
        evaluate.main()
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/a/top/unfolded.h5", "/a/v1.2.h5"], ["top", "v1.2"]),
        (["/a/x/top/unfolded.h5", "/a/y/top/unfolded.h5"], ["x/top", "y/top"]),
        (["/a/r.h5", "/a/r.h5"], ["r (1)", "r (2)"]),
        (["/a/b/../unfolded.h5"], ["a"]),
    ],
)
def test_labels_tell_files_apart(paths, expected):
    assert evaluate.labels([Path(path) for path in paths]) == expected
