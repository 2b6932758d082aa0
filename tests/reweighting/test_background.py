from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from jaxunfold import Events, InputError, Level, ibu
from jaxunfold.reweighting.replicas import BACKGROUND, CLOSURE, DATA, SIMULATION

SIGNAL = 12_000
EDGES = np.linspace(-1, 2, 7)
EXPECTED = SIGNAL * np.diff(norm.cdf(EDGES, 0.4))
BINS = {"bins": {"x": [-np.inf, *EDGES, np.inf]}, "reco_bins": {"x": 20}}
NONE = {"data_bootstraps": 0, "simulation_bootstraps": 0}


def bump(rng, size, centre=1.5):
    return Events(reco=Level(None, {"x": rng.normal(centre, 0.8, size)}))


def with_signs(rng, events, mean):
    return replace(events, weights=mean / 0.7 * np.where(rng.random(len(events)) < 0.15, -1, 1))


@pytest.fixture(scope="module")
def everything(toy):
    """30% fakes, 30% misses, 20% background and 15% negative weights; only the truth is wrong."""
    rng = np.random.default_rng(0)

    def signal(seed, mean, size):
        return toy.gaussian(seed, mean, round(1.3 * size), fakes=0.3 / 1.3, misses=0.3 / 1.3)

    data = Events.concatenate([Events(reco=signal(1, 0.4, SIGNAL).reco), bump(rng, SIGNAL // 4)])
    simulation = with_signs(rng, signal(2, 0, 2 * SIGNAL), 1)
    return simulation, data, with_signs(rng, bump(rng, SIGNAL // 2), 0.5)


def test_with_fakes_as_simulated_the_central_value_is_right(toy, everything):
    simulation, data, background = everything
    result = toy.unfold(simulation, data, background=background, fakes="fixed", iterations=8)
    assert result.total() == pytest.approx(SIGNAL, rel=0.03)
    np.testing.assert_allclose(result.histogram("x", EDGES).values, EXPECTED, rtol=0.1)


@pytest.mark.parametrize(
    ("method", "fakes"), [("omnifold", "individual"), ("ibu", "shared"), ("ibu", "fixed")]
)
def test_yield_and_shape_are_recovered_with_everything_at_once(toy, everything, method, fakes):
    simulation, data, background = everything
    given = {"background": background, "fakes": fakes, "iterations": 6}
    if method == "ibu":
        result = ibu(simulation, data, **BINS, **given)
    else:
        # Members one at a time, which is the program that the test above compiled.
        replicas = {"data_bootstraps": 3, "simulation_bootstraps": 3, "background_bootstraps": 2}
        result = toy.unfold(simulation, data, replicas=replicas, memory_gb=1e-6, **given)
    assert set(result.replicas) == {DATA, SIMULATION, BACKGROUND, CLOSURE}
    assert {"background", "negative_weights"} <= set(result.metadata["corrections"])
    assert result.total("reco") == pytest.approx(SIGNAL * 1.25 - background.weights.sum(), rel=1e-4)

    whole, shape = result.histogram("x", [-99, 99]), result.histogram("x", EDGES)
    assert abs(whole.values[0] - SIGNAL) < 2.5 * whole.errors[0] < 0.15 * SIGNAL
    assert np.mean(((shape.values - EXPECTED) / shape.errors) ** 2) < 2.5


def test_ibu_unfolds_the_difference_and_redraws_each_sample_alone(pair):
    simulation, signal = pair[0], Events(reco=pair[1].reco)
    background = bump(np.random.default_rng(0), 4000)
    data = Events.concatenate([signal, background])
    replicas = {"data_bootstraps": 60, "simulation_bootstraps": 0}
    result = ibu(simulation, data, background=background, **BINS, iterations=3, replicas=replicas)
    clean = ibu(simulation, signal, **BINS, iterations=3, replicas=NONE)
    np.testing.assert_allclose(result.weights, clean.weights, rtol=1e-9)
    variances = result.histogram("x", [-99, 99], level="reco").variances
    assert variances[DATA][0] == pytest.approx(21_000, rel=0.4)
    assert variances[BACKGROUND][0] == pytest.approx(4000, rel=0.4)
    totals = result.extras["data_bootstrap_counts"][:, data.reco.passed].sum(1) - 4000
    np.testing.assert_allclose(
        result.replicas[DATA][:, simulation.reco.passed].sum(1, float), totals, 1e-4
    )


def test_a_background_beyond_the_simulation_is_no_missing_support(pair):
    rng = np.random.default_rng(0)
    data = Events.concatenate([Events(reco=pair[1].reco), bump(rng, 3000, 15)])
    result = ibu(
        pair[0], data, background=bump(rng, 3000, 15), bins={"x": [-9, 0, 9, 30]}, replicas=NONE
    )
    assert result.metadata["regions"] == []
    assert result.total("reco") == pytest.approx(17_000)


@pytest.mark.parametrize(
    ("weight", "centre", "message"),
    [(100, 0, "leaves no signal"), (-1, 0, "positive sum"), (1, 50, "units and selection")],
)
def test_a_wrong_background_is_named(toy, pair, weight, centre, message):
    background = replace(bump(np.random.default_rng(0), 500, centre), weights=np.full(500, weight))
    with pytest.raises(InputError, match=f"background: .*{message}"):
        toy.unfold(*pair, background=background)
