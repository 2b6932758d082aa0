from dataclasses import replace

import numpy as np
import pytest

from jaxunfold import Result, ibu
from jaxunfold.reweighting.convergence import choose

NONE = {"data_bootstraps": 0, "simulation_bootstraps": 0}


def pilot(bias):
    """Four bootstraps of bins with σ = 100, off by `bias(iteration)` standard deviations."""
    noise = np.random.default_rng(0).normal(size=(4, 200))
    return ({"x": 1e4 + 100 * (noise + bias(number))} for number in range(1, 1000))


@pytest.mark.parametrize("time", [2, 4, 8])
def test_the_bias_that_is_left_is_far_below_the_uncertainty(time):
    choice = choose(pilot(lambda k: 20 * np.exp(-k / time)), 100)
    assert choice.settled
    assert 1e-4 < 20 * np.exp(-choice.iterations / time) < 0.1


def test_a_limit_is_reported_and_a_drift_is_not_followed():
    assert choose(pilot(lambda k: 1000 / k), 30)[:2] == (30, False)
    assert choose(pilot(lambda k: 1000 / k), 3)[:2] == (3, False)
    drifting = choose(pilot(lambda k: 100 * np.exp(-k) - 0.3 * k), 60)
    assert drifting.settled and drifting.iterations <= 18


def test_more_data_call_for_more_iterations(toy):
    chosen = [
        ibu(
            *(toy.gaussian(seed, mean, size, 0, 0) for seed, mean in ((1, 0), (2, 1))),
            bins={"x": 30},
            replicas=NONE,
            max_iterations=100,
        ).metadata["iterations"]
        for size in (1000, 200_000)
    ]
    assert chosen[0] < chosen[1]


def test_the_choice_is_blind_and_equals_setting_that_number(toy, pair):
    result = toy.unfold(pair[0], replace(pair[1], part=None), iterations="auto")
    choice = result.metadata["iteration_choice"]
    assert choice["values"][0] > choice["threshold"] >= choice["values"][-1]
    fixed = toy.unfold(*pair, iterations=result.metadata["iterations"])
    np.testing.assert_array_equal(result.weights, fixed.weights)


def test_each_iteration_leaves_the_histograms_of_the_bootstraps(pair):
    result = ibu(*pair, bins={"x": 8}, iterations=3, replicas=NONE | {"data_bootstraps": 2})
    stored = result.extras["by_iteration/data_bootstrap/x"]
    assert stored.shape == (2, 3, 8)
    last = Result(part=result.part, weights=result.replicas["data_bootstrap"][1])
    expected = last.histogram("x", result.extras["by_iteration/edges/x"]).values
    np.testing.assert_allclose(stored[1, -1], expected, rtol=1e-5)
