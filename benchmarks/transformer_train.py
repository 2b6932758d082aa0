"""Training steps of the paper-size constituent Transformer against PyTorch."""

import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import torch_transformer as baseline
from contest import SAMPLES, Contest
from stages import jets_a_step
from timing import Outcome, load, median_seconds

from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.loop import dispatcher
from jaxunfold.training.steps import initial_state


def compare(name: str, contest: Contest) -> dict:
    # Each dispatch of ours first faults its memory in, a cost that training spreads over 50 steps.
    steps, their_steps = (50, 50) if on_accelerator() else (10, 2)

    mode, theirs = contest.fastest(contest.events[: contest.batch_size], baseline.training_steps)
    schedule, pool = contest.stage.schedule, contest.pool
    dispatch = dispatcher(contest.stage.loss, schedule)
    state = jax.jit(partial(initial_state, schedule=schedule))(contest.params)

    def ours() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(dispatch(state, pool, jax.random.key(0), steps))

    start = time.perf_counter()
    jax.block_until_ready(dispatch(jax.tree.map(jnp.copy, state), pool, jax.random.key(0), 1))
    first_step = time.perf_counter() - start
    seconds = median_seconds({"ours": ours, "theirs": theirs(their_steps)}, 3)
    our_rate = steps * jets_a_step(contest.stage, pool) / seconds["ours"]
    their_rate = their_steps * contest.batch_size / seconds["theirs"]
    return {
        "sample": name,
        "batch": contest.batch_size,
        "jaxunfold jets/s": our_rate,
        "PyTorch jets/s": their_rate,
        "PyTorch mode": mode,
        "first step, s": first_step,
        "ratio": our_rate / their_rate,
    }


def run(data: Path | None) -> Outcome:
    rows = []
    for name in SAMPLES:
        contest = Contest(name, load(data, name))
        rows.append(compare(name, contest) | {"output difference": contest.disagreement()})
    return Outcome(rows, min(row["ratio"] for row in rows))
