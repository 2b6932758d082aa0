"""The steps of the chain that need neither Pythia nor Delphes."""

import gzip
import itertools

import fastjet
import numpy as np
import pytest
from scipy import stats

from jaxunfold import InputError
from jaxunfold.simulation import hepmc, inputs, thermal
from jaxunfold.simulation.batches import plan
from jaxunfold.simulation.particles import PARTICLE, VERTEX, Objects, isolated_leptons, visible
from jaxunfold.simulation.processes import PROCESSES
from jaxunfold.simulation.selection import choose, find_jets


def rows(*events):
    """From lists of (pT, η, φ)."""
    flat = np.array([item for event in events for item in event], float).reshape(-1, 3)
    return Objects(np.array([len(event) for event in events]), *flat.T, np.zeros(len(flat)))


def particles(*listed):
    """From (id, pT, η, φ); leptons are prompt."""
    kind, pt, eta, phi = np.array(listed, float).T
    table = np.zeros(len(kind), PARTICLE)
    table["id"], table["final"], table["prompt"] = kind, True, np.isin(abs(kind), (11, 13))
    table["px"], table["py"] = pt * np.cos(phi), pt * np.sin(phi)
    table["pz"], table["e"] = pt * np.sinh(eta), pt * np.cosh(eta)
    return table


def test_jets_equal_fastjet_event_by_event():
    rng, counts = np.random.default_rng(0), np.array([60, 0, 1, 90, 0])
    pt, (eta, phi), m = rng.exponential(8, 151), rng.uniform(-2, 2, (2, 151)), rng.random(151) * 5
    jets, axes = find_jets(Objects(counts, pt, eta, phi, m), 0.4, 10)
    rapidity = np.arcsinh(pt * np.sinh(eta) / np.hypot(pt, m))
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, 0.4)
    for event, found in zip(np.split(range(151), np.cumsum(counts)[:-1]), axes, strict=True):
        expected = []
        if len(event):
            vectors = [fastjet.PtYPhiM(pt[i], rapidity[i], phi[i], m[i]) for i in event]
            sequence = fastjet.ClusterSequence(vectors, definition)
            expected = fastjet.sorted_by_pt(sequence.inclusive_jets(10))
        np.testing.assert_allclose(found.pt.to_list(), [jet.pt() for jet in expected])
        assert [jets.counts[row] for row in found.row] == [len(j.constituents()) for j in expected]


def test_the_leading_jet_is_kept_outside_the_cuts():
    events = rows(
        [(200, 0, 1), (20, 1, 3.13), (240, 1, -3.13)], [(240, 0, 0)], [(300, 2.9, 0)], [(5, 0, 0)]
    )
    choice = choose(PROCESSES["heavy_ion"], events)
    assert list(choice.jets.counts) == [2, 1, 1, 0]
    assert list(choice.jets.pt) == [240, 20, 240, 300]
    assert list(choice.in_cuts) == [True, False, False, False]
    assert not choose(PROCESSES["zjets"], rows([(5, 0, 0)], [])).in_cuts.any()


LEPTON, B_JETS = (100, 0, 3.0), [(90, 0, 0.5), (90, 0, -3.0)]


@pytest.mark.parametrize(
    ("leptons", "b_jets", "passes"),
    [
        ([LEPTON], B_JETS, True),
        ([(30, 0, 0), LEPTON], B_JETS, True),
        ([(50, 0, 3.0)], B_JETS, False),
        ([(100, 2.5, 3.0)], B_JETS, False),
        ([LEPTON, (70, 1, 3.0)], B_JETS, False),
        ([], B_JETS, False),
        ([LEPTON], B_JETS[:1], False),
        ([LEPTON], [*B_JETS, (50, 2, 2)], False),
        ([LEPTON], [(90, 0, 0.5), (90, 0, -0.5)], False),
    ],
)
def test_the_top_selection(leptons, b_jets, passes):
    event = rows([(500, 0, -3.1), (450, 0, 0), (20, 2, 0)])
    choice = choose(PROCESSES["top"], event, rows(leptons), rows(b_jets))
    assert list(choice.in_cuts) == [passes]
    assert list(choice.jets.pt) == [450] * passes


def test_truth_leaves_out_neutrinos_and_leptons_inside_jets():
    event = particles((11, 100, 0, 0), (-13, 100, 0, 0.1), (211, 20, 0.2, 0), (14, 500, 0, 0))
    beam = particles((2212, 1, 6, 0))
    assert list(visible([event, beam]).counts) == [3, 0]
    np.testing.assert_allclose(isolated_leptons([event, beam]).phi, [0.1])


def test_the_thermal_spectrum():
    soft = thermal.background(np.random.default_rng(0))
    gamma = stats.gamma(2, scale=0.35)
    pt = np.hypot(soft["px"], soft["py"])
    assert stats.kstest(pt, lambda x: 1 - gamma.sf(x) / gamma.sf(0.2)).pvalue > 0.01
    assert stats.kstest(np.arctanh(soft["pz"] / soft["e"]), stats.uniform(-3, 6).cdf).pvalue > 0.01
    assert np.mean(soft["id"] == 22) == pytest.approx(1 / 3, abs=0.015)
    patch = thermal.near(soft, np.array([0.0]), np.array([3.1]), 0.65)
    assert len(patch) == pytest.approx(12_000 * 0.65**2 / 12, rel=0.15)


def test_hepmc_keeps_momenta_and_vertices(tmp_path):
    pytest.importorskip("pyhepmc")
    event = particles((211, 5, 0, 0), (22, 7, 1, 2), (-211, 9, -1, 1), (2112, 3, 2, -2))
    event["x"], event["t"] = [0, 30, 30, 0], [0, 40, 40, 0]
    with (tmp_path / "a.hepmc").open("wb") as stream:
        hepmc.write(stream, [event, event[:1]])
    found = hepmc.read(tmp_path / "a.hepmc", 2).particles
    assert [len(each) for each in found] == [4, 1]
    for name in ("id", "px", "pz", "e", *VERTEX):
        ours, theirs = (np.sort(table, order="id")[name] for table in (found[0], event))
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)


HEPMC2 = """
HepMC::Version 2.06.09
HepMC::IO_GenEvent-START_EVENT_LISTING
E 1 -1 -1 -1 -1 0 0 3 1 0 0 1 -2.5
N 1 "Default"
U MEV CM
V -1 0 0 0 0 0 1 2 0
P 1 2212 0 0 7e6 7e6 938 4 0 0 -1 0
P 2 -24 9e4 0 0 12e4 8e4 2 0 0 -2 0
P 3 511 0 5e4 0 51e3 5e3 2 0 0 -3 0
V -2 0 0 0 0 0 0 1 0
P 4 13 9e4 0 0 9e4 0 1 0 0 0 0
V -3 0 0 1 0 1 0 2 0
P 5 11 0 2e4 0 2e4 0 1 0 0 0 0
P 6 211 0 3e4 0 3e4 0 1 0 0 0 0
HepMC::IO_GenEvent-END_EVENT_LISTING
"""


def test_hepmc2_in_mev_with_a_negative_weight(tmp_path):
    pytest.importorskip("pyhepmc")
    (tmp_path / "a.hepmc").write_text(HEPMC2)
    generated = hepmc.read(tmp_path / "a.hepmc", 1)
    event = np.sort(generated.particles[0], order="id")
    assert list(generated.weights) == [-2.5]
    assert event[["id", "prompt", "e", "y"]].tolist() == [
        (11, False, 20, 10),
        (13, True, 90, 0),
        (211, False, 30, 10),
    ]


def lhe(numbers):
    events = "".join(f"<event id='{n}'>\n{n}\n</event>\n" for n in numbers)
    return f"<LesHouchesEvents>\n<init>\n</init>\n{events}</LesHouchesEvents>\n".encode()


@pytest.mark.parametrize(
    "save", [bytes, gzip.compress, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")]
)
def test_pieces_of_a_file_are_complete_files(tmp_path, save):
    (tmp_path / "events").write_bytes(save(lhe(range(250))))
    file = inputs.inspect(tmp_path / "events")
    batches = list(plan([file, file]))
    assert [(b.number, b.first, b.size) for b in batches] == [
        *[(0, 0, 100), (1, 100, 100), (2, 200, 50)],
        *[(3, 0, 100), (4, 100, 150)],
    ]
    splitter = inputs.Splitter(file)
    for first, size in ((0, 100), (200, 50)):  # A resumed run passes over some.
        splitter.copy(first, size, tmp_path / "piece")
        assert (tmp_path / "piece").read_bytes() == lhe(range(first, first + size))
    assert [batch.number for batch in itertools.islice(plan([]), 20)] == list(range(20))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lhe(range(3))[:-30], "cut short"),
        (gzip.compress(lhe(range(300)))[:-30], "cut short"),
        (lhe([]), "no events"),
        (lhe([1]) + lhe([2]), "joined"),
        (b"pt,eta\n1,2\n", "not LHE"),
        (b"", "not LHE"),
    ],
    ids=range(6),
)
def test_bad_input_files_are_named(tmp_path, content, message):
    (tmp_path / "bad.lhe").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.lhe: .*{message}"):
        inputs.inspect(tmp_path / "bad.lhe")
