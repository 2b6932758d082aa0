import numpy as np
import pytest
from scipy import stats

from jaxunfold.validation import chi_squared


def correlated(rng, bins):
    return rng.normal(size=(bins, bins)) * rng.uniform(0.1, 100, bins)


def test_a_known_covariance_gives_the_textbook_test():
    rng = np.random.default_rng(0)
    root = correlated(rng, 5)
    covariance, difference = root.T @ root, rng.normal(size=5) @ root
    found = chi_squared.test(difference, known=covariance)
    expected = difference @ np.linalg.solve(covariance, difference)
    assert found == (pytest.approx(expected), 5, pytest.approx(stats.chi2.sf(expected, 5)), False)


@pytest.mark.parametrize(("replicas", "calibrated"), [(16, True), (40, True), (2000, False)])
def test_one_family_gives_hotellings_distribution(replicas, calibrated):
    rng = np.random.default_rng(replicas)
    root = correlated(rng, 7)
    found = chi_squared.test(
        1.3 * rng.normal(size=7) @ root, [rng.normal(size=(replicas, 7)) @ root]
    )
    statistic = found.chi2 * (replicas - 7) / (7 * (replicas - 1))
    assert found.p_value == pytest.approx(stats.f.sf(statistic, 7, replicas - 7), abs=0.025)
    assert found.calibrated == calibrated


def test_p_values_are_flat_with_several_small_families(monkeypatch):
    monkeypatch.setattr(chi_squared, "TOYS", 200)
    rng = np.random.default_rng(1)
    roots = rng.normal(size=(4, 7, 7)) * np.array([1, 0.7, 0.4, 0.3])[:, None, None]
    found = [
        chi_squared.test(
            sum(rng.normal(size=7) @ root for root in roots),
            [rng.normal(size=(k, 7)) @ root for k, root in zip((16, 16, 8), roots, strict=False)],
            roots[3].T @ roots[3],
        )
        for _ in range(400)
    ]
    assert stats.kstest([each.p_value for each in found], "uniform").pvalue > 0.01
    assert stats.kstest([stats.chi2.sf(each.chi2, 7) for each in found], "uniform").pvalue < 1e-4


def test_an_empty_bin_and_a_fixed_total_each_cost_a_degree_of_freedom():
    rng = np.random.default_rng(2)
    draws = rng.multinomial(1000, [0.2, 0.3, 0, 0.4, 0.1], 21).astype(float)
    assert chi_squared.test(draws[0] - [200, 300, 0, 400, 100], [draws[1:]]).ndf == 3
    assert np.isnan(chi_squared.test(np.zeros(2), known=np.zeros((2, 2))).p_value)
