import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxunfold import InputError, read
from jaxunfold.data.matching import Axes, by_delta_r

quickly = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def pairs(events):
    """(particle-level pT, detector-level pT, weight) of each row, with 0 for no jet."""
    columns = [np.nan_to_num(level.features["pt"]) for level in events.levels().values()]
    return list(zip(*columns, events.weights, strict=True))


@quickly
@given(sizes=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=4))
def test_delta_r_equals_taking_the_closest_pair_first(sizes):
    rng = np.random.default_rng(np.ravel(sizes))
    part, reco = (
        Axes(n, rng.normal(0, 0.3, n.sum()), np.angle(-np.exp(0.3j * rng.normal(size=n.sum()))))
        for n in np.transpose(sizes)
    )
    event = [np.repeat(np.arange(len(sizes)), axes.sizes) for axes in (part, reco)]
    distances = [
        (
            np.hypot(reco.eta[r] - part.eta[p], np.angle(np.exp(1j * (reco.phi[r] - part.phi[p])))),
            r,
            p,
        )
        for r, p in np.argwhere(event[1][:, None] == event[0])
    ]
    expected = [-1] * len(reco.eta)
    for distance, r, p in sorted(distances):
        if distance < 0.5 and expected[r] < 0 and p not in expected:
            expected[r] = p
    assert by_delta_r(part, reco, 0.5).tolist() == expected


ids = st.lists(st.integers(1, 12), unique=True, max_size=9).flatmap(
    lambda x: st.permutations([13, *x])
)


@quickly
@given(part=ids, reco=ids, rows=st.integers(1, 5))
def test_event_ids_give_an_outer_join(read_both_ways, part, reco, rows):
    def table(numbers, scale):
        numbers = np.array(numbers)
        return pd.DataFrame({"event": 2**60 + numbers, "pt": scale * numbers, "w": -numbers})

    events = read_both_ways(part=table(part, 10), reco=table(reco, 11), pair="id", rows=rows)
    order = [*reco, *(number for number in part if number not in reco)]
    assert pairs(events) == [(10 * n * (n in part), 11 * n * (n in reco), -n) for n in order]


def test_match_index_into_another_table(read_both_ways):
    reco = {"pt": [11, 22, 33, 44], "match": [2, -1, 0, 3]}
    events = read_both_ways(part={"pt": [30, 5, 10]}, reco=reco, rows=2)
    assert pairs(events) == [(10, 11, 1), (0, 22, 1), (30, 33, 1), (0, 44, 1), (5, 0, 1)]


def test_two_trees_pair_by_run_and_event_and_then_by_delta_r(tmp_path, read_both_ways):
    def tree(run, event, pt, eta):
        jets = ak.zip({"pt": pt, "eta": eta, "phi": 0 * ak.Array(eta)})
        return {"run": np.array(run), "event": np.array(event), "jet": jets}

    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree(
            "truth",
            tree([1, 2, 1], [7, 7, 8], [[10.0, 20.0], [30.0], [40.0]], [[0.0, 1.0], [0.0], [0.0]]),
        )
        file.mktree("nominal", tree([2, 1], [7, 7], [[31.0], [21.0]], [[0.3], [1.1]]))
    events = read_both_ways(tmp_path / "a.root", tree="truth,nominal", pair="id", rows=2)
    assert pairs(events) == [(0, 31, 1), (30, 0, 1), (20, 21, 1), (10, 0, 1), (40, 0, 1)]
    wide = read(tmp_path / "a.root", tree="truth,nominal", pair="id", max_delta_r=0.4)
    assert pairs(wide)[0] == (30, 31, 1)
    with pytest.raises(InputError, match=r"a.root: the event id 7 occurs twice"):
        read(tmp_path / "a.root", tree="truth,nominal", columns={"id": "event"})
    with pytest.raises(InputError, match=r"trees truth, nominal. Choose"):
        read(tmp_path / "a.root")


@pytest.mark.parametrize(
    ("part", "reco", "pair", "message"),
    [
        ({"event": [1, 2]}, {"event": [2, 1]}, None, "ids differ in row 0.*pair = 'id'"),
        ({"event": [1, 2]}, {"event": [3, 4]}, "id", "no event id in common"),
        ({"event": [1, 2]}, {}, "id", "needs an event id in both"),
        (
            {"event": [1, 2], "w": [1, 2]},
            {"event": [2, 3]},
            "id",
            "only the part table has weights",
        ),
        ({"w": [1, -7], "passed": [1, 0]}, {}, None, "weights is -7 where a jet is missing"),
        ({}, {"match": [1, 1]}, None, "more than once"),
        ({}, {}, "index", "needs the column reco/match"),
        ({}, {}, "delta_r", "needs constituents, or the features eta and phi"),
    ],
)
def test_what_cannot_be_paired(part, reco, pair, message):
    with pytest.raises(InputError, match=message):
        read(part=part | {"pt": [1, 2]}, reco=reco | {"pt": [1, 2]}, pair=pair)
