"""The stages with L-GATr: their sizes, symmetry and Jacobian."""

import jax
import numpy as np
import pytest

import jaxunfold
from jaxunfold import Jets
from jaxunfold.batches import sweep
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.generative.equivariant import stage_types
from jaxunfold.generative.features import Observed
from jaxunfold.generative.scaling import Scalers
from jaxunfold.physics.coordinates import cartesian
from jaxunfold.physics.kinematics import wrap

KEY = jax.random.key(0)


def stages(config):
    config = validate(config, GenerativeConfig)
    scalers = Scalers(constants={"pt offset": 0.0, "radius": 0.4})
    return {kind.name: kind(config, scalers) for kind in stage_types(config.network)}


def levels(events, turn=0.0):
    jets = (events.jets(level) for level in ("reco", "part"))
    return [Observed(Jets(j.counts, j.pt, j.eta, wrap(j.phi + turn))) for j in jets]


def shapes_of(stage, events):
    examples = stage.examples(*levels(events))
    stage.plan(examples)
    return jax.eval_shape(stage.initial_params, stage.pool(examples, events.weights), KEY)


def batch_of(stage, events, turn=0.0):
    examples = stage.examples(*levels(events, turn))
    return next(sweep(examples, [tuple(examples.lengths.sum(0))], 1))


@pytest.mark.parametrize(("name", "count"), [("zjets", 9.9e5), ("top", 2.0e6)])
def test_the_paper_constituent_networks_have_the_tables_parameter_counts(zjets, name, count):
    shapes = shapes_of(stages(f"{name}:paper,lgatr")["constituents"], zjets[:4])
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == pytest.approx(count, rel=0.05)


@pytest.mark.parametrize("size", ["quick", "paper"])
@pytest.mark.parametrize("name", ["jet", "constituents"])
def test_a_flows_points_are_the_true_four_momenta(zjets, size, name):
    stage, events = stages(f"zjets:{size},lgatr")[name], zjets[:1]
    stage.examples(*levels(zjets[:500]))  # Fixes the scales.
    (target, _), (_, part) = batch_of(stage, events), levels(events)
    expected = cartesian(*part.momenta)
    if name == "constituents":
        expected = np.vstack([expected, cartesian(part.jets.pt, part.jets.eta, part.jets.phi)])
    found = cartesian(*stage.momenta(target.values, target))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", ["quick", "paper"])
@pytest.mark.parametrize("name", ["jet", "constituents"])
def test_the_angles_velocity_moves_a_particle_along_the_four_velocity(zjets, size, name):
    config = jaxunfold.get_config(f"zjets:{size},lgatr")
    config.constituents.gaussian = False  # Its Jacobian is left to the network.
    stage = stages(config)[name]
    stage.examples(*levels(zjets[:500]))
    target, _ = batch_of(stage, zjets[:6])
    x, moving = target.values.astype(float), target.rank >= (name == "constituents")
    wanted = np.random.default_rng(0).normal(size=x.shape) * np.isin(range(x.shape[1]), (1, 2))
    with jax.enable_x64():
        # The four-velocity of a known motion, by finite differences, must map back to it.
        ends = [cartesian(*stage.momenta(x + step * wanted, target)) for step in (1e-6, -1e-6)]
        pt, width = stage.momenta(x, target).pt, stage.scalers.unit(stage.scaler)[1:3].mean()
        four_velocity = np.subtract(*ends) / (
            2e-6 * pt[:, None] * width * (stage.settings.core or 1)
        )
        found = jax.jit(stage.velocity)(np.hstack([four_velocity, 0 * x]), x, target)
    np.testing.assert_allclose(np.asarray(found)[moving], wanted[moving], atol=1e-4)


def test_the_papers_constituent_flow_does_not_see_a_turn_about_the_beam(zjets):
    config = jaxunfold.get_config("zjets:paper,lgatr")
    config.constituents.network.update(
        width=8, channels=2, heads=1, encoder_blocks=0, decoder_blocks=1
    )
    stage, rng = stages(config)["constituents"], np.random.default_rng(0)
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape), shapes_of(stage, zjets[:500]))
    loss = jax.jit(stage.token_loss)
    first, turned = (loss(params, batch_of(stage, zjets[:3], turn), KEY) for turn in (0, 2))
    assert first.std() > 0.1
    np.testing.assert_allclose(turned, first, rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(("network", "dtype"), [("transformer", "bfloat16"), ("lgatr", "float32")])
def test_only_the_transformer_takes_bfloat16_on_an_accelerator(monkeypatch, network, dtype):
    monkeypatch.setattr("jaxunfold.training.devices.on_accelerator", lambda: True)
    config = validate(f"top:{network}", GenerativeConfig)
    assert {np.dtype(kind(config, Scalers()).dtype).name for kind in stage_types(network)} == {
        dtype
    }
