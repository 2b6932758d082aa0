import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from pyunfold import iterative_unfold

from jaxunfold import Events, InputError, Level, Result, ibu

NONE = {"data_bootstraps": 0, "simulation_bootstraps": 0}
EDGES, RECO_EDGES = [-2, -1, -0.3, 0, 0.5, 1.2, 2.5], [-2.2, -1.4, -0.7, 0, 0.3, 0.8, 1.5, 2]


def dense(simulation, measured, bins, reco_bins):
    """The response [effects, causes], misses and data. The last cause is the fake bin."""

    def cells(level, binning):
        index = [np.digitize(level.features[name], edges) - 1 for name, edges in binning.items()]
        shape = [len(edges) - 1 for edges in binning.values()]
        inside = np.all([(i >= 0) & (i < n) for i, n in zip(index, shape, strict=True)], axis=0)
        flat = np.ravel_multi_index(index, shape, mode="clip")
        return np.where(inside, flat, np.prod(shape)), np.prod(shape) + 1

    (cause, causes), (effect, effects) = (
        cells(simulation.part, bins),
        cells(simulation.reco, reco_bins),
    )
    counts = np.zeros((effects, causes))
    np.add.at(counts, (effect, cause), simulation.weights)
    counts[-1, -1] = 0
    data = np.bincount(cells(measured.reco, reco_bins)[0], measured.weights, effects)
    return counts[:-1], counts[-1], data[:-1]


@pytest.mark.parametrize("iterations", [1, 4, 20])
def test_it_agrees_with_pyunfold(pair, iterations):
    binning = {"bins": {"x": EDGES}, "reco_bins": {"x": RECO_EDGES}}
    counts, misses, data = dense(*pair, **binning)
    prior = counts.sum(0) + misses
    response = counts / prior
    theirs = iterative_unfold(
        data=data,
        data_err=np.sqrt(data),
        response=response,
        response_err=np.sqrt(counts) / prior,
        efficiencies=response.sum(0),
        efficiencies_err=np.full(len(prior), 0.01),
        prior=prior / prior.sum(),
        ts_stopping=0,
        max_iter=iterations,
    )
    ours = ibu(*pair, **binning, iterations=iterations, replicas=NONE)
    assert theirs["num_iterations"] == iterations
    np.testing.assert_allclose(
        ours.histogram("x", EDGES).values, theirs["unfolded"][:-1], rtol=1e-9
    )


def test_two_dimensions_with_signed_weights_agree_with_the_dense_formula(toy):
    def sample(seed, mean):
        first, second = toy.gaussian(seed, mean), toy.gaussian(seed + 10, -mean)
        levels = [
            Level(None, {"x": a.features["x"], "y": b.features["x"]}, a.passed)
            for a, b in ((first.part, second.part), (first.reco, second.reco))
        ]
        return Events(*levels, np.random.default_rng(seed).normal(1, 1, len(first)))

    samples, bins = (sample(0, 0), sample(1, 0.3)), {"x": EDGES, "y": [-2, 0, 0.5, 2]}
    result = ibu(*samples, bins=bins, iterations=4, replicas=NONE)
    expected = toy.dense_ibu(*dense(*samples, bins, bins), 4)
    for weights, causes in zip(result.extras["iteration_weights"], expected, strict=True):
        found = replace(result, weights=weights).histogram(("x", "y"), tuple(bins.values()))
        np.testing.assert_allclose(found.values.ravel(), causes[:-1], rtol=1e-9)


def test_the_bootstrap_covariance_is_that_of_repeated_experiments(toy, pair):
    binning = {"bins": {"x": EDGES}, "reco_bins": {"x": RECO_EDGES}}
    result = ibu(*pair, **binning, iterations=4, replicas=NONE | {"data_bootstraps": 400})
    counts, misses, data = dense(*pair, **binning)
    experiments = np.random.default_rng(0).poisson(data, (2000, len(data)))
    expected = np.cov(
        [[*toy.dense_ibu(counts, misses, d, 4)][-1][:-1] for d in experiments], rowvar=False
    )
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    covariance = result.histogram("x", EDGES).covariances["data_bootstrap"]
    np.testing.assert_allclose(covariance / scale, expected / scale, atol=0.2)


def test_scaling_and_the_measured_total(pair):
    simulation, measured = pair
    result = ibu(simulation, measured, bins={"x": 10}, replicas=NONE)
    np.testing.assert_allclose(result.extras["iteration_weights"] @ simulation.reco.passed, 17_000)
    scaled = ibu(
        replace(simulation, weights=1e6 * simulation.weights),
        replace(measured, weights=1e-6 * measured.weights),
        bins={"x": 10},
        replicas=NONE,
    )
    np.testing.assert_allclose(scaled.weights, 1e-6 * result.weights)
    np.testing.assert_allclose(ibu(simulation, simulation, replicas=NONE).weights, 1)


def test_memory_follows_the_events_and_not_the_bins():
    rng = np.random.default_rng(0)
    true = rng.normal(size=(4, 50_000))
    levels = (
        Level(None, dict(zip("abcd", x, strict=True)))
        for x in (true, true + rng.normal(0, 0.3, true.shape))
    )
    events = Events(*levels)
    tracemalloc.start()
    result = ibu(
        events,
        events,
        bins=dict.fromkeys("abcd", np.linspace(-3, 3, 21)),
        iterations=4,
        replicas=NONE,
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * len(events)
    np.testing.assert_allclose(result.weights, 1)


def test_data_in_bins_without_simulation_are_reported(pair, tmp_path):
    far = Events(reco=Level(None, {"x": np.full(50, 15.0)}))
    measured = Events.concatenate([Events(reco=pair[1].reco), far])
    ibu(pair[0], measured, bins={"x": [-np.inf, 0, 10, 20]}).save(tmp_path / "result.h5")
    result = Result.read(tmp_path / "result.h5")
    assert result.total("reco") == pytest.approx(17_000)
    assert [(r["events"], r["ranges"]) for r in result.metadata["regions"]] == [
        (50, {"x": [15, 15]})
    ]


@pytest.mark.parametrize(
    ("bins", "message"),
    [
        ({"x": [50, 60]}, r"all measured events are outside the bins \(x 50 to 60\)"),
        ({"x": [1, 0]}, "rising edges"),
        ({"y": 5}, "no feature 'y'"),
        ([0, 1], "by name"),
        ({"x": 10**6}, "bins without a simulated event"),
    ],
)
def test_bad_bins_are_named(pair, bins, message):
    with pytest.raises(InputError, match=message):
        ibu(*pair, bins=bins)
