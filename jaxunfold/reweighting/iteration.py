"""The two steps of OmniFold-HI (eq. 22), for many members of a campaign at once.

Weights are shares here: the data's, less any background, add up to 1, and so do the simulation's
at detector level.
"""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxunfold.config.reweighting import Training
from jaxunfold.config.schema import Schedule
from jaxunfold.reweighting.batches import Table, Words, cheap_key
from jaxunfold.reweighting.classifier import Classifier, Fit
from jaxunfold.training import mesh
from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.steps import Params, tuned

# Where the data outweigh the simulation by more than this, it cannot stand in for them.
SUPPORT_RATIO = 100.0
# Quicker to compile, and these small kernels run no slower.
_QUICK_ON_CPU: Any = {"xla_backend_optimization_level": 1}


@dataclass(frozen=True)
class Recipe:
    """What the compiled steps depend on, besides shapes. Pairs are for steps I and II."""

    classifiers: tuple[Classifier, Classifier]
    trainings: tuple[Training, Training]
    schedules: tuple[Schedule, Schedule]

    def fit(
        self, step: int, rates: Array, params: Params, table: Table, weights: Array, key: Words
    ) -> Fit:
        training, plan = (
            self.trainings[step],
            tuned(self.schedules[step], learning_rate=rates[step]),
        )
        return self.classifiers[step].fit(training, plan, params, table, weights, cheap_key(key))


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
    fixed_fakes: Bool[Array, ""]
    learning_rates: Float[Array, " 2"]


class Step(NamedTuple):
    """A step's network, and the factor on each simulated weight after it."""

    params: Params
    ratios: Float[Array, " events"]


def step_one(
    recipe: Recipe, reco: Level, part: Level, inputs: Inputs, step: Step, key: Words
) -> tuple[Step, Float[Array, ""], Bool[Array, " rows"]]:
    """From ν to ω·ν. Also gives the loss, and the rows where the simulation has no support."""
    pushed = reco.to_rows(inputs.simulation * step.ratios)
    classes = jnp.stack([inputs.measured, pushed])
    fit = recipe.fit(0, inputs.learning_rates, step.params, reco.table, classes, key)
    # Each step's ratio is scaled to the total that an ideal classifier would give. Data that
    # the simulation cannot describe are left out of it, and not spread over the rest.
    unsupported = fit.logits > math.log(SUPPORT_RATIO)
    omega = jnp.exp(fit.logits)
    lacking = jnp.sum((inputs.measured - pushed * omega) * (1 - fit.trust * ~unsupported))
    omega *= (1 - jnp.clip(lacking, 0, 0.99)) / jnp.sum(pushed * omega)
    # A large ratio that the simulation's events do carry is no lack of support.
    unsupported &= lacking > jnp.sum(inputs.measured * unsupported) / 2
    return Step(fit.params, step.ratios * reco.to_events(omega)), fit.loss, unsupported


def step_two(
    recipe: Recipe, reco: Level, part: Level, inputs: Inputs, step: Step, key: Words
) -> tuple[Step, Float[Array, ""], Float[Array, ""]]:
    """From ω·ν to the new ν. Also gives the loss, and the norm in ν = norm · exp(logit)."""
    weights, pulled = inputs.simulation, step.ratios
    matched, fakes = weights * (reco.passed & part.passed), weights * ~part.passed
    classes = jnp.stack([part.to_rows(matched * pulled), part.to_rows(matched)])
    totals = classes.sum(1, keepdims=True)
    fit = recipe.fit(1, inputs.learning_rates, step.params, part.table, classes / totals, key)
    nu = jnp.exp(fit.logits)
    norm = jnp.sum(fit.trust * classes[0]) / jnp.sum(fit.trust * classes[1] * nu)

    shared = jnp.sum(fakes * pulled) / jnp.where(fakes.sum() == 0, 1, fakes.sum())
    of_fakes = jnp.where(inputs.fixed_fakes, 1, jnp.where(inputs.shared_fakes, shared, pulled))
    # What fixed fakes may not take up goes to the other events, so that the total stays.
    norm *= 1 + inputs.fixed_fakes * jnp.sum(fakes * (pulled - 1)) / totals[0, 0]
    ratios = jnp.where(part.passed, norm * part.to_events(nu), of_fakes)
    return Step(fit.params, ratios), fit.loss, norm


def compile_step(step: Callable, recipe: Recipe, *arguments: Any) -> Future[Callable]:
    """Start to compile a step for these shapes; the last three have an axis of members.

    It takes a tuple of the `replicated` levels and a tuple of the rest, `divided` among devices.
    In the background, so that step II is traced and compiled while step I compiles and runs.
    """
    leaves, structure = jax.tree.flatten((arguments[:2], arguments[2:]))
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _compiling(step, recipe, structure, shapes, tuple(mesh.devices()))


@lru_cache(maxsize=32)
def _compiling(
    step: Callable, recipe: Recipe, structure: Any, shapes: tuple, devices: tuple
) -> Future[Callable]:
    def together(levels: tuple[Level, Level], members: tuple) -> Any:
        one = partial(step, recipe, *levels)
        if len(members[-1]) > 1:
            return jax.vmap(one)(*members)
        # A lone member is quicker to trace and to run without vmap.
        return jax.tree.map(lambda x: x[None], one(*jax.tree.map(lambda x: x[0], members)))

    lowered = jax.jit(mesh.mapped(together)).lower(*jax.tree.unflatten(structure, shapes))
    pool = ThreadPoolExecutor(1)
    future = pool.submit(_compile, lowered)
    pool.shutdown(wait=False)
    return future


def _compile(lowered: jax.stages.Lowered) -> Callable:
    return lowered.compile(None if on_accelerator() else _QUICK_ON_CPU)
