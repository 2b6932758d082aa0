"""Small files laid out like those of EnergyFlow, the top sample, Delphes and CMS."""

import awkward as ak
import numpy as np
import pytest
import uproot

from jaxunfold import InputError, read
from jaxunfold.data.samples import sample_path
from jaxunfold.physics.jets import ranks_within
from jaxunfold.physics.kinematics import jet_momenta, wrap


def energyflow_arrays(events):
    arrays = {}
    for prefix, level in (("gen", "part"), ("sim", "reco")):
        jets = events.jets(level)
        pt, eta, phi, m = jet_momenta(jets)
        particles = np.zeros((len(jets), jets.counts.max() + 2, 4))
        offsets = [jets.pt / 100, jets.eta - jets.spread(eta), wrap(jets.phi - jets.spread(phi))]
        slots = jets.spread(np.arange(len(jets))), ranks_within(jets.counts)
        particles[*slots, :3] = np.stack(offsets, axis=1)
        arrays[f"{prefix}_jets"] = np.stack([1.1 * pt, eta, phi % (2 * np.pi), m], axis=1)
        arrays |= {f"{prefix}_particles": particles, f"{prefix}_mults": jets.counts}
    return arrays


def test_energyflow_files_of_different_widths(tmp_path, zjets, read_both_ways, same):
    for number, rows in ((2, slice(0, 9)), (10, slice(9, 20))):
        np.savez_compressed(tmp_path / f"z_{number}.npz", **energyflow_arrays(zjets[rows]))
    same(read_both_ways(tmp_path / "z_*.npz", rows=6), zjets[:20])

    arrays = energyflow_arrays(zjets[:3])
    np.savez(tmp_path / "bad.npz", **arrays | {"sim_mults": arrays["sim_mults"] + 1})
    with pytest.raises(InputError, match=r"bad.npz: sim_mults is \d+ for a jet with"):
        read(tmp_path / "bad.npz")
    del arrays["sim_jets"]
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match="no column 'sim_jets'"):
        read(tmp_path / "bad.npz")


def test_top_parquet_has_phi_before_eta(tmp_path, read_both_ways, same):
    expected, table = read(sample_path("top"))[:5], {}
    for prefix, level in (("gen", "part"), ("rec", "reco")):
        jets = expected.jets(level)
        columns = np.stack([jets.pt, jets.phi, jets.eta, 0 * jets.pt], axis=1)
        table[f"{prefix}_particles"] = ak.unflatten(ak.from_regular(columns), jets.counts)
    ak.to_parquet(ak.Array(table), tmp_path / "ttbar.parquet")
    same(read_both_ways(tmp_path / "ttbar.parquet"), expected)


def write_delphes(path, photon=21):
    """An RNTuple, since uproot cannot write a TRefArray. Ids restart in each event."""

    def objects(key, *events):
        names = ("fUniqueID", key, "Eta", "Phi")
        return [[dict(zip(names, item, strict=True)) for item in event] for event in events]

    def jets(*events):
        return [
            [
                {"PT": pt, "Eta": eta, "Phi": phi, "Mass": 1.0, "Constituents": {"refs": refs}}
                for pt, eta, phi, refs in event
            ]
            for event in events
        ]

    process = 1 << 24
    branches = {
        "Event": [[{"Weight": 2.0}], [{"Weight": 9.0}], [{"Weight": -1.0}]],
        "Particle": objects(
            "PT",
            [(1, 50.0, 0.0, 3.1), (2, 30.0, 2.0, 0.0), (3, 9.0, 0.1, 3.0)],
            [],
            [(1, 70.0, 1.0, 1.0)],
        ),
        "EFlowTrack": objects("PT", [(process + 20, 31.0, 2.0, 0.1)], [], [(20, 7.0, -1.0, 1.0)]),
        "EFlowPhoton": objects("ET", [(photon, 55.0, 0.0, -3.1)], [], []),
        "GenJet": jets(
            [(59.0, 0.0, 3.1, [1, 3]), (30.0, 2.0, 0.0, [2])], [], [(70.0, 1.0, 1.0, [1])]
        ),
        "Jet": jets(
            [(31.0, 2.0, 0.1, [20]), (55.0, 0.0, -3.1, [21])], [], [(7.0, -1.0, 1.0, [20])]
        ),
    }
    with uproot.recreate(path) as file:
        file.mkrntuple("Delphes", ak.Array(branches))
    return path


def lists(events, level):
    return ak.unflatten(events.jets(level).pt, events.jets(level).counts).tolist()


def test_delphes_follows_references_and_pairs_by_delta_r(tmp_path, read_both_ways):
    path = write_delphes(tmp_path / "a.root")
    events = read_both_ways(path, rows=1)
    assert lists(events, "reco") == [[31], [55], [7], []]
    assert lists(events, "part") == [[30], [50, 9], [], [70]]
    assert (events.weights.tolist(), events.radius) == ([2, 2, -1, -1], 0.5)
    assert read(path, ["reco"]).reco.passed.tolist() == events.reco.passed.tolist()

    leading = read(path, pair="row", leading=1)
    assert (lists(leading, "part"), lists(leading, "reco")) == ([[50, 9], [70]], [[31], [7]])
    assert read(path, constituents=False).reco.features["pt"][:3].tolist() == [31, 55, 7]
    with pytest.raises(InputError, match="refers to objects that the file does not store"):
        read(write_delphes(tmp_path / "b.root", photon=22))


def write_nanoaod(path, **more):
    def jets(pt, eta, **others):
        pt, eta = ak.Array(pt), ak.Array(eta)
        return ak.zip({"pt": pt, "eta": eta, "phi": 0 * eta, "mass": pt / 10, **others})

    tables = {
        "Jet": jets(
            [[90.0, 40.0, 20.0], [], [30.0]],
            [[0.0, 1.0, 2.0], [], [0.0]],
            genJetIdx=[[1, -1, 2], [], [0]],
        ),
        "GenJet": jets([[99.0, 88.0], [], [15.0]], [[-2.0, 0.0], [], [0.0]]),
        "genWeight": np.array([2.0, 5.0, -3.0]),
        "PSWeight": ak.Array([[0.5, 2.0]] * 3),
        "luminosityBlock": np.ones(3, int),
    }
    with uproot.recreate(path) as file:
        file.mktree("Runs", {"run": np.ones(1)})
        file.mktree("Events", tables | {name: ak.zip(table) for name, table in more.items()})
    return path


def test_nanoaod_pairs_by_index(tmp_path, read_both_ways):
    path = write_nanoaod(tmp_path / "a.root")
    events = read_both_ways(path, rows=2, columns={"factors.shower": "PSWeight"})
    np.testing.assert_array_equal(events.reco.features["pt"], [90, 40, 20, np.nan, 30])
    np.testing.assert_array_equal(events.part.features["pt"], [88, np.nan, np.nan, 99, 15])
    assert events.weights.tolist() == [2, 2, 2, 2, -3]
    assert events.replicas["shower"].tolist() == [[1, 1, 1, 1, -1.5], [4, 4, 4, 4, -6]]


def write_pfnano(path, soft_pt=5.0):
    def candidates(pt, eta):
        zero = 0 * ak.Array(pt)
        return {"pt": pt, "eta": eta, "phi": zero, "mass": zero - 1e-6}

    visible = candidates(
        [[88.0, 99.0], [], [10.0, 4.0, soft_pt, 1.0]], [[0.0, -2.0], [], [0.05, 0.0, -0.1, 1.0]]
    )
    return write_nanoaod(
        path,
        PFCands=candidates(
            [[20.0, 60.0, 40.0, 30.0], [], [30.0]], [[2.0, 0.0, 1.0, 0.0], [], [0.0]]
        ),
        JetPFCands={"jetIdx": [[2, 0, 1, 0], [], [0]], "pFCandsIdx": [[0, 1, 2, 3], [], [0]]},
        GenCands=visible | {"pdgId": [[22, 22], [], [211, -14, 22, 22]]},
        GenJetCands={"jetIdx": [[0, 1], [], []], "pFCandsIdx": [[1, 0], [], []]},
    )


def test_pfnano_reclusters_the_jets_that_it_has_no_links_for(tmp_path, read_both_ways):
    events = read_both_ways(write_pfnano(tmp_path / "a.root"), rows=2)
    assert lists(events, "reco") == [[60, 30], [40], [20], [], [30]]
    assert [sorted(jet) for jet in lists(events, "part")] == [[88], [], [], [99], [5, 10]]
    with pytest.warns(UserWarning, match="lacks the constituents of some GenJet jets"):
        events = read(write_pfnano(tmp_path / "b.root", soft_pt=1.0))
    assert lists(events, "part")[-1] == []
