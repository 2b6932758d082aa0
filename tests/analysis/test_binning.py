import numpy as np
import pytest

from jaxunfold.analysis.binning import default_edges, heavy_ion_edges, table_edges


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_bins_cover_the_central_99_percent(rng):
    edges = default_edges(np.append(rng.normal(size=100_000), [1e9, np.nan, np.inf]))
    np.testing.assert_allclose(edges, np.linspace(-2.576, 2.576, 25), atol=0.06)


def test_bins_follow_the_weights(rng):
    x = rng.uniform(0, 10, 50_000)
    assert default_edges(x, weights=np.exp(-x))[-1] == pytest.approx(np.log(200), abs=0.1)


@pytest.mark.parametrize("mean", [2, 25, 400])
def test_counts_get_equal_numbers_of_integers(rng, mean):
    counts = rng.poisson(mean, 10_000)
    edges = default_edges(counts.astype(float))
    assert (edges % 1 == 0.5).all()
    assert np.ptp(np.diff(edges)) == 0
    assert np.histogram(counts, edges)[0].sum() >= 0.99 * len(counts)


def test_a_spike_beyond_a_gap_is_left_out(rng):
    z = np.append(rng.uniform(0.1, 0.5, 5000), np.zeros(500))
    np.testing.assert_allclose(default_edges(z)[[0, -1]], [0.1, 0.5], atol=1e-3)
    mass = np.append(rng.exponential(size=5000), np.zeros(500))
    assert default_edges(mass)[0] == 0


@pytest.mark.parametrize("values", [[0.3] * 5, [0.0], [-2e-30] * 2, [1e20], [0.1, 0.7], [np.nan]])
def test_degenerate_columns_get_rising_edges(values):
    edges = default_edges(np.array(values))
    assert len(edges) > 1
    assert (np.diff(edges) > 0).all()
    assert not (np.array(values) < edges[0]).any() and not (np.array(values) > edges[-1]).any()


def test_the_papers_bins_are_used_only_where_they_fit(rng):
    pt = 250 + rng.exponential(80, 5000)
    np.testing.assert_array_equal(table_edges("pt", pt), heavy_ion_edges("pt"))
    for other in (pt - 150, 250 + pt / 100):
        np.testing.assert_array_equal(table_edges("pt", other), default_edges(other))
