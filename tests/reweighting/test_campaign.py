from dataclasses import replace

import numpy as np
import pytest

from jaxunfold import InputError
from jaxunfold.reweighting import arguments, campaign, replicas
from jaxunfold.reweighting.classifier import schedule
from jaxunfold.reweighting.outcomes import Outcome
from jaxunfold.reweighting.replicas import DATA, SIMULATION

ALL = {
    "seeds": 2,
    "data_bootstraps": 2,
    "simulation_bootstraps": 2,
    "closure": False,
    "other_fake_rule": True,
    "squared_weights": True,
}


@pytest.fixture(scope="module")
def whole(toy, pair):
    return toy.unfold(*pair, replicas=ALL)


@pytest.fixture
def trained(monkeypatch):
    """The chunks of members that are trained."""
    chunks, train = [], campaign.Campaign._train

    def recorded(*arguments):
        chunks.append(arguments[-1])
        return train(*arguments)

    monkeypatch.setattr(campaign.Campaign, "_train", recorded)
    return chunks


def test_the_result_is_the_mean_over_seeds(whole, nominal):
    seeds = whole.replicas["seed"]
    np.testing.assert_allclose(seeds.mean(0), whole.weights, rtol=1e-5)
    np.testing.assert_allclose(seeds[0], nominal.weights, rtol=0.02)
    assert np.abs(seeds[1] - seeds[0]).max() > 0.02


def test_chunks_follow_the_memory_allowed_and_leave_the_result_alone(toy, pair, whole, trained):
    apart = toy.unfold(*pair, replicas=ALL, memory_gb=1e-6)
    assert [len(chunk) for chunk in trained] == [1] * 8
    for family, weights in whole.replicas.items():
        np.testing.assert_allclose(apart.replicas[family], weights, rtol=0.02)


def test_bootstraps_hold_no_seed_noise(toy, pair, whole, monkeypatch):
    monkeypatch.setattr(replicas, "poisson_counts", lambda *draw: np.ones(draw[-1], int))
    undrawn = toy.unfold(*pair, replicas=ALL)
    for family in (DATA, SIMULATION):
        np.testing.assert_allclose(undrawn.replicas[family], [whole.weights] * 2, rtol=1e-3)


def test_a_simulation_bootstrap_carries_its_draw_into_the_histogram(whole):
    assert (whole.replicas[SIMULATION] == 0).mean() == pytest.approx(np.exp(-1), abs=0.01)
    assert (whole.replicas[DATA] > 0).all()


def test_the_other_fake_rule_is_what_that_setting_gives(toy, pair, whole):
    shared = toy.unfold(*pair, fakes="shared")
    about = whole.metadata["fake_rules"]
    assert about["yield_ratio"] == pytest.approx(shared.total() / whole.total(), abs=0.01)
    assert about["deltas"]["x"] > 0.1
    assert set(whole.replicas) == {"seed", DATA, SIMULATION, "squared_weights"}


def test_squared_weights_give_the_root_of_the_count(toy, pair, whole):
    histogram = whole.histogram("x", [-1, 0, 1, 2])
    np.testing.assert_allclose(histogram.variances["squared_weights"], histogram.values, rtol=0.03)
    tripled = toy.unfold(pair[0], replace(pair[1], weights=3 * pair[1].weights), replicas=ALL)
    variances = tripled.histogram("x", [-1, 0, 1, 2]).variances
    np.testing.assert_allclose(variances["squared_weights"], 9 * histogram.values, rtol=0.03)


def test_a_killed_campaign_resumes_exactly(toy, pair, whole, tmp_path, monkeypatch, trained):
    save = Outcome.save

    def save_or_die(outcome, path):
        if path.name.startswith(SIMULATION):
            raise KeyboardInterrupt
        save(outcome, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Outcome, "save", save_or_die)
        toy.unfold(*pair, replicas=ALL, workdir=tmp_path)
    trained.clear()
    resumed = toy.unfold(*pair, replicas=ALL, workdir=tmp_path)
    assert [{member.family for member in chunk} for chunk in trained] == [{DATA, SIMULATION}]
    for name, values in {**whole.columns(), **whole.extras}.items():
        np.testing.assert_array_equal({**resumed.columns(), **resumed.extras}[name], values)
    with pytest.raises(InputError, match="measured holds other events"):
        toy.unfold(pair[0], pair[0], replicas=ALL, workdir=tmp_path)


def test_bootstrap_intervals_cover(toy):
    from scipy.stats import norm

    edges, size, experiments = np.linspace(-2, 2, 7), 2000, 30
    expected = 0.75 * size * np.diff(norm.cdf(edges))
    drawn = {"data_bootstraps": 8, "simulation_bootstraps": 7, "closure": False}
    pulls = []
    for number in range(experiments):
        # Poisson numbers of each kind of event, as the bootstrap assumes.
        simulation, measured = (toy.gaussian([number, k], size=4 * size) for k in range(2))
        rng = np.random.default_rng(number)
        samples = (
            each[rng.choice(len(each), rng.poisson(size), False)] for each in (simulation, measured)
        )
        result = toy.unfold(*samples, iterations=2, seed=number, replicas=drawn)
        histogram = result.histogram("x", edges)
        pulls.append((histogram.values - expected) / histogram.errors)
    assert np.mean(np.abs(pulls) < 1) == pytest.approx(0.68, abs=0.09)


def test_a_small_sample_gets_fewer_steps_and_the_paper_its_epochs():
    guarded, paper = arguments.settings().step1, arguments.settings("heavy_ion:paper").step1
    assert schedule(guarded, 10**7, 1e6).steps == guarded.steps
    passes = schedule(guarded, 10**7, 10_000).steps * guarded.batch_size / 2 / 10_000
    assert passes == pytest.approx(guarded.max_passes, rel=0.2)
    assert schedule(paper, 10 * 8192, 100).steps == 200
