import numpy as np
import pytest

from jaxunfold import InputError, Jets, Level, Result
from jaxunfold.analysis import closure

EDGES = np.linspace(-2, 2, 11)


def table(x, **fields):
    return Result(Level(features={"x": np.asarray(x)}), **fields)


@pytest.mark.parametrize(
    ("p", "q", "expected"),
    [
        ([1, 2, 3], [10, 20, 30], 0),
        ([1, 0], [0, 7], 1000),
        ([3, 1], [1, 3], 250),
        ([3, 0, 1], [1, 0, 3], 250),
        # The second bins cancel in p + q, but not in |p| + |q|.
        ([1.5, -0.5], [0.5, 0.5], 750),
    ],
)
def test_delta_of_known_histograms(p, q, expected):
    assert closure.delta(p, q) == pytest.approx(expected, abs=1e-9)
    assert closure.delta(q, p) == pytest.approx(expected, abs=1e-9)


def test_delta_needs_positive_totals_and_equal_bins():
    assert np.isnan(closure.delta([0, 0], [1, 1]))
    assert np.isnan(closure.delta([1, -2], [1, 1]))
    with pytest.raises(InputError, match="same bins"):
        closure.compare(table([0.0]).histogram("x", [0, 1]), table([0.0]).histogram("x", [0, 2]))


def test_floor_formula():
    assert closure.floor(24, 10_000, 5_000) == pytest.approx(1.725)


@pytest.mark.parametrize("kind", ["unweighted", "signed weights", "repeated samples"])
def test_floor_is_the_mean_delta_of_toys(kind):
    rng = np.random.default_rng(1)

    def toy():
        x = rng.normal(size=1500)
        if kind == "repeated samples":
            first = table(np.repeat(x, 4), source=np.repeat(np.arange(len(x)), 4))
        else:
            first = table(x, weights=None if kind == "unweighted" else rng.normal(1, 1, len(x)))
        second = table(rng.normal(size=4000))
        return closure.compare(first.histogram("x", EDGES), second.histogram("x", EDGES))

    delta, floor = np.mean([toy() for _ in range(150)], axis=0)
    assert delta == pytest.approx(floor, rel=0.12)


@pytest.mark.parametrize("name", ["eec", "constituent_eta"])
def test_floor_holds_where_a_jet_has_many_correlated_entries(name):
    rng = np.random.default_rng(1)

    def toy():
        angles = rng.normal(size=(2, 300, 8)) * rng.uniform(0.02, 0.2, (300, 1))
        jets = Jets.from_padded(rng.exponential(size=(300, 8)), *angles)
        return Result(Level(jets)).histogram(name, 8)

    delta, floor = np.mean([closure.compare(toy(), toy()) for _ in range(100)], axis=0)
    assert delta == pytest.approx(floor, rel=0.2)


@pytest.mark.parametrize("stray", [99.0, np.nan])
def test_weight_that_misses_the_bins_counts(stray):
    truth = table([0.0, 1.0]).histogram("x", EDGES)
    result = table(np.zeros(4)).histogram(np.array([0, 1, stray, stray]), EDGES)
    assert closure.delta(result.values, truth.values) == 0
    assert closure.compare(result, truth).delta == pytest.approx(1000 / 3)
    assert result.outside + result.undefined == 0.5
