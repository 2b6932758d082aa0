"""Train the members of a campaign together, chunk by chunk; a finished member is kept on disk."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cached_property, partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt32

from jaxunfold.analysis.histograms import effective_size
from jaxunfold.config.reweighting import ReweightingConfig, Training
from jaxunfold.errors import DivergenceError
from jaxunfold.reweighting import layout, outputs
from jaxunfold.reweighting.batches import Table
from jaxunfold.reweighting.classifier import Classifier, padded, schedule, signed_classes
from jaxunfold.reweighting.constituents import PackedJets
from jaxunfold.reweighting.convergence import Spectra, even_edges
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
from jaxunfold.reweighting.outcomes import Outcome
from jaxunfold.reweighting.replicas import BOOTSTRAPS, SEED, Member
from jaxunfold.reweighting.samples import Columns, Samples
from jaxunfold.training import hosts, mesh
from jaxunfold.training.progress import progress_bar
from jaxunfold.training.steps import Params

_FILLED_ROWS = 1 << 16  # Scaled at once, so that no second table is ever held.

RunStep = Callable[[int, Inputs, Step, np.ndarray], tuple[Step, Any, Any]]


class Start(NamedTuple):
    inputs: Inputs
    networks: list[Params]
    keys: UInt32[np.ndarray, "iterations steps 2"]
    total: Float[np.ndarray, ""]  # Turns shares into absolute weights.


class State(NamedTuple):
    """A chunk after an iteration."""

    ratios: Float[np.ndarray, "members events"]
    histograms: Float[np.ndarray, "members bins"]
    details: dict[str, Any]


class Campaign:
    """`members` are all that will run, which fixes the size of a chunk."""

    def __init__(
        self,
        config: ReweightingConfig,
        samples: Samples,
        angles: Mapping[str, float],
        members: Sequence[Member],
    ) -> None:
        self.config, self.samples = config, samples
        self._scalers = [
            Scaler.fit(columns, angles, config.network.decorrelate)
            for columns in (samples.reco, samples.part)
        ]
        simulation, measured, _ = samples.weights
        simulated, matched = simulation[samples.has_reco], simulation[samples.matched]
        scarcer = min(effective_size(measured), effective_size(simulated)), effective_size(matched)
        rows = len(simulated) + len(measured), int(samples.has_part.sum())
        self._measured_rows = slice(len(simulated), rows[0])
        # In the closure test the simulation stands in for the data, with its signs.
        first = signed_classes(np.append(measured, simulated), simulated)
        second = signed_classes(matched, matched)
        self._recipe = Recipe(
            (
                Classifier.of(config.network, self._radius("reco"), first),
                Classifier.of(config.network, self._radius("part"), second),
            ),
            (config.step1, config.step2),
            (
                schedule(config.step1, rows[0], scarcer[0]),
                schedule(config.step2, 2 * len(matched), scarcer[1]),
            ),
        )
        strata = sorted({0, len(simulated), len(simulated) + samples.data_size, rows[0]})
        widths = [scaler.width for scaler in self._scalers]
        self._levels = (
            _level(strata, widths[0], samples.has_reco, config.step1, scarcer[0]),
            _level(
                [0, rows[1] // 2, rows[1]], widths[1], samples.has_part, config.step2, scarcer[1]
            ),
        )
        self._has_bootstraps = any(member.family in BOOTSTRAPS for member in members)
        self.chunk_size, self._threads = layout.plan(config, samples, members)

    def _radius(self, level: str) -> float | None:
        """The jet radius, if this level's classifier reads constituents."""
        simulation = self.samples.simulation
        reads = self.config.network.kind != "mlp" and simulation.level(level).jets is not None
        return simulation.radius if reads else None

    @property
    def part_classifier(self) -> Classifier:
        return self._recipe.classifiers[1]

    @property
    def part_scaler(self) -> Scaler:
        return self._scalers[1]

    @property
    def steps(self) -> list[int]:
        """The optimizer steps of steps I and II in one iteration."""
        return [plan.steps for plan in self._recipe.schedules]

    @cached_property
    def _selected(self) -> np.ndarray:
        """The events that are reported."""
        rows = outputs.selected(self.config, self.samples.simulation)
        return np.flatnonzero(rows[self.samples.kept])

    @cached_property
    def spectra(self) -> Spectra:
        rows = (np.cumsum(self.samples.has_part) - 1)[self._selected]
        columns = {name: values[rows] for name, values in self.samples.part.items()}
        return Spectra(columns, {name: even_edges(values) for name, values in columns.items()})

    def run(
        self, members: Sequence[Member], iterations: int, directory: Path | None
    ) -> Iterator[Outcome]:
        """Each member's outcome, in order. Those that `directory` holds are not trained again."""

        def place(member: Member) -> Path | None:
            return directory and directory / f"{member.family}-{member.number}.npz"

        def is_stored(chunk: Sequence[Member]) -> bool:
            return not hosts.anywhere(not all(path and path.exists() for path in map(place, chunk)))

        chunks = self._chunks(members)
        stored = [is_stored(chunk) for chunk in chunks]
        lacking = [chunk for chunk, done in zip(chunks, stored, strict=True) if not done]
        stop, pool = threading.Event(), ThreadPoolExecutor(self._threads)
        counts = iterations * len(chunks), iterations * sum(stored)
        with progress_bar("OmniFold-HI", "iteration", *counts) as bar:
            try:
                if lacking:
                    train = partial(self._train, self._run_step, iterations, bar, stop)
                    trained = pool.map(train, lacking)
                for chunk, done in zip(chunks, stored, strict=True):
                    paths = [path for path in map(place, chunk) if path]
                    outcomes = list(map(Outcome.load, paths)) if done else next(trained)
                    if paths and not done and hosts.is_first():
                        for outcome, path in zip(outcomes, paths, strict=True):
                            outcome.save(path)
                    yield from outcomes
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)

    def histograms(
        self, members: Sequence[Member], most: int
    ) -> Iterator[Float[np.ndarray, "members bins"]]:
        """The members' `spectra`, iteration by iteration for as long as they are asked for."""
        runs = [self._iterate(self._run_step, c, most, True) for c in self._chunks(members)]
        with (
            ThreadPoolExecutor(self._threads) as pool,
            progress_bar("Choosing the iterations", "iteration", None) as bar,
        ):
            for _ in range(most):
                found = np.concatenate([state.histograms for state in pool.map(next, runs)])
                bar.update()
                yield found

    def _chunks(self, members: Sequence[Member]) -> list[Sequence[Member]]:
        size = self.chunk_size
        return [members[start : start + size] for start in range(0, len(members), size)]

    @cached_property
    def _run_step(self) -> RunStep:
        """Compile, and meanwhile fill the tables with network inputs."""
        samples = self.samples
        reco, part = map(
            self._with_jets, self._levels, ("reco", "part"), self._recipe.trainings, strict=True
        )
        with ThreadPoolExecutor(2) as pool:
            filling = [
                pool.submit(_filled, reco, self._scalers[0], samples.reco, samples.measured),
                pool.submit(_filled, part, self._scalers[1], samples.part),
            ]
            inputs, networks, keys, _ = self._start([Member(SEED, 0)], 1)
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
        levels = mesh.replicated(tuple(future.result() for future in filling))
        return lambda step, *arguments: steps[step].result()(levels, arguments)

    def _with_jets(self, level: Level, name: str, training: Training) -> Level:
        if self._radius(name) is None:
            return level
        bounds = level.table.bounds.tolist()
        jets = PackedJets.of(self.samples.jets(name), bounds, training.batch_size)
        return level._replace(table=level.table._replace(jets=jets))

    def _start(self, chunk: Sequence[Member], iterations: int) -> Start:
        starts = [self._start_of(member, iterations) for member in chunk]
        # Filling a chunk up is quicker than compiling for another size.
        starts += starts[-1:] * (self.chunk_size - len(chunk))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *starts)

    def _start_of(self, member: Member, iterations: int) -> Start:
        config, samples = member.config or self.config, self.samples
        weights = member.weights(samples, config.seed)
        total: Any = np.float64(samples.total(weights))
        shares: Any = padded((weights.simulation * (samples.scale(weights) / total)).astype("f4"))
        data: Any = np.zeros(len(self._levels[0].event_of_row), np.float32)
        if weights.pseudo_data is None:
            data[self._measured_rows] = weights.measured / total
        else:
            data[: self._measured_rows.start] = weights.pseudo_data[samples.has_reco] / total
        rule: Any = member.fake_rule(config.fakes) == np.array(["shared", "fixed"])
        rng = member.training_stream(config.seed)
        networks = [
            classifier.initial(scaler.width, rng)
            for classifier, scaler in zip(self._recipe.classifiers, self._scalers, strict=True)
        ]
        keys = rng.integers(2**32, size=(iterations, 2, 2), dtype=np.uint32)
        rates: Any = np.array([config.step1.learning_rate, config.step2.learning_rate], "f4")
        return Start(Inputs(shares, data, rule[0], rule[1], rates), networks, keys, total)

    def _iterate(
        self, run_step: RunStep, chunk: Sequence[Member], iterations: int, histogram: bool
    ) -> Iterator[State]:
        inputs, (reco, part), keys, totals = self._start(chunk, iterations)
        rows = self._selected if histogram else np.empty(0, int)
        prior = inputs.simulation[: len(chunk), rows] * totals[: len(chunk), None]
        inputs, reco, part, nu = mesh.divided((inputs, reco, part, np.ones_like(inputs.simulation)))
        for number in range(iterations):
            key_one, key_two = mesh.divided((keys[:, number, 0], keys[:, number, 1]))
            (reco, pulled), first, sparse = run_step(0, inputs, Step(reco, nu), key_one)
            (part, nu), second, norm = run_step(1, inputs, Step(part, pulled), key_two)
            ratios, norm = mesh.fetched((nu, norm))
            ratios = ratios[: len(chunk), : len(self.samples.has_reco)]
            if not (np.isfinite(ratios).all() and (norm > 0).all()):
                raise DivergenceError(
                    f"OmniFold-HI diverged in iteration {number + 1}. Check for a few events with "
                    "extreme or cancelling weights, or lower iterations or the learning rates."
                )
            histograms = [self.spectra(w) if histogram else w for w in prior * ratios[:, rows]]
            details = {"losses": (first, second), "network": part, "norm": norm, "sparse": sparse}
            yield State(ratios, np.stack(histograms), details)

    def _train(
        self,
        run_step: RunStep,
        iterations: int,
        bar: Any,
        stop: threading.Event,
        chunk: Sequence[Member],
    ) -> list[Outcome]:
        events = len(self.samples.has_reco)
        kept = [np.empty((iterations if m.family == SEED else 1, events), "f4") for m in chunk]
        histograms, losses = [], []
        states = self._iterate(run_step, chunk, iterations, self._has_bootstraps)
        for number, state in enumerate(states):
            if stop.is_set():
                raise CancelledError
            for history, ratios in zip(kept, state.ratios, strict=True):
                history[min(number, len(history) - 1)] = ratios
            histograms.append(state.histograms)
            losses.append(np.stack(mesh.fetched(state.details["losses"]), axis=1))
            if number == 0:
                unsupported = mesh.fetched(state.details["sparse"])[:, self._measured_rows]
            bar.update()
        details = {key: mesh.fetched(state.details[key]) for key in ("network", "norm")}
        details |= {"losses": np.stack(losses, 1), "unsupported": unsupported}
        return [
            Outcome(
                history, np.stack(histograms)[:, index], jax.tree.map(itemgetter(index), details)
            )
            for index, history in enumerate(kept)
        ]


def _level(
    bounds: list[int], width: int, passed: np.ndarray, training: Training, scarcer: float
) -> Level:
    """With the shape of its inputs alone. The first rows are the simulated events that passed."""
    size, passed = bounds[-1], padded(passed)
    event_of_row = padded(np.full(size, len(passed), np.int32), len(passed))
    event_of_row[: passed.sum()] = np.flatnonzero(passed)
    row_of_event = np.where(passed, np.cumsum(passed) - 1, len(event_of_row)).astype(np.int32)
    # A prior of fixed strength counts for less, the more events there are.
    ridge = np.float32((training.ridge or 0) / scarcer)
    inputs = jax.ShapeDtypeStruct((len(event_of_row), width), np.float32)
    table: Any = (inputs, np.array(bounds, np.int32), ridge)
    links: Any = (event_of_row, row_of_event)
    return Level(Table(*table), *links)


def _filled(level: Level, scaler: Scaler, *tables: Columns) -> Level:
    inputs: Any = np.zeros(level.table.inputs.shape, np.float32)
    done = 0
    for columns in tables:
        for start in range(0, len(columns[scaler.names[0]]), _FILLED_ROWS):
            block = scaler({name: v[start : start + _FILLED_ROWS] for name, v in columns.items()})
            inputs[done : done + len(block)] = block
            done += len(block)
    return level._replace(table=level.table._replace(inputs=inputs))
