"""One iteration of OmniFold-HI (eq. 22), for many members of a campaign at once.

Weights are shares here: the data's add up to 1, and so do the simulation's at detector level.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxunfold.config.reweighting import Training
from jaxunfold.config.schema import Schedule
from jaxunfold.reweighting.classifier import Classifier, Table
from jaxunfold.training.steps import Params

# Where the data outweigh the simulation by more than this, it cannot stand in for them.
SUPPORT_RATIO = 100.0


@dataclass(frozen=True)
class Recipe:
    """What the compiled program depends on, besides shapes. Pairs are for steps I and II."""

    classifier: Classifier
    trainings: tuple[Training, Training]
    schedules: tuple[Schedule, Schedule]


class Level(NamedTuple):
    """A step's table and its link to the simulated events. Indices past the end mean none."""

    table: Table
    event_of_row: Int[Array, " rows"]
    row_of_event: Int[Array, " events"]

    @property
    def passed(self) -> Bool[Array, " events"]:
        return self.row_of_event < len(self.event_of_row)

    def to_rows(self, values: Float[Array, " events"]) -> Float[Array, " rows"]:
        return values.at[self.event_of_row].get(mode="fill", fill_value=0)

    def to_events(self, values: Float[Array, " rows"]) -> Float[Array, " events"]:
        return values.at[self.row_of_event].get(mode="fill", fill_value=0)


class Inputs(NamedTuple):
    """What tells one member from another."""

    simulation: Float[Array, " events"]
    measured: Float[Array, " rows"]  # Over the rows of step I's table.
    shared_fakes: Bool[Array, ""]
    key: UInt32[Array, "2"]


class State(NamedTuple):
    ratios: Float[Array, " events"]  # ν of eq. 22.
    reco: Params
    part: Params


class Record(NamedTuple):
    losses: Float[Array, "2"]
    norm: Float[Array, ""]  # ν = norm · exp(step II's logit).
    unsupported: Bool[Array, " rows"]


def _iterate(
    recipe: Recipe, reco: Level, part: Level, number: Array, inputs: Inputs, state: State
) -> tuple[State, Record]:
    fits = [
        partial(recipe.classifier.fit, *pair)
        for pair in zip(recipe.trainings, recipe.schedules, strict=True)
    ]
    keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(inputs.key), number))
    weights = inputs.simulation
    matched, fakes = weights * (reco.passed & part.passed), weights * ~part.passed

    pushed = reco.to_rows(weights * state.ratios)
    first = fits[0](state.reco, reco.table, jnp.stack([inputs.measured, pushed]), keys[0])
    # Both ratios are scaled to the total that an ideal classifier would give, so that the
    # yield cannot drift. Data that the simulation cannot describe are not spread over the rest.
    unsupported = first.logits > jnp.log(SUPPORT_RATIO)
    omega = jnp.exp(first.logits)
    lacking = jnp.sum((inputs.measured - pushed * omega) * unsupported)
    omega *= (1 - jnp.clip(lacking, 0, 0.99)) / jnp.sum(pushed * omega)
    pulled = state.ratios * reco.to_events(omega)

    classes = jnp.stack([part.to_rows(matched * pulled), part.to_rows(matched)])
    totals = classes.sum(1, keepdims=True)
    second = fits[1](state.part, part.table, classes / totals, keys[1])
    nu = jnp.exp(second.logits)
    norm = totals[0, 0] / jnp.sum(classes[1] * nu)

    shared = jnp.sum(fakes * pulled) / jnp.where(fakes.sum() == 0, 1, fakes.sum())
    of_fakes = jnp.where(inputs.shared_fakes, shared, pulled)
    ratios = jnp.where(part.passed, norm * part.to_events(nu), of_fakes)
    record = Record(jnp.stack([first.loss, second.loss]), norm, unsupported)
    return State(ratios, first.params, second.params), record


@partial(jax.jit, static_argnums=0)
def iterate(
    recipe: Recipe, reco: Level, part: Level, number: Int[Array, ""], inputs: Inputs, state: State
) -> tuple[State, Record]:
    """Steps I and II. The arrays of `inputs` and `state` have a leading axis of members."""
    return jax.vmap(partial(_iterate, recipe, reco, part, number))(inputs, state)
