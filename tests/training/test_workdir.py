import json

import pytest

from jaxunfold import InputError
from jaxunfold.config.schema import Config
from jaxunfold.training.workdir import claim


def open_workdir(path, seed=0, file="a.h5", checksum="1"):
    config = Config(name="toy", size="quick", data={"simulation": file}, seed=seed)
    return claim(path, config, {"simulation": checksum})


def test_only_the_same_job_reopens_a_workdir(tmp_path):
    with open_workdir(tmp_path):
        manifest = (tmp_path / "run.json").read_text()
    with open_workdir(tmp_path, file="moved.h5"):
        pass
    with pytest.raises(InputError, match="seed was 0, now 1"), open_workdir(tmp_path, seed=1):
        pass
    with pytest.raises(InputError, match="other events"), open_workdir(tmp_path, checksum="2"):
        pass
    assert (tmp_path / "run.json").read_text() == manifest


def test_two_runs_cannot_share_a_workdir(tmp_path):
    with open_workdir(tmp_path), pytest.raises(InputError, match="in use"), open_workdir(tmp_path):
        pass


def test_foreign_outputs_are_not_overwritten(tmp_path):
    (tmp_path / "report.pdf").write_text("mine")
    with pytest.raises(InputError, match=r"already holds report\.pdf"), open_workdir(tmp_path):
        pass


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": "jaxunfold-workdir", "version": 2}))
    with pytest.raises(InputError, match="Upgrade"), open_workdir(tmp_path):
        pass


def test_shards_that_a_kill_left_are_removed(tmp_path):
    with open_workdir(tmp_path):
        for folder in (tmp_path / ".scratch", tmp_path / "model/members/0/.scratch"):
            folder.mkdir(parents=True)
            (folder / "1-0").touch()
    with open_workdir(tmp_path):
        assert not list(tmp_path.rglob("1-0"))
