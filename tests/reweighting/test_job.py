import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pypdf import PdfReader

from jaxunfold import InputError, Result, get_config, read, study, train
from jaxunfold.config.loading import flatten
from jaxunfold.data.eventfile import write
from jaxunfold.data.samples import sample_path
from jaxunfold.reweighting import arguments, job, studies

CONFIG = Path(__file__).parents[2] / "configs" / "heavy_ion.py"


@pytest.fixture
def call(toy, monkeypatch):
    def run(command, *words, **changes):
        settings = flatten(toy.small) | {"validation.enabled": False} | changes
        flags = [f"--config.{key}={value}" for key, value in settings.items()]
        monkeypatch.setattr(sys, "argv", ["command", *map(str, words), *flags])
        command.main()

    return run


@pytest.fixture
def files(pair, tmp_path):
    paths = {"data.simulation": tmp_path / "mc.h5", "data.measured": tmp_path / "data.h5"}
    for path, events in zip(paths.values(), pair, strict=True):
        write(path, events)
    return paths


def test_train_leaves_a_result_and_a_report_with_both_fake_rules(call, files, pair, tmp_path):
    changes = {"replicas.seeds": 3, "replicas.other_fake_rule": True, "cuts": "x>0"}
    changes |= {"validation.enabled": True, "validation.toys": 0, "validation.stresses": 2}
    call(train, "--config", CONFIG, "--workdir", tmp_path / "run", **files, **changes)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["true_yield"] == (pair[1].part.features["x"] > 0).sum()
    assert metrics["observables"]["x"]["delta"] < metrics["observables"]["x"]["prior_delta"] / 4
    assert metrics["validation"]["pseudo_data"]["yield_ratio"] == pytest.approx(1, abs=0.05)
    text = " ".join(page.extract_text() for page in PdfReader(tmp_path / "run/report.pdf").pages)
    assert "The two rules for fakes" in text and "Fakes and misses" in text
    assert Result.read(tmp_path / "run/unfolded.h5").replicas["seed"].shape == (3, len(pair[0]))


def test_train_takes_a_background_and_variations_from_files(call, files, pair, tmp_path):
    write(tmp_path / "background.h5", replace(pair[1], part=None)[:2000])
    write(tmp_path / "other.h5", pair[0][::2])
    files |= {
        "data.background": tmp_path / "background.h5",
        "data.variations": f"model={tmp_path}/other.h5,norm=background*1.5",
    }
    call(train, "--config", "heavy_ion", "--workdir", tmp_path / "run", method="ibu", **files)
    result = Result.read(tmp_path / "run/unfolded.h5")
    whole = result.histogram("x", [-99, 99], level="reco")
    assert whole.values[0] == pytest.approx(15_000)
    assert whole.variances["norm"][0] ** 0.5 == pytest.approx(1000, rel=1e-3)
    assert len(result.variations["model"][0]) == 10_000
    assert set(result.metadata["inputs"]) == {"simulation", "measured", "background", "variations"}


def test_the_measured_truth_serves_the_report_alone(call, files, pair, tmp_path):
    write(tmp_path / "blind.h5", replace(pair[1], part=None))
    weights = []
    for name in ("data.h5", "blind.h5"):
        workdir, paths = tmp_path / f"run-{name}", files | {"data.measured": tmp_path / name}
        call(train, "--config", "heavy_ion", "--workdir", workdir, method="ibu", **paths)
        weights.append(read(workdir / "unfolded.h5").weights)
    np.testing.assert_array_equal(*weights)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.measured": None}, "--config.data.measured=FILE"),
        ({"data.background": "b.h5"}, "b.h5: no such file"),
        ({"features": "pt"}, "mc.h5: simulation: there is no feature 'pt'"),
    ],
)
def test_a_mistake_leaves_no_workdir(call, files, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        call(train, "--config", "heavy_ion", "--workdir", tmp_path / "run", **files | changes)
    assert not (tmp_path / "run").exists()


def test_the_pseudo_data_go_only_with_a_simulation_of_their_kind(tmp_path):
    shipped = read(sample_path("heavy_ion"))
    write(tmp_path / "some.h5", shipped[:5000])
    write(tmp_path / "other.h5", replace(shipped, reco=shipped.part)[:5000])
    job.read_inputs(arguments.settings(data={"simulation": str(tmp_path / "some.h5")}))
    with pytest.raises(InputError, match="does not describe the shipped"):
        job.read_inputs(arguments.settings(data={"simulation": str(tmp_path / "other.h5")}))


def test_the_paper_preset_is_the_papers_recipe():
    config = arguments.settings(get_config(f"{CONFIG}:paper"))
    assert (config.network.hidden, config.network.activation) == ((200, 200), "relu")
    assert (config.iterations, config.fakes, config.replicas.squared_weights) == (
        5,
        "individual",
        True,
    )
    assert {(step.epochs, step.batch_size) for step in (config.step1, config.step2)} == {(20, 8192)}


@pytest.mark.parametrize("name", ["distributions", "response", "ibu", "dimensions", "calibration"])
def test_each_study_gives_slides_and_numbers(call, tmp_path, monkeypatch, name):
    monkeypatch.setattr(studies, "_TRIPLES", studies._TRIPLES[:1])
    call(study, name, "--workdir", tmp_path)
    numbers = json.loads((tmp_path / f"{name}.json").read_text())
    assert len(PdfReader(tmp_path / f"{name}.pdf").pages) >= 1
    if name == "distributions":
        assert numbers["Simulation"] == read(sample_path("heavy_ion")).census()
    elif name == "response":
        assert np.sum(numbers["pt"]["weights"]) == 48_000
    else:
        assert len(numbers) == (3 if name == "calibration" else 4)
        assert all(found["pt"]["delta"] < 5 for found in numbers.values())
