"""Prior removal and its uncertainties, with a formula in place of the trained networks."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import jaxunfold
from jaxunfold import InputError, Level
from jaxunfold.config.generative import GenerativeConfig, Replicas
from jaxunfold.config.loading import validate
from jaxunfold.data import chunks
from jaxunfold.data.eventfile import write
from jaxunfold.generative import raking, sampler, unfolding
from jaxunfold.generative.basis import Basis
from jaxunfold.generative.model import Model
from jaxunfold.generative.reference import NOMINAL, Reference
from jaxunfold.generative.tables import TableChain

SIZE = 8000
REPLICAS = Replicas(data_bootstraps=24, simulation_bootstraps=12, background_bootstraps=4)


class Formula(TableChain):
    """The toy's posterior under the simulation's prior is N(0.8 x, 0.2); this one is 0.1 high."""

    bias = 0.1

    def sample(self, params, reco, identity, seed):
        uniform = np.random.default_rng(seed).random(1 << 17)
        noise = special.ndtri(uniform[(identity.astype(np.int64) @ [1, 40_009]) % len(uniform)])
        return Level(features={"z": 0.8 * reco.features["x"] + self.bias + 0.2**0.5 * noise})


class Flat(Model):
    """Knows the overall purity and efficiency, and nothing of how they vary."""

    def probability(self, name, level):
        return np.full(level.passed.sum(), self.params[name])


def model_of(simulation, **settings):
    config = validate("zjets", GenerativeConfig).model_copy(
        update={"replicas": REPLICAS} | settings
    )
    census = simulation.census()
    rates = {
        name: census["matched"] / (census["matched"] + census[kind])
        for name, kind in (("purity", "fakes"), ("efficiency", "misses"))
    }
    metadata = {"members": [], "inputs": {}, "corrections": []}
    model = Flat(Formula.of(config, simulation), rates, {}, metadata)
    return replace(model, references={NOMINAL: [Reference(model.summarise(simulation))]})


@pytest.fixture(scope="module")
def simulation(toy):
    return toy.paired(0, 3 * SIZE)


@pytest.fixture(scope="module")
def model(simulation):
    return model_of(simulation)


@pytest.fixture(scope="module")
def nature(toy):
    return toy.paired(1, SIZE, **toy.nature)


@pytest.fixture(scope="module")
def result(toy, model, nature):
    return model.unfold(toy.measured(nature))


def test_one_sample_an_event_loses_the_prior_and_the_error_of_the_networks(toy, result):
    assert abs(toy.pulls(result, SIZE)).max() < 3
    assert toy.mean(result) == pytest.approx(0.4, abs=0.025)
    assert result.total() == pytest.approx(SIZE, rel=1e-9)
    assert result.metadata["prior"] == "removed"
    assert result.metadata["corrections"] == ["prior_removal"]
    first, *_, last = result.extras["iteration_weights"]
    assert toy.mean(result, first) < toy.mean(result) - 0.005
    np.testing.assert_allclose(last, result.weights, rtol=1e-5)
    assert result.metadata["iteration_numbers"][-1] == result.metadata["iterations"]


def test_the_weights_are_those_of_bayes_rule(monkeypatch, toy, simulation, nature):
    """Each event keeps its weight, and its samples follow the posterior under nature's prior."""
    monkeypatch.setattr(Formula, "bias", 0)
    result = model_of(simulation).unfold(toy.measured(nature), samples=3)
    x, z = result.values("x", "reco"), result.values("z")
    slope, intercept = np.polyfit(x, z, 1, w=np.sqrt(result.weights))
    shrinkage = 0.85**2 / (0.85**2 + 0.25)
    assert slope == pytest.approx(shrinkage, abs=0.02)
    assert intercept == pytest.approx(0.4 * (1 - shrinkage), abs=0.02)
    folded = result.histogram("x", toy.edges, level="reco").values
    np.testing.assert_allclose(folded, np.histogram(x, toy.edges)[0] / 3, rtol=0.12)


def test_the_bootstrap_gives_the_spread_of_repeated_experiments(toy, model):
    results = [
        model.unfold(toy.measured(toy.paired(n, 2000 + n, **toy.nature)), n, 3, iterations=4)
        for n in range(2, 22)
    ]
    histograms = [each.histogram("z", toy.edges, normalised=True) for each in results]
    spread = np.var([each.values for each in histograms], axis=0, ddof=1)
    quoted = np.mean([each.variances["data_bootstrap"] for each in histograms], axis=0)
    assert np.mean(spread / quoted) == pytest.approx(1, abs=0.35)


def test_data_equal_to_the_simulation_give_its_truth(toy, model, simulation):
    result = model.unfold(toy.measured(simulation))
    true = np.histogram(simulation.part.features["z"], toy.edges)[0]
    np.testing.assert_allclose(result.histogram("z", toy.edges).values, true, rtol=0.06)
    assert result.metadata["iterations"] == 6


def test_the_truth_of_the_data_is_never_read(model, nature, result):
    assert model.unfold(nature).checksum() == result.checksum()


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_scale_of_either_samples_weights(toy, simulation, nature, result, factor):
    model = model_of(replace(simulation, weights=simulation.weights / factor**2))
    scaled = model.unfold(replace(toy.measured(nature), weights=factor * nature.weights))
    np.testing.assert_allclose(scaled.weights, factor * result.weights, rtol=1e-3)


def test_a_file_in_chunks_gives_the_same(tmp_path, monkeypatch, toy, model, nature, result):
    write(tmp_path / "data.h5", toy.measured(nature))
    monkeypatch.setattr(chunks, "MOST_VALUES", 1000)
    monkeypatch.setattr(chunks, "_ROWS_A_READ", 3000)
    monkeypatch.setattr(sampler, "CHUNK_ROWS", 1100)
    monkeypatch.setattr(unfolding, "_SPOOL_BYTES", 1)
    model.unfold_file(tmp_path / "data.h5", tmp_path / "out.h5")
    streamed = jaxunfold.read(tmp_path / "out.h5")
    np.testing.assert_allclose(streamed.weights, result.weights, rtol=1e-3)
    for family, replicas in result.replicas.items():
        np.testing.assert_allclose(streamed.replicas[family], replicas, rtol=1e-2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.h5", "out.h5"]


def test_a_small_sample_keeps_the_prior_and_says_so(toy, model, nature):
    heavy = replace(toy.measured(nature), weights=np.where(np.arange(SIZE) < 20, 1e3, 1))
    for measured in (toy.measured(nature)[:50], heavy):
        result = model.unfold(measured, iterations=5)
        np.testing.assert_array_equal(result.weights, measured.weights)
        assert result.metadata["prior"] == "kept: too few events"
        assert "too few" in result.metadata["notes"][0]
    assert model.unfold(heavy, iterations=0).metadata["prior"] == "kept"


def test_data_beyond_the_simulation_get_finite_weights(toy, model, nature):
    beyond = toy.paired(5, 400, mean=9, width=0.3)
    result = model.unfold(toy.measured(nature, beyond))
    histogram = result.histogram("z", [-9, 0.4, 2, 5, 20]).values
    assert histogram[0] == pytest.approx(SIZE / 2, rel=0.06)
    assert histogram[-1] == pytest.approx(400, rel=0.02)
    assert result.metadata["unsupported_share"] == pytest.approx(400 / 8400, rel=0.01)
    assert "4.8% of the measured weight lies beyond" in result.metadata["notes"][1]
    alone = model.unfold(toy.measured(beyond))
    assert set(alone.weights) == {1}
    assert alone.metadata["iterations"] == 0


@pytest.mark.parametrize(("mean", "width"), [(1.5, 0.7), (-1, 0.4), (0, 1.3)])
def test_spectra_far_from_the_prior(toy, model, mean, width):
    nature = toy.paired(6, SIZE, mean, width)
    result = model.unfold(toy.measured(nature), samples=2)
    deviations = result.values("z") - toy.mean(result)
    assert toy.mean(result) == pytest.approx(toy.mean(nature), abs=0.04)

    def width_under(weights):
        return np.average(deviations**2, weights=weights) ** 0.5

    # A peak narrower than the resolution converges slowly, and the uncertainty must say so.
    found = width_under(result.weights)
    shifts = [[width_under(row) - found for row in each] for each in result.replicas.values()]
    error = np.sqrt(sum(np.mean(np.square(each)) for each in shifts))
    assert abs(found - width) < 2.5 * error < 0.1


def test_fakes_misses_background_and_negative_weights_at_once(toy):
    model = model_of(toy.signed(0, toy.lossy(0, 3 * SIZE)))
    model = model.with_background(toy.background(0, SIZE, 0.25))
    measured = toy.measured(toy.lossy(1, SIZE, **toy.nature), toy.background(1, SIZE // 4))
    result = model.unfold(measured, samples=2)
    assert abs(toy.pulls(result, SIZE)).max() < 3
    assert result.total() == pytest.approx(SIZE, rel=0.04)
    assert toy.mean(result) == pytest.approx(0.4, abs=0.04)
    assert result.metadata["fake_rule"] == "fixed"
    families = {"data_bootstrap", "simulation_bootstrap", "background_bootstrap", "other_fake_rule"}
    assert set(result.replicas) >= families
    with pytest.raises(InputError, match="the background's weights add up to 2000"):
        model.unfold(measured[:1500])


def test_the_data_choose_the_rule_for_fakes(toy):
    model = model_of(toy.lossy(0, 3 * SIZE, fakes=(-5, 0.7)))
    more = model.unfold(toy.measured(toy.lossy(1, SIZE, (-5, 0.7), 0.45, **toy.nature)))
    assert more.metadata["fake_rule"] == "shared"
    assert more.total() == pytest.approx(SIZE, rel=0.04)

    def unmatched(events):
        lost = np.random.default_rng(0).random(len(events)) < 0.3
        return replace(events, part=replace(events.part, passed=~lost))

    model = model_of(unmatched(toy.paired(0, 3 * SIZE)))
    alike = model.unfold(toy.measured(toy.paired(1, SIZE, **toy.nature)))
    assert alike.metadata["fake_rule"] == "purity"
    assert abs(toy.pulls(alike, 0.7 * SIZE)).max() < 3


def test_a_trial_follows_the_weights_of_its_pseudo_data(toy, model):
    pseudo_data = toy.paired(7, 4000)
    z = pseudo_data.part.features["z"]
    trial = model.rehearse(pseudo_data, iterations=4, samples=2)
    for weights in (np.ones(4000), np.exp(z / 2) * (np.arange(4000) % 5 > 0)):
        result = trial(weights, 0)
        assert toy.mean(result) == pytest.approx(toy.mean(pseudo_data, weights), abs=0.04)
        assert result.total() == pytest.approx(weights.sum())
        assert result.extras["iteration_weights"].shape == (4, 8000)


def test_raking_finds_a_known_tilt_through_negative_weights():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(2, 20_000))
    weights = np.where(rng.random(20_000) < 0.15, -1, 1).astype(np.float32)
    design = Basis.fit(table, 5000)(table)
    tilts = np.exp(np.outer([0.5, 0.55], table[0].clip(-3, 3)))
    wanted = (weights * tilts) @ design.T
    zeros = np.zeros(wanted.shape)
    found = raking.rake(design, np.stack([weights] * 2), wanted, zeros, zeros[:1])
    assert np.quantile(abs(found @ design - np.log(tilts)), 0.95) < 0.05


def test_the_basis_takes_constant_discrete_and_outlying_columns():
    rng = np.random.default_rng(0)
    table = np.stack(
        [np.full(999, 3.0), rng.random(999) < 0.01, stats.cauchy.rvs(size=999, random_state=0)]
    )
    basis = Basis.fit(table, 1e6)
    design = basis(np.hstack([table, np.full((3, 1), 1e30)]))
    assert abs(design).max() < 6
    for indicator in (table[1], np.ones(999)):
        assert np.linalg.lstsq(design[:, :-1].T, indicator)[0] @ design[:, :-1] == pytest.approx(
            indicator, abs=1e-4
        )
