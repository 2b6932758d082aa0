"""Each stage against a posterior that is known in closed form, and the paper's sizes."""

import jax
import numpy as np
import pytest

from jaxunfold import Jets, get_config
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.generative.chain import Chain
from jaxunfold.generative.features import Observed
from jaxunfold.generative.scaling import Scalers
from jaxunfold.physics.kinematics import wrap

EVENTS, DRAWS = 20_000, 4000
KEY = jax.random.key(1)
IDENTITY = np.stack([np.zeros(DRAWS), np.arange(DRAWS)], 1).astype(np.uint32)


def chain_of(config):
    return Chain(
        validate(config, GenerativeConfig), Scalers(constants={"pt offset": 0.0, "radius": 0.4})
    )


def trained(name, reco, part, steps, paper_coordinates=False, weights=None):
    config = get_config("zjets")
    config[name].schedule.update(steps=steps, batch_size=128, validations=1, learning_rate=1e-2)
    config[name].network.width = 48 if name == "jet" and not paper_coordinates else 24
    if name != "multiplicity":
        config[name].network.update(encoder_blocks=0, decoder_blocks=2)
    config.constituents.sum_to_jet = False
    if name == "constituents":
        config.jet.substructure = ()
    if paper_coordinates:
        config.enriched_inputs = False
        config.jet.core = config.constituents.core = None
        config.jet.update(gaussian=False, leading=0, substructure=())
    stage = getattr(chain_of(config), name)
    examples = stage.examples(reco, part)
    stage.plan(examples)
    pool = stage.pool(examples, np.ones(EVENTS) if weights is None else weights)
    return stage, stage.train(pool, pool, jax.random.key(0), None)[0]


def pairs(log_pt=5.5, phi=0.0, tilt=0.0, eta=0.0, gap=0.2, size=DRAWS):
    """Jets of two constituents, `gap` apart along the direction `tilt`."""
    log_pt, phi, tilt, eta, gap = (
        np.broadcast_to(v, size)[:, None] for v in (log_pt, phi, tilt, eta, gap)
    )
    share, arm = np.array([0.7, 0.3]), gap * np.array([0.3, -0.7])
    columns = np.exp(log_pt) * share, eta + arm * np.cos(tilt), wrap(phi + arm * np.sin(tilt))
    return Observed(Jets(np.full(size, 2), *(column.ravel() for column in columns)))


def of_multiplicity(counts):
    values = np.random.default_rng(0).uniform(0.1, 1, (3, counts.sum()))
    return Observed(Jets(counts, *values))


def assert_posterior(draws, mean, width):
    assert np.mean(draws) == pytest.approx(mean, abs=0.15 * width)
    assert np.std(draws) == pytest.approx(width, rel=0.1)


def test_multiplicity_recovers_the_lost_particles():
    # The number lost is Poisson. Event weights turn its mean of 4 into 3, or 5 in a full jet.
    rng = np.random.default_rng(0)
    seen, lost = rng.integers(1, 9, EVENTS), rng.poisson(4, EVENTS)
    mean = np.where(seen > 4, 5.0, 3.0)
    weights = (mean / 4) ** lost * np.exp(4 - mean)
    jets = of_multiplicity(seen), of_multiplicity(seen + lost)
    stage, params = trained("multiplicity", *jets, 600, weights=weights)
    for count, expected in ((2, 3), (7, 5)):
        draws = stage.sample(params, of_multiplicity(np.full(DRAWS, count)), IDENTITY, KEY)
        assert_posterior(draws - count, expected, expected**0.5)


@pytest.mark.parametrize("paper_coordinates", [False, True])
def test_jet_recovers_a_gaussian_posterior_and_crosses_the_seam(paper_coordinates):
    # A prior of width 0.4 and a resolution of 0.3 give a posterior of width 0.24, shrunk by 0.64.
    rng = np.random.default_rng(0)
    log_pt, phi = rng.normal(5.5, 0.4, EVENTS), rng.uniform(-np.pi, np.pi, EVENTS)
    noise = rng.normal(0, 0.3, (2, EVENTS))
    reco, part = (
        pairs(log_pt + noise[0], phi + noise[1], size=EVENTS),
        pairs(log_pt, phi, size=EVENTS),
    )
    stage, params = trained("jet", reco, part, 1500, paper_coordinates)
    for measured, angle in ((5.0, 3.1), (6.0, -1.0)):
        jet = stage.sample(params, pairs(measured, angle), np.full(DRAWS, 2), IDENTITY, KEY)[1]
        assert_posterior(np.log(jet.pt), 5.5 + 0.64 * (measured - 5.5), 0.24)
        assert_posterior(wrap(jet.phi - angle), 0, 0.3)


def test_jet_draws_its_axis_and_substructure_from_the_measured_constituents():
    # The true axis lies on the leading constituent, and the true gap is the measured one.
    rng = np.random.default_rng(0)
    log_pt, tilt, gap = rng.uniform((5, -np.pi, 0.1), (6, np.pi, 0.3), (EVENTS, 3)).T
    reco = pairs(log_pt, tilt=tilt, gap=gap, size=EVENTS)
    eta, phi = reco.jets.eta[::2], reco.jets.phi[::2]
    stage, params = trained("jet", reco, pairs(log_pt, phi, tilt, eta, gap, EVENTS), 1000)
    for tilt, gap, score in ((1, 0.15, -0.67), (-2, 0.25, 0.67)):
        given = pairs(tilt=tilt, gap=gap)
        _, jet, substructure = stage.sample(params, given, given.counts, IDENTITY, KEY)
        assert np.median(jet.eta) == pytest.approx(given.jets.eta[0], abs=0.008)
        assert np.median(jet.phi) == pytest.approx(given.jets.phi[0], abs=0.008)
        angle = substructure[:, stage.settings.substructure.index("theta_dyg")]
        assert np.median(angle) == pytest.approx(score, abs=0.1)


@pytest.mark.parametrize("paper_coordinates", [False, True])
def test_constituents_recover_a_gaussian_posterior(paper_coordinates):
    # The tilt is in no jet-level quantity: only the measured constituents can tell it.
    rng = np.random.default_rng(0)
    tilt, phi = rng.normal(0, 0.4, EVENTS), rng.uniform(-np.pi, np.pi, EVENTS)
    # The jets vary, or the tilt's tiny trace in their momenta would give it away.
    log_pt, eta, gap = rng.uniform((5, -1, 0.15), (6, 1, 0.25), (EVENTS, 3)).T
    reco = pairs(log_pt, phi, tilt + rng.normal(0, 0.3, EVENTS), eta, gap, EVENTS)
    part = pairs(log_pt, phi, tilt, eta, gap, EVENTS)
    stage, params = trained("constituents", reco, part, 1000, paper_coordinates)
    for measured in (-0.5, 0.4):
        given = pairs(phi=3.13, tilt=measured)
        jets = stage.sample(params, given, stage.outline(given), IDENTITY, KEY)
        drawn = np.arctan2(wrap(jets.phi[::2] - jets.phi[1::2]), jets.eta[::2] - jets.eta[1::2])
        assert_posterior(drawn, 0.64 * measured, 0.24)


@pytest.mark.parametrize(
    ("name", "expected"), [("zjets", (6.8e4, 7.4e5, 3.1e6)), ("top", (6.8e4, 7.4e5, 6.1e6))]
)
def test_paper_networks_have_the_tables_parameter_counts(name, expected):
    for stage, count in zip(chain_of(f"{name}:paper").stages, expected, strict=True):
        examples = stage.examples(pairs(size=4), pairs(size=4))
        stage.plan(examples)
        shapes = jax.eval_shape(stage.initial_params, stage.pool(examples, np.ones(4)), KEY)
        assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == pytest.approx(count, rel=0.05)
