"""Whole samples: with a perfect detector in place of Delphes, then with the real programs."""

import itertools
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import jaxunfold
from jaxunfold import InputError
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.simulation import batches, hepmc
from jaxunfold.simulation.delphes import Delphes, Reconstructed
from jaxunfold.simulation.particles import PARTICLE, visible
from jaxunfold.simulation.sample import simulate

pytest.importorskip("pyhepmc")


def _has_delphes():
    try:
        return bool(Delphes.find())
    except InputError:
        return False


needs_pythia = pytest.mark.skipif(not find_spec("pythia8mc"), reason="needs pythia8mc")
needs_delphes = pytest.mark.skipif(not _has_delphes(), reason="needs Delphes: set DELPHES_DIR")


@pytest.fixture
def perfect(monkeypatch):
    """A detector that sees every particle as it is. Lists the seeds it was run with."""
    seeds = []

    def run(self, events, size, seed, tagging, scratch):
        seeds.append(seed)
        return Reconstructed(visible(list(events)))

    monkeypatch.setattr(Delphes, "find", lambda *_: Delphes(Path(), "", "perfect"))
    monkeypatch.setattr(Delphes, "run", run)
    monkeypatch.setattr(batches, "_sizes", lambda: itertools.repeat(4))
    return seeds


def pions(path, momenta):
    """A HepMC file with one pion an event."""
    events = np.zeros((len(momenta), 1), PARTICLE)
    events["id"], events["final"] = 211, True
    events["px"] = events["e"] = np.array(momenta)[:, None]
    with path.open("wb") as stream:
        hepmc.write(stream, events)
    return [path]


def made(folder, *arguments, name="out.h5", **options):
    process, *events = arguments
    simulate(process, folder / name, *events, **{"cores": 1, **options})
    return jaxunfold.read(folder / name)


def test_truth_below_the_cut_is_kept(perfect, tmp_path):
    # The background adds some 120 GeV, which lifts 200 GeV over the cut and not 60.
    inputs = pions(tmp_path / "in.hepmc", [60, 60, 60, 60, 200, 300, 60, 400, 500])
    wide = made(tmp_path, "heavy_ion", 3, inputs=inputs)
    np.testing.assert_allclose(wide.part.features["pt"], [200, 300, 400])
    assert np.all(abs(wide.reco.features["pt"] - wide.part.features["pt"] - 120) < 50)
    assert list(wide.part.jets.counts) == [1, 1, 1]
    assert wide.metadata["generated_events"] == 8
    assert made(tmp_path, "heavy_ion", 3, inputs=inputs, cut_truth=True).census()["fakes"] == 1
    matched = made(tmp_path, "heavy_ion", inputs=inputs, matched_only=True)
    np.testing.assert_allclose(matched.part.features["pt"], [300, 400, 500])


def test_a_stopped_run_resumes_to_the_same_sample(perfect, tmp_path, monkeypatch):
    inputs = pions(tmp_path / "in.hepmc", np.arange(300, 312))
    whole = made(tmp_path, "heavy_ion", inputs=inputs, name="whole.h5")
    seeds, run = perfect.copy(), Delphes.run

    def stop_at_the_last(self, events, size, seed, *rest):
        if seed == seeds[-1]:
            raise KeyboardInterrupt
        return run(self, events, size, seed, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Delphes, "run", stop_at_the_last)
        made(tmp_path, "heavy_ion", inputs=inputs)
    assert not (tmp_path / "out.h5").exists()
    assert made(tmp_path, "heavy_ion", inputs=inputs, seed=1).checksum() != whole.checksum()
    perfect.clear()
    assert made(tmp_path, "heavy_ion", inputs=inputs).checksum() == whole.checksum()
    assert perfect == seeds[-1:] and len(set(seeds)) == 3
    assert {path.name for path in tmp_path.iterdir()} == {"in.hepmc", "whole.h5", "out.h5"}


def test_mistakes_leave_nothing_behind(perfect, tmp_path):
    inputs = pions(tmp_path / "in.hepmc", [5, 6])
    for options, message in [
        ({"inputs": inputs}, "none of 2 events"),
        ({"inputs": inputs * 2}, "the same events"),
        ({"inputs": inputs, "name": "in.hepmc"}, "an input"),
        ({"inputs": inputs, "pythia": ["Tune:pp = 14"]}, "do not go through Pythia"),
        ({"inputs": inputs, "seed": -1}, "--seed"),
        ({}, "--events"),
    ]:
        with pytest.raises(InputError, match=message):
            made(tmp_path, "zjets", **options)
    assert list(tmp_path.iterdir()) == inputs


def test_missing_delphes_says_how_to_install_it(command, tmp_path):
    options = "--events", 5, "--output", tmp_path / "out.h5", "--delphes", tmp_path
    done = command("simulate", "top", *options)
    assert done.returncode and "micromamba create" in done.stderr
    assert "Traceback" not in done.stderr and not list(tmp_path.iterdir())


@needs_pythia
@pytest.mark.parametrize(
    "setting", ["PartonLevel:MIP = off", "-Tune:pp = 5", "Random:seed = 4", "JetMatching:merge=on"]
)
def test_bad_pythia_settings_are_named(perfect, tmp_path, setting):
    with pytest.raises(InputError, match=setting):
        made(tmp_path, "zjets", 1, pythia=[setting])


# u ū → Z g, with 300 GeV each and the Z left for Pythia to decay.
LHE_EVENT = """<event>
4 1 {weight} 300 0.0078 0.1
2 -1 0 0 501 0 0 0 306.7765 306.7765 0 0 9
-2 -1 0 0 0 502 0 0 -306.7765 306.7765 0 0 9
23 1 1 2 0 0 300 0 0 313.553 91.1892 0 9
21 1 1 2 501 502 -300 0 0 300 0 0 9
</event>
"""


@needs_pythia
def test_lhe_events_are_showered_and_keep_their_weights(perfect, tmp_path):
    weights = [2.0, -2.0, 3.0, 2.0, 1.0]
    (tmp_path / "z.lhe").write_text(
        '<LesHouchesEvents version="1.0">\n<init>\n2212 2212 7000 7000 0 0 0 0 -4 1\n1.2 0.1 3 1\n'
        + "</init>\n"
        + "".join(LHE_EVENT.format(weight=weight) for weight in weights)
        + "</LesHouchesEvents>\n"
    )
    events = made(tmp_path, "zjets", inputs=[tmp_path / "z.lhe"])
    np.testing.assert_allclose(events.weights, weights)
    assert events.part.jets.counts.min() > 5
    assert np.median(jet_momenta(events.part.jets).pt) == pytest.approx(300, rel=0.2)
    assert events.metadata["cross_section_pb"] == pytest.approx(1.2)


@needs_pythia
@needs_delphes
def test_real_programs_give_the_same_events_on_any_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_sizes", lambda: itertools.repeat(20))
    events = made(tmp_path, "zjets", 40, cores=2)
    assert made(tmp_path, "zjets", 25).checksum() == events[:25].checksum()
    part, reco = events.jets("part"), events.jets("reco")
    assert np.median(jet_momenta(reco).pt / jet_momenta(part).pt) == pytest.approx(0.97, abs=0.07)
    assert 0.5 < reco.counts.mean() / part.counts.mean() < 0.9
    assert {"pythia8mc", "delphes", "fastjet"} < set(events.metadata["versions"])


@needs_pythia
@needs_delphes
def test_real_top_jets_are_tagged_and_have_the_top_mass(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_sizes", lambda: itertools.repeat(100))
    settings = ["PhaseSpace:pTHatMin = 420", "PartonLevel:MPI = off"]
    events = made(tmp_path, "top", 5, pythia=settings, matched_only=True)
    reco = jet_momenta(events.jets("reco"))
    assert reco.pt.min() > 400
    assert np.median(reco.m) == pytest.approx(173, abs=30)


@needs_delphes
def test_a_broken_card_is_reported(tmp_path):
    (tmp_path / "card.tcl").write_text("set ExecutionPath {Nothing}\n")
    inputs = pions(tmp_path / "in.hepmc", [300] * 50)
    with pytest.raises(InputError, match=r"Delphes failed.*FastJetFinder"):
        made(tmp_path, "heavy_ion", inputs=inputs, card=tmp_path / "card.tcl")
