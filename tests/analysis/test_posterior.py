import numpy as np
import pytest
from scipy import stats

from jaxunfold.analysis.posterior import Posterior, correlation

EVENTS = 3000


def gaussian(samples, width=1.0, bias=0.0, blind=False, transform=np.asarray, seed=0):
    """Truth N(0, 1) measured with noise N(0, 1): the posterior is N(measured / 2, 1 / 2)."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=EVENTS)
    measured = truth + rng.normal(size=EVENTS)
    event = rng.permutation(np.repeat(np.arange(EVENTS), samples))
    noise = rng.normal(size=len(event))
    drawn = noise if blind else measured[event] / 2 + np.sqrt(0.5) * (width * noise + bias)
    weights = rng.uniform(0.2, 2, EVENTS)[event]
    return Posterior(transform(drawn), transform(truth[event]), event, weights)


@pytest.mark.parametrize("samples", [1, 4, 12])
@pytest.mark.parametrize("transform", [np.asarray, np.round], ids=["continuous", "tied"])
def test_ranks_of_a_right_posterior_are_flat(samples, transform):
    p = [gaussian(samples, transform=transform, seed=s).ranks().p_value for s in range(1, 21)]
    assert stats.kstest(p, "uniform").pvalue > 0.005


def test_ranks_show_how_a_posterior_is_wrong():
    narrow, wide, biased = (
        gaussian(4, **fault).ranks() for fault in ({"width": 0.6}, {"width": 1.5}, {"bias": 0.3})
    )
    assert max(narrow.p_value, wide.p_value, biased.p_value) < 1e-6
    assert narrow.density[2] < 1 < min(narrow.density[[0, -1]])
    assert wide.density[2] > 1 > max(wide.density[[0, -1]])
    assert biased.density[0] > 1 > biased.density[-1]
    assert gaussian(1, bias=0.3).ranks().p_value < 1e-6


def test_only_the_correlation_shows_a_model_that_ignores_the_detector():
    right, blind = gaussian(50), gaussian(50, blind=True)
    assert right.correlation() == pytest.approx(0.5, abs=0.03)
    assert right.mean_correlation() == pytest.approx(0.7, abs=0.03)
    assert abs(blind.correlation()) < 0.02
    assert blind.ranks().p_value > 0.001


def test_pulls_measure_bias_and_width():
    right = gaussian(8).pulls()
    assert (right.mean, right.width) == pytest.approx((0, 1), abs=0.05)
    assert gaussian(200, width=2).pulls().width == pytest.approx(0.5, abs=0.03)
    assert gaussian(200, bias=0.5).pulls().mean == pytest.approx(-0.5, abs=0.06)
    assert gaussian(4).pulls() is None
    assert gaussian(8, width=0).pulls() is None


def test_correlation_agrees_with_numpy_and_skips_nan():
    x, y = np.random.default_rng(0).multivariate_normal([5, 0], [[1, 1], [1, 3]], 50).T
    repeats = np.arange(50) % 3
    expected = np.corrcoef(np.repeat(x, repeats)[1:], np.repeat(y, repeats)[1:])[0, 1]
    x[1] = np.nan
    assert correlation(x, y, repeats) == pytest.approx(expected)
    assert np.isnan(correlation(np.full(50, 0.1), y, repeats))


def test_angles_are_close_across_the_seam():
    rng = np.random.default_rng(0)
    centre = np.repeat(np.pi + rng.normal(0, 0.05, 500), 10)
    truth = centre + np.repeat(rng.normal(0, 0.01, 500), 10)
    angles = np.angle(np.exp(1j * np.array([centre + rng.normal(0, 0.01, 5000), truth])))
    posterior = Posterior(*angles, np.arange(5000) // 10, np.ones(5000), periodic=True)
    assert posterior.correlation() == pytest.approx(25 / 26, abs=0.01)
    assert posterior.pulls().width == pytest.approx(1, abs=0.1)
