import os

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxunfold.errors import InputError
from jaxunfold.physics import blocks
from jaxunfold.physics.eec import eec
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.observables import observables


@pytest.fixture
def jets():
    counts = np.array([0, 0, 3, 50, 0, 1, 7, 0, *[9] * 40, 0])
    return Jets(counts, *np.random.default_rng(0).uniform(0.1, 1, (3, counts.sum())))


@pytest.fixture
def use_workers(monkeypatch):
    def switch_on():
        monkeypatch.setattr(blocks, "_CONSTITUENTS_A_WORKER", 1)
        monkeypatch.setattr(joblib, "cpu_count", lambda: 2)

    return switch_on


@pytest.mark.parametrize("size", [1, 10, 10_000])
def test_blocks_hold_every_filled_jet_once(jets, size):
    rows, pieces = zip(*blocks.checked_blocks(jets, size), strict=True)
    assert_array_equal(np.concatenate(rows), np.flatnonzero(jets.counts))
    assert_array_equal(Jets.concatenate(pieces).pt, jets.pt)
    assert all(piece.counts[:-1].sum() < size for piece in pieces)


@pytest.mark.parametrize(
    ("name", "value"), [("pt", 0), ("pt", -1), ("pt", np.inf), ("eta", np.nan), ("phi", np.inf)]
)
def test_bad_constituents_name_their_row(jets, name, value):
    getattr(jets, name)[jets.starts[5]] = value
    with pytest.raises(InputError, match=f"row 5 has a constituent with {name} ="):
        list(blocks.checked_blocks(jets, 10))


def test_workers_give_the_same_values(jets, use_workers):
    edges = np.geomspace(1e-4, 1, 9)
    expected, pairs = observables(jets, 0.4), eec(jets, edges)
    use_workers()
    assert os.getpid() not in [pid for _, pid in blocks.map_blocks(lambda _: os.getpid(), jets, 99)]
    for name, found in observables(jets, 0.4).items():
        assert_array_equal(found, expected[name])
    assert_array_equal(eec(jets, edges), pairs)


@pytest.mark.parametrize("index", [0, -1])
def test_bad_constituents_stop_the_workers(jets, use_workers, index):
    use_workers()
    jets.pt[index] = np.nan
    with pytest.raises(InputError, match="pt = nan"):
        list(blocks.map_blocks(len, jets, 10))
