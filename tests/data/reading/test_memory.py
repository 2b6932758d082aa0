import awkward as ak
import numpy as np
import pandas as pd
import pytest
import vector

from jaxunfold import Events, InputError, Level, read


@pytest.fixture(scope="module")
def expected(zjets):
    return Events(reco=Level(zjets.jets("reco")[:6]))


def forms(jets):
    polar = {"pt": jets.pt, "eta": jets.eta, "phi": jets.phi}
    lists = ak.unflatten(ak.zip(polar), jets.counts)
    momenta = vector.zip({**{key: lists[key] for key in polar}, "mass": 0 * lists.pt})
    four = {"E": momenta.E, "px": momenta.px, "py": momenta.py, "pz": momenta.pz}

    def padded(values, filling=0.0):
        return ak.to_numpy(ak.fill_none(ak.pad_none(values, 70, clip=True), filling))

    garbage = {key: padded(lists[key], 5.0) for key in polar}
    long = pd.DataFrame({"which": jets.spread(np.arange(len(jets))), **polar})
    return {
        "flat": ({"counts": jets.counts, **polar}, {}),
        "padded": ({key: padded(lists[key], np.nan) for key in polar}, {}),
        "masked": (garbage | {"mask": padded(lists.pt) > 0}, {}),
        "counted": (garbage | {"counts": jets.counts}, {}),
        "one array": (np.stack([*map(padded, four.values())], -1), {"components": "E,px,py,pz"}),
        "Awkward": (lists, {}),
        "Awkward with None": (ak.pad_none(lists, 70), {}),
        "Cartesian": (ak.zip(four), {}),
        "vector": (momenta, {}),
        "vector in a record": (ak.Array({"reco": momenta.to_xyzt()}), {}),
        "NumPy vector": (vector.array({key: padded(v) for key, v in four.items()}), {}),
        "row a constituent": (long, {"columns": {"jet": "which"}}),
        "Jets": (jets, {}),
    }


def test_every_form_gives_the_same_jets(expected, read_both_ways, same, subtests):
    for name, (data, settings) in forms(expected.jets("reco")).items():
        with subtests.test(name):
            same(
                read_both_ways(data, rows=40 if "jet" in str(settings) else 4, **settings), expected
            )


def test_jet_momenta_become_features():
    jets = vector.array({"pt": [5e5, 2e5], "eta": [2.5, -1], "phi": [3, -3], "M": [1e3, 2e4]})
    four = pd.DataFrame({"E": jets.E, "px": jets.px, "py": jets.py, "pz": jets.pz})
    for level in read(part=jets, reco=four, unit="MeV").levels().values():
        found = [level.features[name] for name in ("pt", "eta", "phi", "m")]
        np.testing.assert_allclose(found, [[500, 200], [2.5, -1], [3, -3], [1, 20]], 1e-6)


def test_a_pt_that_is_nan_before_other_constituents_is_no_padding():
    pt = np.array([[3, np.nan, 1, np.nan]])
    with pytest.raises(InputError, match="reco/pt is nan in row 0"):
        read({"pt": pt, "eta": np.zeros((1, 4)), "phi": np.zeros((1, 4))})


LISTS = {"pt": [[3, 2], [1]], "eta": [[0, 0], [0]], "phi": [[0, 0], [0]]}


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (np.ones((2, 5, 3)), {}, "needs a name for each entry of its last axis"),
        ({"pt": [1, 2], "m": [1]}, {}, "'m' has 1 rows and 'pt' has 2"),
        ({"pt": np.zeros(0)}, {}, "there are no events"),
        (LISTS | {"eta": [[0], [0, 0]]}, {}, "eta and pt differ in the lengths"),
        ({"pt": LISTS["pt"], "eta": LISTS["eta"]}, {}, "no column for phi"),
        (LISTS | {"counts": [2, 2]}, {}, "counts is 2 in row 1, where pt has 1"),
        ({"counts": [1, 1], "pt": [1] * 3, "eta": [0] * 3, "phi": [0] * 3}, {}, "adds up to 2"),
        (LISTS, {"columns": {"reco/pt": "pT_"}, "units": "MeV"}, "no setting 'units'"),
        (LISTS, {"columns": {"reco/pt": "ptt"}}, "no column 'ptt'. The closest: 'pt'"),
        (LISTS, {"columns": {"reco/mass": "pt"}}, "not a key of the column map"),
        (LISTS | {"x": LISTS["pt"]}, {"columns": {"weights": "x"}}, "from 1 to 2 values an event"),
        (LISTS, {"radius": -1}, "radius = -1"),
        ({key: [[1, 2]] * 20 for key in LISTS}, {}, "radius is taken to be 0.4"),
    ],
)
def test_a_message_names_the_cause(data, settings, message):
    with pytest.raises(InputError, match=message):
        read(data, **settings)
