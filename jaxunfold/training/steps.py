"""Optimizer steps as one pure function: every model trains through it, under jit or vmap."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxunfold.config.schema import Schedule
from jaxunfold.training.stacking import stacked

Params = Any
# A loss draws its own batch from the data with the key, so batches never leave the device.
Loss = Callable[[Params, Any, PRNGKeyArray], Float[Array, ""]]


class TrainState(NamedTuple):
    step: Int[Array, ""]
    params: Params
    average: Params
    optimizer: optax.OptState


# The settings that only scale arithmetic, so one compiled program serves all their values.
TUNABLE = ("learning_rate", "weight_decay")


def tuned(schedule: Schedule, **values: Float[Array, ""]) -> Schedule:
    """`schedule` with traced values for some of `TUNABLE`, which may then differ under vmap."""
    return schedule.model_copy(update=values)


def learning_rate(schedule: Schedule) -> optax.Schedule:
    peak, warmup = schedule.learning_rate, int(schedule.warmup * schedule.steps)
    decay = {
        "cosine": optax.cosine_decay_schedule(peak, schedule.steps - warmup),
        "linear": optax.linear_schedule(peak, 0, schedule.steps - warmup),
        "constant": optax.constant_schedule(peak),
    }[schedule.decay]
    if not warmup:
        return decay
    return optax.join_schedules([optax.linear_schedule(0, peak, warmup), decay], [warmup])


def _matrices(stacks: Params) -> Any:
    axes = optax.contrib.MuonDimensionNumbers(1, 2)
    return jax.tree.map(lambda stack: axes if stack.ndim == 3 else None, stacks)


def optimizer(schedule: Schedule) -> optax.GradientTransformation:
    rate, decay = learning_rate(schedule), schedule.weight_decay
    if schedule.optimizer == "muon":
        rule = optax.contrib.muon(
            rate, weight_decay=decay, consistent_rms=0.2, muon_weight_dimension_numbers=_matrices
        )
    else:
        rule = {"adam": optax.adamw, "lion": optax.lion}[schedule.optimizer](
            rate, weight_decay=decay
        )
    if schedule.clip_norm is not None:
        rule = optax.chain(optax.clip_by_global_norm(schedule.clip_norm), rule)
    return stacked(rule)


def initial_state(params: Params, schedule: Schedule) -> TrainState:
    # Copies, since a donated state may not hold one buffer twice.
    average = jax.tree.map(jnp.copy, params)
    return TrainState(jnp.zeros((), jnp.int32), params, average, optimizer(schedule).init(params))


def _gradient(
    loss: Loss, params: Params, data: Any, key: PRNGKeyArray, pieces: int
) -> tuple[Array, Params]:
    """The mean loss and gradient of `pieces` draws, with one at a time in memory."""
    if pieces == 1:
        return jax.value_and_grad(loss)(params, data, key)

    def add(total: Any, key: PRNGKeyArray) -> tuple[Any, None]:
        return optax.tree.add_scale(total, 1 / pieces, _gradient(loss, params, data, key, 1)), None

    zero = jnp.zeros(()), optax.tree.zeros_like(params)
    return jax.lax.scan(add, zero, jax.random.split(key, pieces))[0]


def advance(
    loss: Loss,
    schedule: Schedule,
    state: TrainState,
    data: Any,
    key: PRNGKeyArray,
    steps: int | Int[Array, ""],
) -> tuple[TrainState, Float[Array, ""]]:
    """Take `steps` steps; return the new state and their mean loss.

    Step n uses fold_in(key, n), so the result does not depend on how a run is cut into calls.
    """
    rule = optimizer(schedule)
    memory = max(schedule.averaging * schedule.steps, 1)

    def step(_: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
        state, total = carry
        step_key = jax.random.fold_in(key, state.step)
        value, gradient = _gradient(loss, state.params, data, step_key, schedule.pieces)
        updates, moments = rule.update(gradient, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        # Early on the average forgets faster, so that the initial weights leave no trace.
        share = jnp.maximum(1 / memory, 9 / (state.step + 9))
        average = optax.incremental_update(params, state.average, share) if memory > 1 else params
        return TrainState(state.step + 1, params, average, moments), total + value

    state, total = jax.lax.fori_loop(0, steps, step, (state, jnp.zeros(())))
    return state, total / steps
