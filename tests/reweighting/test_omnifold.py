from dataclasses import replace

import numpy as np
import pytest

import jaxunfold
from jaxunfold import Events, InputError, Level, Result
from jaxunfold.data.samples import sample_path

EDGES = np.linspace(-1.5, 2, 8)


def spectrum(events):
    return Result.from_events(events).histogram("x", EDGES).values


def with_feature(events, level, name, values):
    old = events.level(level)
    return replace(events, **{level: replace(old, features={**old.features, name: values})})


def test_a_shifted_truth_is_recovered_with_its_yield(toy, pair):
    result = toy.unfold(*pair, fakes="shared", iterations=10)
    np.testing.assert_allclose(spectrum(result), spectrum(pair[1]), rtol=0.1)
    assert result.total() == pytest.approx(15_000, rel=0.03)
    assert result.metadata["fake_fraction"] == pytest.approx(0.25 / 0.85, abs=0.02)
    assert result.metadata["miss_fraction"] == pytest.approx(0.15 / 0.75, abs=0.01)


def test_data_equal_to_the_weighted_simulation_leave_it_alone(toy, pair):
    weighted = replace(pair[0], weights=np.random.default_rng(0).uniform(0.2, 2, len(pair[0])))
    ratios = toy.unfold(weighted, weighted).weights / weighted.weights
    assert np.abs(ratios - 1).mean() < 0.01
    assert np.abs(ratios - 1).max() < 0.3


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_result_scales_with_the_data_alone(toy, pair, nominal, factor):
    simulation, measured = pair
    scaled = toy.unfold(simulation, replace(measured, weights=measured.weights * factor))
    np.testing.assert_allclose(scaled.weights, nominal.weights * factor, rtol=1e-4)
    same = toy.unfold(replace(simulation, weights=simulation.weights * factor), measured)
    np.testing.assert_allclose(same.weights, nominal.weights, rtol=1e-4)


def test_every_iteration_matches_the_measured_total(pair, nominal):
    history = nominal.extras["iteration_weights"]
    assert history.shape == (4, len(pair[0]))
    np.testing.assert_allclose(history[:, pair[0].reco.passed].sum(1), 17_000, rtol=1e-4)
    np.testing.assert_array_equal(history[-1], nominal.weights)


def one_hot(seed, shares, signed):
    """Four categories at each level. Signed weights depend on the migration, at fixed truth."""
    rng = np.random.default_rng(seed)
    size = 20_000
    cause = rng.choice(4, size, p=shares)
    effect = np.clip(cause + rng.choice([-1, 0, 1], size, p=[0.2, 0.6, 0.2]), 0, 3)
    fake, missed = np.arange(size) < 4000, rng.random(size) < 0.1 * (cause + 1)
    effect[fake] = rng.choice(4, fake.sum(), p=[0.55, 0.25, 0.1, 0.1])
    negative = rng.random(size) < np.where(effect > cause, 0.4, 0.05)
    weights = rng.uniform(0.5, 1.5, size) * np.where(negative, -1, 1) if signed else None

    def level(index, passed):
        return Level(None, {"bin": index} | {f"is{k}": index == k for k in range(4)}, passed)

    return Events(level(cause, ~fake), level(effect, fake | ~missed), weights)


@pytest.mark.parametrize("signed", [False, True])
def test_one_hot_features_with_a_shared_fake_weight_equal_ibu(toy, signed):
    simulation = one_hot(0, [0.25] * 4, signed)
    measured = one_hot(1, [0.4, 0.3, 0.2, 0.1], signed)
    names, edges = [f"is{k}" for k in range(4)], np.arange(5) - 0.5
    unbinned = toy.unfold(simulation, measured, features=names, fakes="shared")
    binned = jaxunfold.ibu(
        simulation, measured, bins={"bin": edges}, iterations=4, replicas=toy.small["replicas"]
    )
    for ours, theirs in zip(
        *(r.extras["iteration_weights"] for r in (unbinned, binned)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=0.03 if signed else 0.01)
    assert (np.sign(unbinned.weights) == np.sign(simulation.weights)).all()


def test_each_fake_has_its_own_weight_unless_they_share(toy, pair, nominal):
    fakes = ~pair[0].part.passed
    assert np.corrcoef(nominal.weights[fakes], pair[0].reco.features["x"][fakes])[0, 1] > 0.5
    assert np.ptp(toy.unfold(*pair, fakes="shared").weights[fakes]) == 0


def test_garbage_in_rows_that_did_not_pass_has_no_effect(toy, pair, nominal):
    def spoilt(level, garbage):
        return Level(
            None, {"x": np.where(level.passed, level.features["x"], garbage)}, level.passed
        )

    simulation = Events(spoilt(pair[0].part, np.inf), spoilt(pair[0].reco, -999))
    measured = Events(reco=spoilt(pair[1].reco, 1e30))
    np.testing.assert_array_equal(toy.unfold(simulation, measured).weights, nominal.weights)


def test_events_that_fail_at_both_levels_are_dropped_and_counted(toy, pair, nominal):
    absent = Level(None, {"x": np.zeros(7)}, np.zeros(7, bool))
    result = toy.unfold(Events.concatenate([Events(absent, absent), pair[0]]), pair[1])
    assert result.metadata["census"]["dropped"] == 7
    np.testing.assert_array_equal(result.weights, np.append(np.zeros(7), nominal.weights))
    np.testing.assert_array_equal(result.source, np.arange(len(result)))


def test_constant_integer_and_angle_columns(toy):
    def sample(seed, concentration):
        rng = np.random.default_rng(seed)
        phi, count = (
            rng.vonmises(np.pi, concentration, 10_000),
            rng.poisson(4 + concentration, 10_000),
        )
        smeared = (phi + rng.normal(0, 0.2, len(phi))) % (2 * np.pi)
        rest = {"count": count, "$ constant_": np.full(len(phi), 1e9)}
        return Events(Level(None, {"phi": phi, **rest}), Level(None, {"phi": smeared, **rest}))

    simulation, measured = sample(0, 0), sample(1, 1)
    result, truth = toy.unfold(simulation, measured), Result.from_events(measured)
    for name, edges in (("phi", np.linspace(-np.pi, np.pi, 7)), ("count", [0, 3, 5, 7, 20])):
        found, expected = (each.histogram(name, edges).values for each in (result, truth))
        np.testing.assert_allclose(found, expected, rtol=0.1)
    near = {"phi": [3.13, -3.13, 3.13 - 2 * np.pi], "count": [4] * 3, "$ constant_": [1e9] * 3}
    factors = jaxunfold.reweight(result, near)
    np.testing.assert_allclose(factors, factors[0], rtol=0.02)


def test_data_beyond_the_simulation_are_reported_and_leave_the_rest_alone(toy, pair):
    inside = Events(reco=pair[1].reco)[~(pair[1].reco.features["x"] > 4)]
    far = Events(reco=Level(None, {"x": np.linspace(9, 10, 2000)}))
    result = toy.unfold(pair[0], Events.concatenate([inside, far]))
    (region,) = result.metadata["regions"]
    assert region["kind"] == "unsupported"
    assert (region["events"], region["ranges"]) == (2000, {"x": [9, 10]})
    assert "9 ≤ x ≤ 10" in result.metadata["notes"][-1]
    np.testing.assert_array_equal(result.weights, toy.unfold(pair[0], inside).weights)


def test_a_hole_that_no_single_feature_shows_is_reported(toy):
    points = np.random.default_rng(0).uniform(-1, 1, (2, 20_000))
    level = Level(None, dict(zip("ab", points, strict=True)))
    everywhere = Events(level, level)
    simulation = everywhere[(points < 0.2).any(0)]
    result = toy.unfold(simulation, everywhere, step1={"steps": 512, "learning_rate": 0.02})
    (region,) = result.metadata["regions"]
    assert 0.08 < region["share"] < 0.165  # The hole holds 16%, and its rim escapes.
    assert all(low > 0.15 for low, _ in region["ranges"].values())
    far_from_hole = (result.values("a") < 0) & (result.values("b") < 0)
    assert result.weights[far_from_hole].mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("which", [0, 1])
def test_a_region_of_negative_net_weight_is_reported_and_stays_finite(toy, pair, which):
    samples = list(pair)
    beyond = samples[which].reco.features["x"] < -1.8
    samples[which] = replace(samples[which], weights=np.where(beyond, -1, 1))
    result = toy.unfold(*samples, iterations=12)
    assert np.isfinite(result.weights).all()
    region = result.metadata["regions"][0]
    assert region["kind"] == "negative" and region["events"] == beyond.sum()
    assert region["ranges"]["x"][1] == pytest.approx(-1.8, abs=0.02)
    edges = np.linspace(0, 2, 5)
    found, expected = (
        Result.from_events(each).histogram("x", edges, level="reco").values
        for each in (result, pair[1])
    )
    np.testing.assert_allclose(found, expected, rtol=0.1)


def test_the_stored_network_reweights_truth_events(pair, nominal, tmp_path):
    nominal.save(tmp_path / "result.h5")
    stored, passed = Result.read(tmp_path / "result.h5"), pair[0].part.passed
    np.testing.assert_allclose(
        jaxunfold.reweight(stored, pair[0]), nominal.weights * passed, rtol=1e-4
    )
    np.testing.assert_array_equal(stored.extras["iteration_weights"][-1], nominal.weights)
    with pytest.raises(InputError, match="no observable 'x'"):
        jaxunfold.reweight(stored, {"y": [1.0]})
    with pytest.raises(InputError, match="no step II network"):
        jaxunfold.reweight(stored.with_weights(stored.weights), pair[0])


def test_cuts_come_after_unfolding(toy, pair, nominal):
    result = toy.unfold(*pair, cuts=("x>0.5", "x <= 2"))
    np.testing.assert_array_equal(result.weights, nominal.weights)
    assert result.total() == pytest.approx(nominal.histogram("x", [0.5, 2]).values[0])
    assert result.metadata["fake_fraction"] > 0.6


def test_the_defaults_do_not_drift_on_a_small_heavy_ion_sample(toy):
    simulation = jaxunfold.read(sample_path("heavy_ion"))
    measured = jaxunfold.read(sample_path("heavy_ion_alt"))[:5000]
    result = jaxunfold.omnifold(simulation, measured, replicas=toy.small["replicas"])
    truth = Result.from_events(measured)
    assert result.total() == pytest.approx(truth.total(), rel=0.05)
    prior = result.with_weights(result.extras["prior_weights"])
    for name in ("n", "tau2"):
        before, after, true = (
            np.average(e.values(name)[e.part.passed], weights=e.weights[e.part.passed])
            for e in (prior, result, truth)
        )
        assert abs(after - true) < 0.4 * abs(before - true)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": ["y"]}, "no feature 'y'"),
        ({"periodic": ["x=wide"]}, "config.periodic"),
        ({"cuts": ["x=1"]}, "cannot read the cut"),
        ({"cuts": ["x>100"]}, "no simulated event passes"),
        ({"iterations": 0}, "config.iterations"),
        ({"iteration": 3}, "config.iteration"),
        ({"replicas": {"data_bootstraps": 1}}, "no spread"),
        ({"data": {"background": "b.h5"}}, "b.h5: no such file"),
    ],
)
def test_bad_settings_are_named(toy, pair, changes, message):
    with pytest.raises(InputError, match=message):
        toy.unfold(*pair, **changes)


def test_bad_samples_are_named(toy, pair):
    simulation, measured = pair
    x = measured.reco.features["x"]
    for samples, message in [
        ((Events(reco=simulation.reco), measured), "simulation: there is no part/"),
        ((simulation[:100], measured), "simulation: no event passes at both levels"),
        (
            (simulation, Events(reco=Level(None, {"y": np.ones(3)}))),
            "measured: .* no observable 'x'",
        ),
        ((simulation, replace(measured, weights=-measured.weights)), "measured: .* total weight"),
        ((simulation, with_feature(measured, "reco", "x", x + 100)), "covers none of the data"),
        ((x, x), "omnifold_arrays"),
    ]:
        with pytest.raises(InputError, match=message):
            toy.unfold(*samples)
