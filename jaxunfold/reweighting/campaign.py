"""Train the members of a campaign together, chunk by chunk; a finished chunk is kept on disk."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, UInt32

from jaxunfold.analysis.histograms import effective_size
from jaxunfold.config.reweighting import ReweightingConfig, Training
from jaxunfold.errors import DivergenceError
from jaxunfold.reweighting.batches import Table
from jaxunfold.reweighting.classifier import BLOCK, Classifier, padded, schedule
from jaxunfold.reweighting.features import Scaler
from jaxunfold.reweighting.iteration import (
    Inputs,
    Level,
    Recipe,
    Step,
    compile_step,
    step_one,
    step_two,
)
from jaxunfold.reweighting.replicas import OTHER_RULE, SEED, Member
from jaxunfold.reweighting.samples import Columns, Samples
from jaxunfold.training import checkpoints
from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.progress import progress_bar
from jaxunfold.training.steps import Params

# A CPU gains nothing from larger chunks, and one chunk keeps little more than one core busy.
_CPU_CHUNK = 4

RunStep = Callable[[int, Inputs, Step, np.ndarray], tuple[Step, Any, Any]]


class Start(NamedTuple):
    inputs: Inputs
    networks: list[Params]
    keys: UInt32[np.ndarray, "iterations steps 2"]


class Outcome(NamedTuple):
    """What one member found. Only seeds keep more than the last iteration's ratios."""

    ratios: Float[np.ndarray, "iterations events"]
    losses: Float[np.ndarray, "iterations 2"]
    network: Params
    norm: Float[np.ndarray, ""]
    unsupported: Bool[np.ndarray, " measured"]  # As the first iteration saw them.


class Campaign:
    def __init__(
        self, config: ReweightingConfig, samples: Samples, angles: Mapping[str, float]
    ) -> None:
        self.config, self.samples = config, samples
        self._scalers = [
            Scaler.fit(columns, angles, config.network.decorrelate)
            for columns in (samples.reco, samples.part)
        ]
        simulation, measured = samples.weights
        simulated, matched = simulation[samples.has_reco], simulation[samples.matched]
        scarcer = min(effective_size(measured), effective_size(simulated)), effective_size(matched)
        rows = len(simulated) + len(measured), int(samples.has_part.sum())
        self._measured_rows = slice(len(simulated), rows[0])
        self._recipe = Recipe(
            Classifier(config.network, signed=bool((simulation < 0).any())),
            (config.step1, config.step2),
            (
                schedule(config.step1, rows[0], scarcer[0]),
                schedule(config.step2, 2 * len(matched), scarcer[1]),
            ),
        )
        shapes = [(size, scaler.width) for size, scaler in zip(rows, self._scalers, strict=True)]
        self._levels = (
            _level(shapes[0], len(simulated), samples.has_reco, config.step1, scarcer[0]),
            _level(shapes[1], rows[1] // 2, samples.has_part, config.step2, scarcer[1]),
        )

    @property
    def part_scaler(self) -> Scaler:
        return self._scalers[1]

    @property
    def steps(self) -> list[int]:
        """The optimizer steps of steps I and II in one iteration."""
        return [plan.steps for plan in self._recipe.schedules]

    def run(self, members: Sequence[Member], directory: Path | None) -> list[Outcome]:
        """Each member's outcome, in order. Chunks that `directory` holds are not trained again."""
        size, threads = self._layout(len(members))
        starts = range(0, len(members), size)
        # Filling the last chunk up is quicker than compiling for another size.
        filled = [*members, *[members[-1]] * (-len(members) % size)]
        chunks = {start: filled[start : start + size] for start in starts}
        places = {s: directory / f"members-{s}-to-{s + size - 1}" for s in starts if directory}
        found = {
            start: jax.device_get(checkpoints.restore(place, self._blank(chunks[start])))
            for start, place in places.items()
        }
        lacking = [start for start in starts if found.get(start) is None]
        stop, rounds = threading.Event(), self.config.iterations
        total, done = rounds * len(starts), rounds * (len(starts) - len(lacking))
        if lacking:
            pool = ThreadPoolExecutor(threads)
            with progress_bar("OmniFold-HI", "iteration", total, done) as bar:
                try:
                    train = partial(self._train, self._prepare(chunks[0], pool), bar, stop)
                    outcomes = pool.map(train, [chunks[start] for start in lacking])
                    for start, outcome in zip(lacking, outcomes, strict=True):
                        found[start] = outcome
                        if directory:
                            checkpoints.save(places[start], rounds, outcome)
                finally:
                    stop.set()
                    pool.shutdown(cancel_futures=True)
        return [
            jax.tree.map(itemgetter(index % size), found[index - index % size])
            for index in range(len(members))
        ]

    def _layout(self, members: int) -> tuple[int, int]:
        """Members to a chunk, and chunks at a time, within `memory_gb`.

        The chunks do not depend on the free memory or the number of cores, so a resume is exact.
        """
        config = self.config
        rows = sum(len(level.event_of_row) for level in self._levels)
        batch = max(config.step1.batch_size, config.step2.batch_size, BLOCK)
        numbers = (16 + config.iterations) * rows + 6 * batch * sum(config.network.hidden)
        room = max(1, int(config.memory_gb * 1e9 / (4 * numbers)))
        chunks = -(-members // (room if on_accelerator() else min(room, _CPU_CHUNK)))
        size = -(-members // chunks)
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        return size, 1 if on_accelerator() else min(cores, room // size)

    def _prepare(self, chunk: Sequence[Member], pool: ThreadPoolExecutor) -> RunStep:
        """Compile, and meanwhile fill the tables with network inputs."""
        samples, (reco, part) = self.samples, self._levels
        filling = [
            pool.submit(_filled, reco, self._scalers[0], samples.reco, samples.measured),
            pool.submit(_filled, part, self._scalers[1], samples.part),
        ]
        inputs, networks, keys = self._start(chunk)
        steps = [
            compile_step(
                step,
                self._recipe,
                reco,
                part,
                inputs,
                Step(params, inputs.simulation),
                keys[:, 0, 0],
            )
            for step, params in zip((step_one, step_two), networks, strict=True)
        ]
        levels = [future.result() for future in filling]
        return lambda step, *arguments: steps[step].result()(*levels, *arguments)

    def _start(self, chunk: Sequence[Member]) -> Start:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *map(self._start_of, chunk))

    def _start_of(self, member: Member) -> Start:
        config = self.config
        simulation, measured = member.weights(self.samples, config.seed)
        shares: Any = padded((simulation / simulation[self.samples.has_reco].sum()).astype("f4"))
        data: Any = np.zeros(len(self._levels[0].event_of_row), np.float32)
        data[self._measured_rows] = measured / measured.sum()
        shared: Any = np.bool_((config.fakes == "shared") != (member.family == OTHER_RULE))
        rng = member.training_stream(config.seed)
        networks = [self._recipe.classifier.initial(scaler.width, rng) for scaler in self._scalers]
        keys = rng.integers(2**32, size=(config.iterations, 2, 2), dtype=np.uint32)
        return Start(Inputs(shares, data, shared), networks, keys)

    def _blank(self, chunk: Sequence[Member]) -> Outcome:
        size, iterations = len(chunk), self.config.iterations
        kept = iterations if chunk[0].family == SEED else 1
        network = self._recipe.classifier.initial(self.part_scaler.width, np.random.default_rng(0))
        return Outcome(
            np.zeros((size, kept, len(self.samples.has_reco)), np.float32),
            np.zeros((size, iterations, 2), np.float32),
            jax.tree.map(lambda leaf: np.zeros((size, *leaf.shape), leaf.dtype), network),
            np.zeros(size, np.float32),
            np.zeros((size, len(self.samples.weights.measured)), bool),
        )

    def _train(
        self, run_step: RunStep, bar: Any, stop: threading.Event, chunk: Sequence[Member]
    ) -> Outcome:
        (inputs, (reco, part), keys), outcome = self._start(chunk), self._blank(chunk)
        inputs, nu = jax.device_put((inputs, np.ones_like(inputs.simulation)))
        for number in range(self.config.iterations):
            if stop.is_set():
                raise CancelledError
            (reco, pulled), first, sparse = run_step(0, inputs, Step(reco, nu), keys[:, number, 0])
            (part, nu), second, norm = run_step(1, inputs, Step(part, pulled), keys[:, number, 1])
            ratios = np.asarray(nu)[:, : outcome.ratios.shape[-1]]
            if not (np.isfinite(ratios).all() and (np.asarray(norm) > 0).all()):
                raise DivergenceError(
                    f"OmniFold-HI diverged in iteration {number + 1}. Check for a few events with "
                    "extreme or cancelling weights, or lower iterations or the learning rates."
                )
            outcome.ratios[:, min(number, outcome.ratios.shape[1] - 1)] = ratios
            outcome.losses[:, number] = np.stack([first, second], axis=1)
            if number == 0:
                outcome.unsupported[:] = np.asarray(sparse)[:, self._measured_rows]
            bar.update()
        return outcome._replace(network=jax.device_get(part), norm=np.asarray(norm))


def _level(
    shape: tuple[int, int], split: int, passed: np.ndarray, training: Training, scarcer: float
) -> Level:
    """With the shape of its inputs alone. The first rows are the simulated events that passed."""
    (size, width), passed = shape, padded(passed)
    event_of_row = padded(np.full(size, len(passed), np.int32), len(passed))
    event_of_row[: passed.sum()] = np.flatnonzero(passed)
    row_of_event = np.where(passed, np.cumsum(passed) - 1, len(event_of_row)).astype(np.int32)
    # A prior of fixed strength counts for less, the more events there are.
    ridge = np.float32((training.ridge or 0) / scarcer)
    inputs = jax.ShapeDtypeStruct((len(event_of_row), width), np.float32)
    table: Any = (inputs, np.int32(split), np.int32(size), ridge)
    links: Any = (event_of_row, row_of_event)
    return Level(Table(*table), *links)


def _filled(level: Level, scaler: Scaler, *tables: Columns) -> Level:
    inputs: Any = padded(np.concatenate([scaler(columns) for columns in tables]))
    return jax.device_put(level._replace(table=level.table._replace(inputs=inputs)))
