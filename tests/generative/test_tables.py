"""Feature tables through the trained flow, and a campaign of variations and seeds."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import jaxunfold
from jaxunfold import Events, InputError, Level, Result
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.data.eventfile import write
from jaxunfold.generative import job
from jaxunfold.generative.quantiles import Quantiles
from jaxunfold.generative.tables import TableChain
from jaxunfold.generative.trainer import Trainer

SIZE = 8000


def small_config():
    config = jaxunfold.get_config("zjets")
    config.samples = 2
    config.table.network.update(width=16, decoder_blocks=1)
    config.table.schedule.update(steps=400, batch_size=128, optimizer="adam", validations=2)
    config.table.solver.update(steps=4)
    config.acceptance.steps = 200
    config.replicas.update(data_bootstraps=16, simulation_bootstraps=8, background_bootstraps=4)
    return config


@pytest.fixture(scope="module")
def config(tmp_path_factory, toy):
    folder, config = tmp_path_factory.mktemp("inputs"), small_config()

    def simulation(offset):
        return toy.signed(0, toy.lossy(0, 3 * SIZE, offset=offset))

    nominal = simulation(0)
    # Events that were seen weigh a tenth more, which raises the efficiency.
    efficient = nominal.weights * np.where(nominal.reco.passed, 1.1, 1)
    samples = {
        "simulation": replace(nominal, replicas={"trigger": efficient[None]}),
        "shifted": simulation(0.1),
        "background": toy.background(0, SIZE, 0.25),
        "measured": toy.measured(toy.lossy(1, SIZE, **toy.nature), toy.background(1, SIZE // 4)),
    }
    for name, events in samples.items():
        write(folder / f"{name}.h5", events)
    for name in ("simulation", "background", "measured"):
        config.data[name] = str(folder / f"{name}.h5")
    config.data.variations = (f"scale={folder / 'shifted.h5'}", "trigger", "norm=background*1.2")
    return validate(config, GenerativeConfig)


@pytest.fixture(scope="module")
def workdir(tmp_path_factory, config):
    directory = tmp_path_factory.mktemp("table")
    job.run(config, directory, lambda *_: None)
    return directory


@pytest.fixture(scope="module")
def result(workdir):
    return Result.read(workdir / "unfolded.h5")


def test_yield_and_shape_come_back_through_all_four_effects(toy, result):
    assert abs(toy.pulls(result, SIZE)).max() < 3
    assert result.total() == pytest.approx(SIZE, rel=0.04)
    assert toy.mean(result) == pytest.approx(0.4, abs=0.04)
    applied = {"purity", "efficiency", "negative_weights", "prior_removal", "background"}
    assert set(result.metadata["corrections"]) == applied
    assert np.corrcoef(result.values("z"), result.values("x", "reco"))[0, 1] > 0.8


def test_variations_come_back_as_the_shifts_they_cause(toy, result):
    assert set(result.metadata["systematics"]) == {"scale", "trigger", "norm"}
    (shifted,) = result.variations["scale"]
    assert toy.mean(shifted) - toy.mean(result) == pytest.approx(-0.1, abs=0.02)
    totals = {name: result.replicas[name].sum() / result.total() for name in ("trigger", "norm")}
    efficiency = np.mean(toy.efficiency(np.random.default_rng(0).normal(0.4, 0.85, 10_000)))
    assert totals["trigger"] == pytest.approx(efficiency + (1 - efficiency) / 1.1, abs=0.005)
    assert totals["norm"] == pytest.approx(1 - 0.2 * 0.25, abs=0.015)
    assert {"scale", "trigger", "norm"} < set(result.histogram("z", toy.edges).covariances)


def test_a_campaign_resumes_without_training_what_is_done(
    tmp_path, monkeypatch, config, workdir, result
):
    copy = shutil.copytree(workdir, tmp_path / "copy")
    (copy / "unfolded.h5").unlink()
    (copy / "model" / "members" / "0" / "model" / "model.json").unlink()
    with pytest.raises(InputError, match="has not finished"):
        jaxunfold.load(copy)
    trained, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *given: trained.append(given[1]) or train(*given))
    job.run(config, copy, lambda *_: None)
    assert trained == [copy / "model" / "members" / "0"]
    resumed = Result.read(copy / "unfolded.h5")
    assert resumed.checksum() == result.checksum()
    assert resumed.variations["scale"][0].checksum() == result.variations["scale"][0].checksum()


def test_the_workdir_holds_all_that_unfolding_needs(toy, workdir):
    model = jaxunfold.load(workdir).with_background(None)
    result = model.unfold(toy.measured(toy.lossy(2, SIZE, **toy.nature)))
    assert abs(toy.pulls(result, SIZE)).max() < 3
    assert set(result.metadata["systematics"]) == {"scale", "trigger"}
    with pytest.raises(InputError, match="same unit"):
        model.unfold(Events(reco=Level(features={"x": np.full(100, 1e3)})))
    with pytest.raises(InputError, match="no observable 'x'"):
        model.unfold(Events(reco=Level(features={"y": np.ones(3)})))


def test_a_variation_with_other_columns_is_refused_before_training(toy):
    nominal = toy.paired(0, 500)
    renamed = replace(nominal, part=Level(features={"y": nominal.part.features["z"]}))
    with pytest.raises(InputError, match=r"variation 'jes': its columns are not the nominal's"):
        jaxunfold.fit(small_config(), nominal, variations={"jes": renamed})


def test_seeds_are_a_family_and_angles_stay_periodic():
    rng, config = np.random.default_rng(0), small_config()
    config.replicas.seeds = 2
    phi, count = rng.uniform(-np.pi, np.pi, 4000), rng.poisson(3, 4000)
    seen = (phi + rng.normal(0, 0.1, 4000) + np.pi) % (2 * np.pi) - np.pi
    simulation = Events(
        Level(features={"phi": phi, "n": count, "one": np.ones(4000)}),
        Level(features={"phi": seen, "n": rng.binomial(count, 0.8)}),
    )
    result = jaxunfold.fit(config, simulation).unfold(simulation[:1000])
    assert abs(result.values("phi")).max() <= np.pi
    assert np.cos(result.values("phi") - seen[:1000]).min() > 0.8
    assert set(result.values("n")) <= set(count)
    assert set(result.values("one")) == {1}
    histogram = result.histogram("n", np.arange(8) - 0.5)
    np.testing.assert_allclose(histogram.values, np.bincount(count[:1000])[:7], atol=45)
    assert 0 < histogram.variances["seed"].sum() < histogram.variances["data_bootstrap"].sum()


@pytest.mark.parametrize("seed", range(4))
def test_scores_are_gaussian_and_give_back_every_value(seed):
    rng = np.random.default_rng(seed)
    columns = [
        rng.lognormal(0, 3, 5000),
        rng.poisson(10 ** rng.uniform(0, 4), 5000),
        np.where(rng.random(5000) < 0.4, 0, rng.uniform(0.1, 0.5, 5000)),
        rng.choice([0.25, 0.5, 7.5], 5000),
    ]
    for column in columns:
        mapping = Quantiles.fit(column)
        scores = mapping.forward(column, rng.random(5000))
        np.testing.assert_allclose(mapping.inverse(scores), column, rtol=1e-9)
        np.testing.assert_allclose([scores.mean(), scores.std()], [0, 1], atol=0.05)


def test_named_observables_of_jets_make_a_table(zjets):
    config = validate("zjets", GenerativeConfig).model_copy(update={"features": ("n", "m")})
    chain = TableChain.of(config, zjets[:200])
    table = chain.summarise("part", zjets[:200].part)
    np.testing.assert_array_equal(table[0], zjets[:200].jets("part").counts)
