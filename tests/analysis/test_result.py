import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from jaxunfold import InputError, Jets, Level, Result
from jaxunfold.data.samples import sample_path
from jaxunfold.physics.observables import observables

EDGES = np.array([-2, -1, -0.2, 0, 0.5, 2])
SIZE = 400


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def result(rng):
    features = {"x": rng.normal(size=SIZE), "y": rng.normal(size=SIZE)}
    level = Level(features=features, passed=rng.random(SIZE) < 0.8)
    return Result(level, weights=rng.normal(1, 1, SIZE))


def filled(result, weights):
    rows = result.part.passed
    return np.histogram(result.values("x")[rows], EDGES, weights=weights[rows])[0]


def test_values_and_statistical_errors(result):
    histogram = result.histogram("x", EDGES)
    np.testing.assert_allclose(histogram.values, filled(result, result.weights))
    assert list(histogram.covariances) == ["statistical"]
    np.testing.assert_allclose(histogram.covariance, np.diag(filled(result, result.weights**2)))
    assert histogram.outside == pytest.approx(1 - histogram.values.sum() / result.total())
    assert histogram.undefined == 0


def test_edges_belong_to_bins_as_in_numpy():
    result = Result(Level(features={"x": EDGES}))
    np.testing.assert_array_equal(result.histogram("x", EDGES).values, [1, 1, 1, 1, 2])
    np.testing.assert_array_equal(result.histogram("x", [-np.inf, 0, np.inf]).values, [3, 3])


def test_two_dimensions_convert_to_hist(result):
    rows, bins = result.part.passed, (EDGES, [-3, 0, 1])
    x, y, weights = result.values("x")[rows], result.values("y")[rows], result.weights[rows]
    histogram = result.histogram(("x", result.values("y")), bins)
    converted = histogram.to_hist()
    np.testing.assert_allclose(converted.values(), np.histogram2d(x, y, bins, weights=weights)[0])
    squares = np.histogram2d(x, y, bins, weights=weights**2)[0]
    np.testing.assert_allclose(converted.variances(), squares)
    np.testing.assert_allclose(np.diag(histogram.covariance), squares.ravel())
    np.testing.assert_array_equal(converted.axes["x"].edges, EDGES)


def test_errors_of_a_million_bins_need_no_covariance_matrix(result):
    histogram = result.histogram(("x", "y"), 1000, normalised=True)
    assert histogram.errors.shape == (1000, 1000)
    assert np.array_equal(histogram.errors > 0, histogram.values != 0)


def test_normalised_covariance_is_multinomial(result):
    result = replace(result, weights=None)
    counts = filled(result, result.weights)
    p = counts / counts.sum()
    histogram = result.histogram("x", EDGES, normalised=True)
    np.testing.assert_allclose(histogram.values, p)
    np.testing.assert_allclose(histogram.covariance, (np.diag(p) - np.outer(p, p)) / counts.sum())
    np.testing.assert_allclose(histogram.errors**2, np.diag(histogram.covariance))


@pytest.mark.parametrize("normalised", [False, True])
def test_samples_of_one_event_match_a_bootstrap_over_events(rng, normalised):
    source = rng.permutation(np.repeat(np.arange(SIZE), 4))
    x = rng.normal(size=SIZE)[source] + 0.3 * rng.normal(size=len(source))
    result = Result(Level(features={"x": x}), weights=np.full(len(x), 0.25), source=7 * source)
    bootstrap = replace(result, replicas={"b": rng.poisson(1, (3000, SIZE))[:, source] / 4})
    expected = bootstrap.histogram("x", EDGES, normalised).covariance
    found = result.histogram("x", EDGES, normalised).covariance
    np.testing.assert_allclose(found, expected, atol=0.07 * expected.max())
    assert result.effective_size() == pytest.approx(SIZE)


@pytest.mark.parametrize("normalised", [False, True])
def test_each_family_spreads_about_its_own_mean(result, rng, normalised):
    replicas = {"data": 5 + rng.random((6, SIZE)), "seed": rng.random((3, SIZE), np.float32)}
    histogram = replace(result, replicas=replicas).histogram("x", EDGES, normalised)
    assert set(histogram.covariances) == set(replicas)
    for family, weights in replicas.items():
        draws = np.array([filled(result, row.astype(float)) for row in weights])
        draws = draws / draws.sum(1, keepdims=True) if normalised else draws
        np.testing.assert_allclose(histogram.covariances[family], np.cov(draws.T))
    np.testing.assert_allclose(histogram.covariance, sum(histogram.covariances.values()))


def test_a_lone_replica_is_compared_with_the_nominal(result):
    histogram = replace(result, replicas={"scale": 1.1 * result.weights[None]}).histogram(
        "x", EDGES
    )
    np.testing.assert_allclose(histogram.errors, 0.1 * np.abs(histogram.values))


@pytest.mark.parametrize("others", [{}, {"data": np.arange(3 * SIZE).reshape(3, SIZE)}])
def test_squared_weights_stand_beside_the_total(result, rng, others):
    squared = rng.random((1, SIZE))
    without = replace(result, replicas=others).histogram("x", EDGES)
    beside = replace(result, replicas=others | {"squared_weights_data": squared})
    histogram = beside.histogram("x", EDGES)
    variance = filled(result, squared[0] ** 2)
    np.testing.assert_allclose(histogram.covariances["squared_weights_data"], np.diag(variance))
    np.testing.assert_array_equal(histogram.covariance, without.covariance)
    np.testing.assert_array_equal(histogram.errors, without.errors)


def test_variations_survive_a_file_and_have_their_own_rows(result, tmp_path):
    members = (result[:100], result[100:150], result[150:])
    replace(result, variations={"model": members}).save(tmp_path / "result.h5")
    varied = Result.read(tmp_path / "result.h5")
    expected = np.cov(np.array([filled(member, member.weights) for member in members]).T)
    for observable in ("x", lambda events: events.values("x")):
        covariances = varied.histogram(observable, EDGES).covariances
        assert set(covariances) == {"statistical", "model"}
        np.testing.assert_allclose(covariances["model"], expected)
    with pytest.raises(InputError, match="Give a function"):
        varied.histogram(varied.values("x"), EDGES)


@pytest.mark.parametrize(
    ("observable", "bins", "message"),
    [
        ("z", 5, "no observable 'z'. Choose one of x, y"),
        ("x", [1, 0], "rising edges"),
        ("x", [0, np.nan], "rising edges"),
        ("x", 0, "rising edges"),
        (np.zeros(3), 5, "each of the 400 events"),
        (("x", "y"), EDGES, "bins of each"),
        ("eec", 5, "no constituents"),
    ],
)
def test_mistakes_are_named(result, observable, bins, message):
    with pytest.raises(InputError, match=message):
        result.histogram(observable, bins)


def test_observables_are_computed_once_from_the_constituents():
    result = Result.read(sample_path("zjets"))[:30]
    for level in ("part", "reco"):
        expected = observables(result.jets(level), result.radius, ["tau21"])["tau21"]
        np.testing.assert_array_equal(result.values("tau21", level), expected)
    assert result.values("tau21") is result.values("tau21")


def test_errors_of_pairs_and_constituents_come_from_whole_jets():
    # Two equal jets: two particles of equal pT, 0.2 apart in φ, so z = sin²(0.1).
    jets = Jets([2, 0, 2], np.full(4, 50.0), np.zeros(4), np.tile([3.1, 3.3 - 2 * np.pi], 2))
    result = Result(Level(jets), weights=np.array([3.0, 9.0, 4.0]))
    eec = result.histogram("eec", [1e-4, 0.0099, 0.01])
    np.testing.assert_allclose([eec.values, eec.errors], [[0, 3.5], [0, 2.5]])
    assert result.histogram("eec", [0.1, 1]).outside == pytest.approx(1)
    phi = result.histogram("constituent_phi", [-0.11, 0, 0.11])
    np.testing.assert_allclose(phi.covariance, np.full((2, 2), 25))
    ln_pt = result.histogram("constituent_ln_pt", np.log([0.49, 0.51]))
    np.testing.assert_allclose([ln_pt.values, ln_pt.errors], [[14], [10]])


def test_histograms_need_no_matplotlib_and_reports_no_jax():
    code = (
        "import sys, jaxunfold\n"
        "jaxunfold.Result(jaxunfold.Level(features={'x': [1.5, 2.5]})).histogram('x').errors\n"
        "assert 'matplotlib' not in sys.modules\n"
        "import jaxunfold.analysis.report\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
