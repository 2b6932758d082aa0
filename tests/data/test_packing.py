import numpy as np
import pytest

from jaxunfold.data.packing import covering, pack, plan_shapes


@pytest.mark.parametrize("seed", range(20))
def test_every_token_is_placed_once_and_a_jet_stays_in_one_row(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.geometric(rng.uniform(0.05, 0.9), (rng.integers(1, 200), rng.integers(1, 3)))
    shapes = covering(plan_shapes(lengths[:20], rng.integers(1, 5)), lengths)
    seen = []
    for shelf in pack(lengths, shapes):
        assert tuple(side.jet.shape[1] for side in shelf) in shapes
        for row in range(len(shelf[0].jet)):
            members = [jet for jet in dict.fromkeys(shelf[0].jet[row]) if jet >= 0]
            seen += members
            for side, counts in zip(shelf, lengths[members].T, strict=True):
                used = side.jet[row] >= 0
                assert side.jet[row][used].tolist() == np.repeat(members, counts).tolist()
                assert side.rank[row][used].tolist() == [r for n in counts for r in range(n)]
    assert sorted(seen) == list(range(len(lengths)))


def test_real_jets_fill_their_rows(zjets):
    lengths = np.stack([zjets.jets(level).counts + 1 for level in ("part", "reco")], 1)
    shelves = pack(lengths, plan_shapes(lengths, 3))
    slots = np.sum([[side.jet.size for side in shelf] for shelf in shelves], 0)
    assert (lengths.sum(0) / slots > 0.92).all()
