"""The neighbour channels, on points whose neighbours are known."""

import numpy as np
import pytest

from jaxunfold.batches import Tokens
from jaxunfold.generative import neighbours


def row(*jets):
    """One packed row: each jet's own token, then its points, and two slots of padding."""
    values = np.vstack([*(np.vstack([np.zeros(3), jet]) for jet in jets), np.zeros((2, 3))])
    rank = np.concatenate([*(np.arange(len(jet) + 1) for jet in jets), [0, 0]])
    ids = np.concatenate([*(np.full(len(jet) + 1, n) for n, jet in enumerate(jets)), [-1, -1]])
    return Tokens(np.float32(values), rank, {}, (ids[None],))


def channels(drawn, reco, t):
    times = np.full(len(drawn.rank), t, np.float32)
    return np.hstack([neighbours.measured(drawn, reco, times), neighbours.fellows(drawn, times)])


def test_a_point_on_a_measured_path_gets_its_noise_and_a_far_one_nothing():
    reco, noise, t = np.array([[1.0, 2, -1]]), np.array([0.5, -1, 0.3]), 0.3
    points = np.vstack([(1 - t) * reco + t * noise, [-3, -3, 3]])
    near, far = channels(row(points), row(reco), t)[1:3]
    assert near[:3] == pytest.approx(noise, rel=0.04)
    assert near[3] > 0.95
    assert far[:10] == pytest.approx(0, abs=1e-6)


def test_packed_jets_do_not_see_each_other():
    first, second, *reco = np.random.default_rng(0).normal(0, 0.3, (4, 5, 3))
    together, alone = (
        channels(row(first, second), row(*reco), 0.2),
        channels(row(second), row(reco[1]), 0.2),
    )
    np.testing.assert_allclose(together[7:12], alone[1:6], atol=1e-6)
    assert np.isfinite(together).all()
