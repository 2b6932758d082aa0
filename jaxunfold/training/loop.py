"""The training loop: progress, validation, logs and checkpoints around the optimizer steps."""

import math
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from clu import metrics
from jaxtyping import Array, PRNGKeyArray

from jaxunfold.config.schema import Schedule
from jaxunfold.errors import DivergenceError
from jaxunfold.training import checkpoints, hosts, mesh, termination
from jaxunfold.training.feed import Supply
from jaxunfold.training.logs import Log, Record
from jaxunfold.training.progress import progress_bar
from jaxunfold.training.steps import Loss, Params, TrainState, advance, initial_state

_CHECKPOINT_SECONDS = 60
# A validation draws one batch for this many training steps, which costs about 4% of the run.
_STEPS_PER_VALIDATION_BATCH = 8
_MOST_VALIDATION_BATCHES = 500


class Progress(NamedTuple):
    """All that a resumed run needs."""

    state: TrainState
    best: Params  # The averaged weights with the lowest validation loss so far.
    best_loss: Any
    setbacks: Any  # Validations since then.


def dispatcher(loss: Loss, schedule: Schedule) -> Any:
    """`advance`, compiled once for any number of steps, reusing the state's memory."""

    @partial(jax.jit, donate_argnums=0)
    def dispatch(state: TrainState, data: Any, key: Array, steps: int) -> tuple[TrainState, Array]:
        state, mean = advance(loss, schedule, state, data, key, steps)
        # The last update can break the weights before any loss has shown it.
        return state, jnp.where(jnp.isfinite(optax.tree.norm(state.params)), mean, jnp.nan)

    return dispatch


def mean_loss(loss: Loss, batches: int, params: Params, data: Any, key: Array) -> Array:
    losses = jax.lax.map(lambda k: loss(params, data, k), jax.random.split(key, batches))
    return metrics.Average.from_model_output(losses).compute()


def cadence(schedule: Schedule) -> tuple[int, int, int]:
    """The steps of a dispatch, the steps between validations, and the batches of each."""
    stride = min(schedule.steps_per_dispatch, schedule.steps)
    validate_every = stride * max(round(schedule.steps / schedule.validations / stride), 1)
    batches = min(math.ceil(validate_every / _STEPS_PER_VALIDATION_BATCH), _MOST_VALIDATION_BATCHES)
    return stride, validate_every, batches


def train(
    name: str,
    loss: Loss,
    params: Params,
    training: Any,
    validation: Any,
    schedule: Schedule,
    key: PRNGKeyArray,
    workdir: Path | None = None,
) -> tuple[Params, list[Record]]:
    """Return the averaged weights that validated best, and the log. Resumes from `workdir`.

    `training` is whatever `loss` draws its batches from, or a `Feed` of such chunks.
    """
    stride, validate_every, batches = cadence(schedule)
    loss = mesh.shared(loss)
    dispatch, validate = dispatcher(loss, schedule), jax.jit(partial(mean_loss, loss, batches))
    # Validation always draws the same batches and noise, so that its losses compare closely.
    training_key, validation_key = jax.random.split(key)

    directory = None if workdir is None else workdir / "checkpoints" / name
    state = jax.jit(partial(initial_state, schedule=schedule))(params)
    progress = Progress(state, params, np.float32(np.inf), np.int32(0))
    if directory is not None:
        progress = checkpoints.restore(directory, progress) or progress
    state, best, best_loss, setbacks = progress
    # Placed alike whether fresh, restored or returned by a step, so that nothing compiles twice.
    state, validation = mesh.replicated(state), mesh.per_host(validation)
    step = saved_step = int(state.step)
    saved_at = time.monotonic()

    def finished() -> bool:
        return step >= schedule.steps or setbacks >= (schedule.patience or math.inf)

    logs = None if workdir is None else workdir / "logs"
    log = Log(logs, name, params, step, writing=hosts.is_first())
    supply = Supply(training, step, schedule.steps, mesh.per_host)
    bar = progress_bar(name, "step", schedule.steps, step)
    with termination.Postponed() as sigterm, closing(log), closing(supply), bar:
        while not finished():
            steps, started = min(stride, schedule.steps - step), time.monotonic()
            mean = 0.0
            for data, count in supply.take(steps):
                state, part = dispatch(state, data, training_key, count)
                mean += float(part) * (count / steps)
                del data  # Or three chunks would be in memory while the next is fetched.
            step += steps
            record = {"step": step, "loss": mean}
            record["steps_per_second"] = steps / (time.monotonic() - started)
            validating = step % validate_every == 0 or step == schedule.steps
            if validating:
                value = np.float32(validate(state.average, validation, validation_key))
                record["validation_loss"] = float(value)
                setbacks = np.int32(0 if value < best_loss else setbacks + 1)
                if not setbacks:
                    best, best_loss = jax.tree.map(np.array, state.average), value
            if not all(map(math.isfinite, record.values())):
                kept = directory is not None and saved_step > 0
                raise DivergenceError(
                    f"the {name} loss is not finite between steps {step - steps} and {step}. "
                    + (f"The checkpoint of step {saved_step} is kept in {directory}. " * kept)
                    + "Lower the learning rate and train in a new workdir."
                )
            log.write(record)
            due = validating or time.monotonic() - saved_at > _CHECKPOINT_SECONDS
            stopping = sigterm.requested()
            if directory is not None and hosts.anywhere(due or stopping):
                checkpoints.save(directory, step, Progress(state, best, best_loss, setbacks))
                saved_step, saved_at = step, time.monotonic()
            if stopping:
                sigterm.proceed()
            bar.set_postfix(loss=record["loss"], best_validation=float(best_loss), refresh=False)
            bar.update(steps)
    return best, log.records
