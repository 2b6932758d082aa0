"""Training steps of the paper-size constituent Transformer against PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch_transformer as baseline
from contest import SAMPLES, Contest
from timing import Outcome, load, median_seconds

from jaxunfold.data.events import Events
from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.loop import dispatcher
from jaxunfold.training.steps import initial_state


def compare(name: str, events: Events) -> dict:
    contest = Contest(name, events)
    # Each dispatch of ours first faults its memory in, a cost that training spreads over 50 steps.
    steps, their_steps = (50, 50) if on_accelerator() else (10, 3)

    def runner(network: baseline.Transformer, buckets: list, steps: int = 1) -> Callable:
        training = baseline.Training(network)
        return lambda: ([training.step(buckets) for _ in range(steps)], baseline.wait())

    mode, theirs = contest.fastest(events[: contest.batch_size], runner)
    schedule, pool = contest.stage.schedule, contest.pool
    dispatch = dispatcher(contest.stage.loss, schedule)
    state = jax.jit(partial(initial_state, schedule=schedule))(contest.params)

    def ours() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(dispatch(state, pool, jax.random.key(0), steps))

    seconds = median_seconds({"ours": ours, "theirs": theirs(their_steps)}, 3)
    jets_per_row = [((s[0].rank == 0) & (s[0].jet >= 0)).sum(1).mean() for s in pool.shelves]
    our_rate = steps * schedule.pieces * float(np.dot(pool.rows, jets_per_row)) / seconds["ours"]
    their_rate = their_steps * contest.batch_size / seconds["theirs"]
    return {
        "sample": name,
        "batch": contest.batch_size,
        "jaxunfold jets/s": our_rate,
        "PyTorch jets/s": their_rate,
        "PyTorch mode": mode,
        "output difference": contest.disagreement(),
        "ratio": our_rate / their_rate,
    }


def run(data: Path | None) -> Outcome:
    rows = [compare(name, load(data, name)) for name in SAMPLES]
    return Outcome(rows, min(row["ratio"] for row in rows))
