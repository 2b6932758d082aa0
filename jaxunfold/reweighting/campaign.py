"""Train the members of a campaign together, chunk by chunk; a finished chunk is kept on disk."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxunfold.analysis.histograms import effective_size
from jaxunfold.config.reweighting import ReweightingConfig, Training
from jaxunfold.errors import DivergenceError
from jaxunfold.reweighting.classifier import Classifier, Table, padded, schedule
from jaxunfold.reweighting.features import Scaler
from jaxunfold.reweighting.iteration import Inputs, Level, Recipe, State, iterate
from jaxunfold.reweighting.replicas import OTHER_RULE, SEED, Member
from jaxunfold.reweighting.samples import Samples
from jaxunfold.training import checkpoints
from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.loop import progress_bar
from jaxunfold.training.steps import Params

_CPU_CHUNK = 4  # More members than this leave a CPU's cache and get no faster.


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
        self.part_scaler = Scaler.fit(samples.part, angles, config.network.decorrelate)
        scaler = Scaler.fit(samples.reco, angles, config.network.decorrelate)
        simulation, measured = samples.weights
        simulated, matched = simulation[samples.has_reco], simulation[samples.matched]
        scarcer = min(effective_size(measured), effective_size(simulated)), effective_size(matched)
        self._measured_rows = slice(len(simulated), len(simulated) + len(measured))
        self._recipe = Recipe(
            Classifier(config.network, signed=bool((simulation < 0).any())),
            (config.step1, config.step2),
            (
                schedule(config.step1, len(simulated) + len(measured), scarcer[0]),
                schedule(config.step2, 2 * len(matched), scarcer[1]),
            ),
        )
        reco = np.concatenate([scaler(samples.reco), scaler(samples.measured)])
        part = self.part_scaler(samples.part)
        self._reco = _level(reco, len(simulated), samples.has_reco, config.step1, scarcer[0])
        self._part = _level(part, len(part) // 2, samples.has_part, config.step2, scarcer[1])

    @property
    def steps(self) -> list[int]:
        """The optimizer steps of steps I and II in one iteration."""
        return [plan.steps for plan in self._recipe.schedules]

    def chunk_size(self, members: int) -> int:
        """Even chunks within `memory_gb`. Free memory plays no part, so a resume is exact."""
        config = self.config
        rows = len(self._reco.event_of_row) + len(self._part.event_of_row)
        batch = max(config.step1.batch_size, config.step2.batch_size, 2048)
        numbers = (16 + config.iterations) * rows + 6 * batch * sum(config.network.hidden)
        largest = max(1, int(config.memory_gb * 1e9 / (4 * numbers)))
        chunks = -(-members // (largest if on_accelerator() else min(largest, _CPU_CHUNK)))
        return -(-members // chunks)

    def run(self, members: Sequence[Member], directory: Path | None) -> Iterator[Outcome]:
        size = self.chunk_size(len(members))
        total = -(-len(members) // size) * self.config.iterations
        with progress_bar("OmniFold-HI", "iteration", total) as bar:
            for start in range(0, len(members), size):
                chunk = list(members[start : start + size])
                # Filling the last chunk up is quicker than compiling for another size.
                filled = chunk + chunk[-1:] * (size - len(chunk))
                place = directory and directory / f"members-{start}-to-{start + size - 1}"
                found = self._stored(filled, place, bar) if place else self._train(filled, bar)
                for index in range(len(chunk)):
                    yield jax.tree.map(lambda values, index=index: values[index], found)

    def _stored(self, members: Sequence[Member], place: Path, bar: Any) -> Outcome:
        if (found := checkpoints.restore(place, self._blank(members))) is not None:
            bar.update(self.config.iterations)
            return jax.device_get(found)
        outcome = self._train(members, bar)
        checkpoints.save(place, self.config.iterations, outcome)
        return outcome

    def _blank(self, members: Sequence[Member]) -> Outcome:
        size, iterations = len(members), self.config.iterations
        kept = iterations if any(member.family == SEED for member in members) else 1
        return Outcome(
            np.zeros((size, kept, len(self.samples.has_reco)), np.float32),
            np.zeros((size, iterations, 2), np.float32),
            _stacked([self._start(members[0])[1].part] * size),
            np.zeros(size, np.float32),
            np.zeros((size, len(self.samples.weights.measured)), bool),
        )

    def _start(self, member: Member) -> tuple[Inputs, State]:
        simulation, measured = member.weights(self.samples, self.config.seed)
        simulation = padded((simulation / simulation[self.samples.has_reco].sum()).astype("f4"))
        data = np.zeros(len(self._reco.event_of_row), np.float32)
        data[self._measured_rows] = measured / measured.sum()
        shared = (self.config.fakes == "shared") != (member.family == OTHER_RULE)
        rng = member.training_stream(self.config.seed)
        networks = [
            self._recipe.classifier.initial(level.table.inputs.shape[1], rng)
            for level in (self._reco, self._part)
        ]
        inputs: Any = (simulation, data, np.bool_(shared), rng.integers(2**32, size=2, dtype="u4"))
        ones: Any = np.ones_like(simulation)
        return Inputs(*inputs), State(ones, *networks)

    def _train(self, members: Sequence[Member], bar: Any) -> Outcome:
        inputs, state = jax.device_put(_stacked([self._start(member) for member in members]))
        outcome = self._blank(members)
        for number in range(self.config.iterations):
            state, record = iterate(self._recipe, self._reco, self._part, number, inputs, state)
            ratios = np.asarray(state.ratios)[:, : outcome.ratios.shape[-1]]
            if not (np.isfinite(ratios).all() and (np.asarray(record.norm) > 0).all()):
                raise DivergenceError(
                    f"OmniFold-HI diverged in iteration {number + 1}. Check for a few events with "
                    "extreme or cancelling weights, or lower iterations or the learning rates."
                )
            outcome.ratios[:, min(number, outcome.ratios.shape[1] - 1)] = ratios
            outcome.losses[:, number] = record.losses
            if number == 0:
                outcome.unsupported[:] = np.asarray(record.unsupported)[:, self._measured_rows]
            bar.update()
        return outcome._replace(network=jax.device_get(state.part), norm=np.asarray(record.norm))


def _stacked(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _level(
    inputs: np.ndarray, split: int, passed: np.ndarray, training: Training, scarcer: float
) -> Level:
    """The table's first rows are the simulated events that passed."""
    size, inputs, passed = len(inputs), padded(inputs), padded(passed)
    event_of_row = np.full(len(inputs), len(passed), np.int32)
    event_of_row[: passed.sum()] = np.flatnonzero(passed)
    row_of_event = np.where(passed, np.cumsum(passed) - 1, len(inputs)).astype(np.int32)
    # A prior of fixed strength counts for less, the more events there are.
    ridge = np.float32((training.ridge or 0) / scarcer)
    table: Any = (inputs, np.int32(split), np.int32(size), ridge)
    links: Any = (event_of_row, row_of_event)
    return jax.device_put(Level(Table(*table), *links))
