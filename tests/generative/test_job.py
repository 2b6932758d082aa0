"""One small job, run as a user would, and the model that it leaves."""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import h5py
import numpy as np
import pytest

import jaxunfold
from jaxunfold import Events, InputError, Jets, Level
from jaxunfold.analysis.closure import compare
from jaxunfold.data.eventfile import write
from jaxunfold.generative import sampler
from jaxunfold.physics.kinematics import jet_momenta

TINY = {"samples": 2, "validation.toys": 0, "validation.stresses": 1}
for stage in ("multiplicity", "jet", "constituents"):
    sizes = {"width": 16, "encoder_blocks": 0} | ({} if stage[0] == "m" else {"decoder_blocks": 1})
    schedule = {"steps": 800, "batch_size": 32, "optimizer": "adam", "validations": 4}
    TINY |= {f"{stage}.network.{key}": value for key, value in sizes.items()}
    TINY |= {f"{stage}.schedule.{key}": value for key, value in schedule.items()}


@pytest.fixture(scope="module")
def simulation(zjets):
    """Short jets, of which forward ones are often fakes and backward ones often misses."""
    events = zjets[(zjets.jets("part").counts <= 24) & (zjets.jets("reco").counts <= 20)]
    eta = jet_momenta(events.jets("part")).eta
    lost = np.random.default_rng(0).random(len(events)) < 0.5
    part = replace(events.part, passed=~(lost & (eta > 0)))
    return replace(events, part=part, reco=replace(events.reco, passed=~(lost & (eta < 0))))


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, simulation):
    path = tmp_path_factory.mktemp("input") / "my $imulation.h5"
    write(path, simulation)
    flags = [f"--config.{key}={value}" for key, value in TINY.items()]
    return ["--config", "zjets", f"--config.data.simulation={path}", *flags]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory, command, arguments):
    directory = tmp_path_factory.mktemp("job") / "work dir"
    done = command("train", *arguments, "--workdir", directory)
    assert done.returncode == 0, done.stderr
    assert "quick size" in done.stderr
    assert "zjets:paper" in done.stderr
    return directory


@pytest.fixture(scope="module")
def model(workdir):
    return jaxunfold.load(workdir)


def measured(events):
    return Events(reco=events.reco, weights=events.weights)


def assert_refused(done, message):
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_job_leaves_its_outputs_and_improves_on_the_detector(workdir):
    metrics = json.loads((workdir / "metrics.json").read_text())
    multiplicity = metrics["observables"]["n"]
    assert multiplicity["delta"] < multiplicity["detector_delta"] / 2
    assert metrics["observables"]["pt"]["correlation"] > 0.5
    assert metrics["yield"] == pytest.approx(metrics["true_yield"], rel=0.08)
    assert (workdir / "report.pdf").read_bytes().startswith(b"%PDF")


def test_calibrated_weights_are_reported_apart_and_lessen_the_networks_errors(workdir, simulation):
    result, truth = jaxunfold.Result.read(workdir), jaxunfold.Result.from_events(simulation)
    assert result.metadata["prior"] == "kept"
    # Few bins, or the noise of these few jets would outweigh the errors.
    true = [truth.histogram(name, 4) for name in ("tau1", "tau21", "m_sd", "theta_dyg", "kt_dyg")]
    plain, calibrated = (
        sum(compare(each.histogram(one.names[0], one.edges), one).delta for one in true)
        for each in (result, result.with_weights(result.extras["calibrated_weights"]))
    )
    assert calibrated < 0.7 * plain
    reported = json.loads((workdir / "metrics.json").read_text())["observables"]["m_sd"]
    assert reported["calibrated_delta"] < reported["delta"]


def test_a_killed_job_resumes_to_the_same_result(tmp_path, command, arguments, workdir):
    line = [sys.executable, "-m", "jaxunfold.train", *arguments, "--workdir", tmp_path]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("checkpoints/constituents/400*")):
            time.sleep(0.005)
        process.kill()
    assert not (tmp_path / "unfolded.h5").exists()
    assert_refused(
        command("unfold", "--workdir", tmp_path, "--data=a", "--output=b"), "not finished"
    )
    assert command("train", *arguments, "--workdir", tmp_path).returncode == 0
    resumed, whole = (jaxunfold.read(path / "unfolded.h5") for path in (tmp_path, workdir))
    assert resumed.checksum() == whole.checksum()
    assert resumed.metadata == whole.metadata


def test_mistakes_are_refused_and_change_nothing(tmp_path, command, arguments, workdir):
    before = (workdir / "unfolded.h5").stat().st_mtime_ns
    other = command("train", *arguments, "--workdir", workdir, "--config.seed=1")
    assert_refused(other, "seed was 0, now 1")
    assert (workdir / "unfolded.h5").stat().st_mtime_ns == before
    missing = command(
        "train", *arguments, "--workdir", tmp_path / "w", "--config.data.measured=x.h5"
    )
    assert_refused(missing, "x.h5: no such file")
    assert not list(tmp_path.iterdir())


def test_the_unfold_command_needs_the_detector_level_alone(
    tmp_path, command, workdir, model, zjets
):
    write(tmp_path / "data.h5", zjets[:20])
    with h5py.File(tmp_path / "data.h5", "a") as file:
        del file["part/eta"]
    moved = shutil.copytree(workdir, tmp_path / "moved")
    files = "--data", tmp_path / "data.h5", "--output", tmp_path / "out.h5"
    done = command("unfold", "--workdir", moved, *files, "--seed=5", "--samples=3")
    assert done.returncode == 0, done.stderr
    result = jaxunfold.read(tmp_path / "out.h5")
    assert result.source.tolist() == np.repeat(np.arange(20), 3).tolist()
    assert result.checksum() == model.unfold(measured(zjets[:20]), seed=5, samples=3).checksum()


@pytest.mark.parametrize("iterations", [0, None])
def test_fakes_and_misses_are_corrected_where_they_occur(model, simulation, iterations):
    result = model.unfold(measured(simulation), iterations=iterations)
    truth = jaxunfold.Result.from_events(simulation)
    unfolded, true = (events.histogram("eta", [-9, 0, 9]).values for events in (result, truth))
    np.testing.assert_allclose(unfolded, true, rtol=0.1)
    assert result.metadata["prior"] == ("kept" if iterations == 0 else "removed")
    assert result.total() == pytest.approx(truth.total(), rel=0.05 if iterations == 0 else 0.02)


def assert_same_jets(first, second):
    np.testing.assert_array_equal(first.counts, second.counts)
    np.testing.assert_allclose(first.pt, second.pt, rtol=2e-3)


def test_draws_depend_on_seed_and_row_alone(tmp_path, monkeypatch, model, zjets):
    data = measured(zjets[:60])
    whole = model.unfold(data, samples=3)
    assert_same_jets(model.unfold(data[:25]).jets("part"), whole[:75:3].jets("part"))
    assert not np.allclose(model.unfold(data, seed=1).values("pt"), whole[::3].values("pt"), 1e-2)

    write(tmp_path / "data.h5", data)
    monkeypatch.setattr(sampler, "CHUNK_ROWS", 16)
    monkeypatch.setattr(model.chain.constituents, "shapes", ((128, 128),))
    model.unfold_file(tmp_path / "data.h5", tmp_path / "out.h5", samples=3)
    streamed = jaxunfold.read(tmp_path / "out.h5")
    assert_same_jets(streamed.jets("part"), whole.jets("part"))
    np.testing.assert_array_equal(streamed.source, whole.source)


@pytest.mark.parametrize("factor", [1e-6, -1e6])
def test_measured_weights_scale_the_result(model, zjets, factor):
    data = measured(zjets[:10])
    scaled = model.unfold(replace(data, weights=factor * data.weights))
    np.testing.assert_allclose(scaled.weights, factor * model.unfold(data).weights)


def jets_of(*counts):
    values = np.random.default_rng(0).uniform(0.5, 0.8, (3, sum(counts)))
    pt = values[0] * np.repeat(300 / np.maximum(counts, 1), counts)
    return Events(reco=Level(Jets(np.array(counts), pt, *values[1:])))


def test_jets_of_one_none_and_more_constituents_than_any_in_training(model):
    result = model.unfold(jets_of(1, 0, 100), samples=20)
    counts = result.jets("part").counts
    assert result.source.tolist() == [0] * 20 + [2] * 20
    assert result.metadata["events"] == {"unfolded": 2, "skipped": 1}
    assert counts.min() >= 1
    assert np.median(counts[20:]) > 80
    assert result.jets("reco").counts[-1] == 100


def test_the_order_of_measured_constituents_does_not_matter(model, zjets):
    data = measured(zjets[:10])
    jets = data.jets("reco")
    order = np.lexsort((jets.eta, jets.spread(np.arange(10))))
    shuffled = Events(
        reco=Level(Jets(jets.counts, jets.pt[order], jets.eta[order], jets.phi[order]))
    )
    assert_same_jets(model.unfold(shuffled).jets("part"), model.unfold(data).jets("part"))


def test_events_that_the_model_cannot_unfold_are_refused(tmp_path, model, zjets):
    jets = zjets[:5].jets("reco")
    cases = {
        "row 1; the limit is 1000": jets_of(5, 1001),
        "radius": replace(zjets[:5], radius=1.2),
        "GeV": Events(reco=Level(replace(jets, pt=1000 * jets.pt))),
        "no event passed": jets_of(0),
        "no constituents": Events(reco=Level(features={"pt": np.ones(2)})),
    }
    for message, events in cases.items():
        write(tmp_path / "data.h5", events)
        with pytest.raises(InputError, match=message):
            model.unfold_file(tmp_path / "data.h5", tmp_path / "out.h5")
    with pytest.raises(InputError, match="is the input file"):
        model.unfold_file(tmp_path / "data.h5", tmp_path / "data.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["data.h5"]


def test_fit_ignores_garbage_and_the_scale_of_weights(tmp_path, workdir, model, simulation):
    held_out = jaxunfold.read(workdir / "unfolded.h5").extras["input_rows"]
    training = simulation[np.setdiff1d(np.arange(len(simulation)), held_out)]
    jets, passed = training.jets("part"), training.part.passed
    filled = jets[np.where(passed, np.arange(len(jets)), passed.argmax())]
    garbage = replace(filled, pt=np.where(filled.spread(passed), filled.pt, np.nan))
    dirty = replace(
        training, part=Level(garbage, passed=passed), weights=training.weights * 2.0**20
    )
    jaxunfold.fit(model.chain.config, dirty).save(tmp_path)
    data = measured(simulation[:20])
    assert jaxunfold.load(tmp_path).unfold(data).checksum() == model.unfold(data).checksum()
