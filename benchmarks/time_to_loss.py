"""How soon the default constituent network is as good as the paper's Transformer."""

import time
from functools import partial
from pathlib import Path

import jax
import torch_transformer as baseline
from contest import Contest
from ml_collections import ConfigDict
from stages import jets_a_step, with_pools
from timing import Outcome, load, median_seconds

import jaxunfold
from jaxunfold.config.generative import Solver
from jaxunfold.data.events import Events
from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.loop import dispatcher, mean_loss
from jaxunfold.training.steps import initial_state

# The paper's rate, and one that suits a run far shorter than its own. The better one counts.
PAPER_RATES = (2e-4, 8e-4)
VALIDATION_JETS = 8192


def trained(config: ConfigDict, training: Events, validation: Events) -> dict:
    """The time runs from the initial weights, and includes compiling the step."""
    stage, pools = with_pools(config, "constituents", training, validation)
    (pool, held_out), schedule, key = jax.device_put(pools), stage.schedule, jax.random.key(0)
    state = jax.jit(partial(initial_state, schedule=schedule))(stage.initial_params(pool, key))
    start = time.perf_counter()
    dispatch = dispatcher(stage.loss, schedule).lower(state, pool, key, 1).compile()
    compiled = time.perf_counter()
    state, _ = jax.block_until_ready(dispatch(state, pool, key, schedule.steps))
    end = time.perf_counter()
    batches = VALIDATION_JETS * schedule.pieces // schedule.batch_size
    loss = jax.jit(partial(mean_loss, stage.loss, batches))(state.average, held_out, key)
    return {
        "rate": schedule.learning_rate,
        "steps": schedule.steps,
        "jets": round(schedule.steps * jets_a_step(stage, pools[0])),
        "validation loss": float(loss),
        "seconds": end - start,
        "of which compiling": compiled - start,
    }


def pytorch_rate(events: Events) -> tuple[str, float]:
    """The baseline's fastest mode, and its jets a second."""
    contest = Contest("zjets", events)
    mode, theirs = contest.fastest(events[: contest.batch_size], baseline.training_steps)
    steps = 50 if on_accelerator() else 2
    return mode, steps * contest.batch_size / median_seconds({mode: theirs(steps)})[mode]


def run(data: Path | None) -> Outcome:
    """The paper's network learns in our code, which computes the baseline's function faster.
    PyTorch is charged for that many jets at its own rate, and for no compiling."""
    events = load(data, "zjets")
    samples = events[len(events) // 10 :], events[: len(events) // 10]
    paper = jaxunfold.get_config("zjets:paper")
    ours = jaxunfold.get_config("zjets:medium" if on_accelerator() else "zjets")
    # One plain loss for both: the same coordinates, density of times and knowledge of the jet.
    ours.jet.substructure = ()
    ours.constituents.update(gaussian=False, hard_emphasis=0, solver=Solver().model_dump())
    paper.constituents.update(core=ours.constituents.core, solver=ours.constituents.solver)
    schedule = paper.constituents.schedule
    schedule.update({"steps": 2000} if on_accelerator() else {"steps": 800, "batch_size": 64})
    if on_accelerator():
        ours.constituents.schedule.batch_size = schedule.batch_size

    rows = []
    for schedule.learning_rate in PAPER_RATES:
        rows.append({"network": "paper", **trained(paper, *samples)})
    best = min(rows, key=lambda row: row["validation loss"])
    for ours.constituents.schedule.steps in (schedule.steps * n // 4 for n in (1, 2, 4, 8, 16)):
        rows.append({"network": "default", **trained(ours, *samples)})
        if reached := rows[-1]["validation loss"] <= best["validation loss"]:
            break
    mode, rate = pytorch_rate(events)
    theirs = {"PyTorch mode": mode, "PyTorch jets/s": rate, "PyTorch seconds": best["jets"] / rate}
    ratio = theirs["PyTorch seconds"] / rows[-1]["seconds"]
    return Outcome([*rows, theirs], ratio if reached else None)
