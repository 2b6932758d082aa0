"""Sampling constituents with our solver against PyTorch with the authors' 400 evaluations."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch_transformer as baseline
from contest import SAMPLES, Contest
from timing import Outcome, load, median_seconds, path_of

import jaxunfold
from jaxunfold.analysis.closure import compare
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.data.events import Events
from jaxunfold.generative import job
from jaxunfold.generative.constituents import ConstituentStage
from jaxunfold.generative.features import Observed
from jaxunfold.generative.model import Model
from jaxunfold.training.devices import on_accelerator

AUTHORS = {"method": "rk4", "steps": 100, "warp": 1}
AUTHORS_EVALUATIONS = 400
OUR_SAMPLES = 8  # Of each jet, so that our run is long enough to time.
CHECKED_JETS = {"zjets": 2000, "top": 500}
OBSERVABLES = ("m", "width", "tau2", "tau21", "tau32", "z_sd", "ln_rho")


def speed(name: str, events: Events) -> dict:
    contest = Contest(name, events)
    few = events[: contest.batch_size if on_accelerator() else contest.batch_size * 3 // 8]

    def runner(network: baseline.Transformer, buckets: list, steps: int = 1) -> Callable:
        return partial(baseline.sample, network, buckets, steps)

    mode, theirs = contest.fastest(few, runner)
    start = time.perf_counter()
    theirs(AUTHORS["steps"])()
    their_rate = len(few) / (time.perf_counter() - start)

    many = few[np.tile(np.arange(len(few)), OUR_SAMPLES)]
    outline = contest.stage.outline(Observed(many.jets("part")))
    identity = np.stack(np.divmod(np.arange(len(many), dtype=np.uint32), OUR_SAMPLES), 1)

    def ours() -> None:
        # From jets to jets: unlike the baseline's time, this includes coordinates and packing.
        reco = Observed(many.jets("reco"))
        contest.stage.sample(contest.params, reco, outline, identity, jax.random.key(0))

    our_rate = len(many) / median_seconds({"ours": ours}, 1)["ours"]
    evaluations = 2 * contest.stage.settings.solver.steps
    return {
        "sample": name,
        "evaluations": evaluations,
        "jaxunfold jets/s": our_rate,
        "PyTorch jets/s": their_rate,
        "PyTorch mode": mode,
        "ratio": our_rate / their_rate,
        "ratio per evaluation": our_rate / their_rate * evaluations / AUTHORS_EVALUATIONS,
    }


def quick_model(name: str, network: str, data: Path | None) -> Model:
    """Trained on all but the held-out jets. Its workdir is kept, so this trains only once."""
    config = jaxunfold.get_config(f"{name}:{network}")
    config.data.simulation = str(path_of(data, name))
    workdir = _workdir(name, network, data)
    job.run(validate(config, GenerativeConfig), workdir)
    return jaxunfold.load(workdir)


def _workdir(name: str, network: str, data: Path | None) -> Path:
    return Path("workdirs", f"benchmark-{name}-{network}" + "-shipped" * (data is None))


def accuracy(name: str, data: Path | None) -> list[dict]:
    """Δ with either solver, from the same noise.

    A paper-size network cannot be trained here, so this takes the quick one.
    """
    model, workdir = quick_model(name, "transformer", data), _workdir(name, "transformer", data)
    config = jaxunfold.get_config(name)
    rows = jaxunfold.read(workdir / "unfolded.h5").extras["input_rows"]
    held_out = load(data, name)[rows[: None if on_accelerator() else CHECKED_JETS[name]]]
    ours = model.unfold(held_out, iterations=0)
    config.constituents.solver = AUTHORS
    chain = model.chain
    chain.constituents = ConstituentStage(
        validate(config, GenerativeConfig), chain.scalers, chain.constituents.shapes
    )
    theirs, truth = model.unfold(held_out, iterations=0), jaxunfold.Result.from_events(held_out)
    table = []
    for observable in OBSERVABLES:
        reference = truth.histogram(observable)
        (few, floor), (many, _) = (
            compare(result.histogram(observable, reference.edges), reference)
            for result in (ours, theirs)
        )
        deltas = {"Δ, our solver": few, "Δ, 400 evaluations": many, "floor": floor}
        table.append({"sample": name, "observable": observable, **deltas})
    return table


def run(data: Path | None) -> Outcome:
    rows = [speed(name, load(data, name)) for name in SAMPLES]
    deltas = [row for name in SAMPLES for row in accuracy(name, data)]
    details = {
        "ratio_per_evaluation": min(row["ratio per evaluation"] for row in rows),
        "largest_delta_change_over_floor": max(
            abs(row["Δ, our solver"] - row["Δ, 400 evaluations"]) / row["floor"] for row in deltas
        ),
    }
    return Outcome(rows + deltas, min(row["ratio"] for row in rows), details)
