"""Train one network for several trials at once, under vmap, each as `loop.train` would."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxunfold.config.schema import Schedule
from jaxunfold.training import checkpoints, loop, mesh
from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.feed import Supply
from jaxunfold.training.loop import Progress
from jaxunfold.training.progress import progress_bar
from jaxunfold.training.steps import (
    TUNABLE,
    Loss,
    Params,
    TrainState,
    advance,
    initial_state,
    tuned,
)

_CHECKPOINT_SECONDS = 60


def _where(trials: np.ndarray, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: np.where(trials, np.asarray(a).T, np.asarray(b).T).T, new, old)


def over_trials(function: Callable, count: int) -> Callable:
    """`function(own, *shared)`, compiled and mapped over the first axis of `own`.

    One program of small kernels keeps little more than one CPU core busy. So there each core runs
    it on an equal part of the trials. The results are NumPy arrays.
    """
    mapped = jax.jit(lambda own, *shared: jax.vmap(lambda each: function(each, *shared))(own))
    cores = 1 if on_accelerator() or mesh.size() > 1 else joblib.cpu_count()
    size = next(n for n in range(math.ceil(count / cores), count + 1) if count % n == 0)

    def in_parts(own: Any, *shared: Any) -> Any:
        def part(start: int) -> Any:
            return jax.device_get(mapped(jax.tree.map(lambda x: x[start:][:size], own), *shared))

        with ThreadPoolExecutor(count // size) as pool:
            parts = pool.map(part, range(0, count, size))
            return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    return in_parts


def train_together(
    name: str,
    loss: Loss,
    params: Params,
    training: Any,
    validation: Any,
    schedules: Sequence[Schedule],
    keys: PRNGKeyArray,
    directory: Path | None = None,
) -> Progress:
    """`params`, `keys` and the result have a first axis of trials. Resumes from `directory`.

    The schedules differ in `TUNABLE` alone. The `best_loss` of a trial that diverged is NaN.
    """
    schedule, loss = schedules[0], mesh.shared(loss)
    stride, validate_every, batches = loop.cadence(schedule)
    values = {key: np.array([getattr(s, key) for s in schedules], np.float32) for key in TUNABLE}
    training_keys, validation_keys = jax.vmap(jax.random.split, out_axes=1)(keys)

    def steps_of(own: tuple[TrainState, Any, Array], data: Any, steps: Array) -> tuple:
        state, values, key = own
        state, mean = advance(loss, tuned(schedule, **values), state, data, key, steps)
        return state, jnp.isfinite(mean + optax.tree.norm(state.params))

    def loss_of(own: tuple[Params, Array], data: Any) -> Array:
        return loop.mean_loss(loss, batches, own[0], data, own[1])

    count = len(schedules)
    dispatch, validate = over_trials(steps_of, count), over_trials(loss_of, count)
    state = jax.jit(jax.vmap(partial(initial_state, schedule=schedule)))(params)
    progress = Progress(state, params, np.full(count, np.inf, "f4"), np.zeros(count, "i4"))
    if directory is not None:
        progress = checkpoints.restore(directory, progress) or progress
    state, best, best_loss, setbacks = jax.device_get(progress)
    validation = mesh.per_host(validation)
    step, saved_at = int(state.step[0]), time.monotonic()

    def running() -> np.ndarray:
        """The others are carried along, and what they go on to find is ignored."""
        return ~np.isnan(best_loss) & (setbacks < (schedule.patience or math.inf))

    supply = Supply(training, step, schedule.steps, mesh.per_host)
    with closing(supply), progress_bar(f"{name} × {count}", "step", schedule.steps, step) as bar:
        while step < schedule.steps and running().any():
            steps = min(stride, schedule.steps - step)
            for data, taken in supply.take(steps):
                state, finite = dispatch((state, values, training_keys), data, taken)
                best_loss = np.where(running() & ~np.asarray(finite), np.nan, best_loss)
            step += steps
            if step % validate_every == 0 or step == schedule.steps:
                value = np.asarray(validate((state.average, validation_keys), validation))
                best_loss = np.where(running() & ~np.isfinite(value), np.nan, best_loss)
                better = running() & (value < best_loss)
                setbacks = np.where(better, 0, setbacks + running())
                best, best_loss = _where(better, (state.average, value), (best, best_loss))
            if directory is not None and time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
                checkpoints.save(directory, step, Progress(state, best, best_loss, setbacks))
                saved_at = time.monotonic()
            bar.update(steps)
    return Progress(state, best, best_loss, setbacks)
