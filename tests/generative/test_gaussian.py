"""The maps that make a flow's coordinates Gaussian."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxunfold.generative import gaussian
from jaxunfold.physics import coordinates
from jaxunfold.physics.kinematics import jet_momenta


def test_a_peak_on_a_tail_becomes_gaussian_and_maps_back_beyond_its_range():
    rng = np.random.default_rng(0)
    column = np.r_[rng.normal(173, 5, 10_000), 50 + rng.exponential(100, 10_000)]
    knots = gaussian.fit(column)
    assert stats.kstest(gaussian.forward(column, knots), "norm").statistic < 0.02
    wider = np.linspace(-500, 5000)
    np.testing.assert_allclose(gaussian.inverse(gaussian.forward(wider, knots), knots), wider)


@pytest.mark.parametrize("column", [np.full(50, 3.0), np.repeat([0.0, 1, 2], 50), np.ones(1)])
def test_shared_values_come_back(column):
    knots = gaussian.fit(column)
    np.testing.assert_allclose(gaussian.inverse(gaussian.forward(column, knots), knots), column)


def test_a_jets_offsets_become_gaussian_and_map_back_in_numpy_and_jax(zjets):
    jets = zjets.jets("part")[:3000]
    table = coordinates.relative(jets, jet_momenta(jets), 0.015)
    angles = gaussian.Angles.fit(table)
    mapped = angles.forward(table)
    np.testing.assert_array_equal(mapped[:, 0], table[:, 0])
    assert max(stats.kstest(column, "norm").statistic for column in mapped[:, 1:].T) < 0.02
    np.testing.assert_allclose(angles.inverse(mapped), table, atol=1e-6)
    np.testing.assert_allclose(angles.inverse(jnp.asarray(mapped)), table, atol=1e-4)
