"""The notebooks run top to bottom in a kernel, at a small size."""

import os
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
import uproot
from hepdata_validator.full_submission_validator import FullSubmissionValidator
from nbclient import NotebookClient

import jaxunfold

FOLDER = Path(__file__).parents[1] / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


def run(name, folder, **parameters):
    """The text that it printed, and its number of pictures."""
    notebook = read(name)
    tagged(notebook, "parameters").source += "".join(
        f"\n{k} = {v!r}" for k, v in parameters.items()
    )
    client = NotebookClient(notebook, timeout=None, resources={"metadata": {"path": folder}})
    # The kernel must find this package, or else the notebook would install one.
    paths = [str(Path(jaxunfold.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    # At this size, compiling takes far longer than running.
    quick = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    client.execute(env=os.environ | quick | {"PYTHONPATH": os.pathsep.join(filter(None, paths))})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(
        each.get("text") or each.get("data", {}).get("text/plain", "") for each in outputs
    )
    return text, sum("image/png" in each.get("data", {}) for each in outputs)


def few_replicas(bootstraps):
    replicas = {"seeds": 1, "data_bootstraps": bootstraps, "simulation_bootstraps": 0}
    return {"replicas": replicas | {"background_bootstraps": 0, "other_fake_rule": False}}


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_installs_like_the_others_and_keeps_to_the_public_names(name):
    notebook = read(name)
    assert tagged(notebook, "setup").source == tagged(read(NAMES[0]), "setup").source
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    used = re.findall(r"\bjaxunfold\.(\w+)", "\n".join(cell.source for cell in code))
    assert set(used) <= set(jaxunfold.__all__)


def test_generative(tmp_path):
    settings = {}
    for stage in ("multiplicity", "jet", "constituents"):
        tiny = {"network.width": 16, "network.encoder_blocks": 0, "schedule.optimizer": "adam"}
        tiny |= {"schedule.steps": 100, "schedule.batch_size": 16, "schedule.validations": 1}
        if stage != "multiplicity":
            tiny |= {"network.decoder_blocks": 1, "solver.steps": 2}
        settings |= {f"{stage}.{key}": value for key, value in tiny.items()}
    text, pictures = run("generative", tmp_path, SETTINGS=settings, EVENTS=400)
    assert pictures == 4 and text.count("Mean multiplicity") == 3
    assert len(jaxunfold.read(tmp_path / "unfolded.h5")) == 4 * 100


def test_omnifold(tmp_path):
    settings = few_replicas(2) | {"iterations": 2}
    text, pictures = run("omnifold", tmp_path, SETTINGS=settings, EVENTS=4000)
    assert pictures == 4 and "fakes" in text


def test_the_tutorial_publishes_the_true_cross_section(tmp_path):
    settings = few_replicas(4) | {"iterations": 3, "validation": {"stresses": 1}}
    text, pictures = run("own_data", tmp_path, SETTINGS=settings, EVENTS=8000)
    assert pictures == 4 and "Closure:" in text and "Refolding:" in text
    validator = FullSubmissionValidator(autoload_remote_schemas=False)
    assert validator.validate(archive=str(tmp_path / "publish" / "submission.zip"))
    with uproot.open(tmp_path / "publish" / "histograms.root") as file:
        values, edges = file["pt/values"].to_numpy()
        assert np.all(np.abs(file["pt/covariance_jes"].values()).sum(0) > 0)
    # 95% of the stand-in signal has a truth, with pT − 200 GeV exponential of mean 100 GeV.
    expected = 0.95 * 8000 * -np.diff(np.exp((200 - edges) / 100)) / np.diff(edges) / 140
    assert values == pytest.approx(expected, rel=0.12)
