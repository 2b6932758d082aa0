"""Unfold simulated events in place of the data: as they are, stressed, and redrawn as toys."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from jaxunfold.analysis.binning import open_ended
from jaxunfold.analysis.measurement import Trial
from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import Replicas, ReweightingConfig
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.reweighting.arguments import Inputs
from jaxunfold.reweighting.ibu import IBU
from jaxunfold.reweighting.omnifold import OmniFold
from jaxunfold.reweighting.replicas import PILOT, Member
from jaxunfold.reweighting.unfolding import Unfolding
from jaxunfold.training.progress import progress_bar

MOST_SIMULATED = 1_000_000
_STREAM = 101  # Apart from every stream of the measurement itself.

Weights = Float[np.ndarray, " events"]


class Outcome(NamedTuple):
    weights: Float[np.ndarray, " rows"]
    counts: Int[np.ndarray, " events"] | None = None  # Of a toy: how often each event was drawn.
    history: Float[np.ndarray, "iterations rows"] | None = None


class Rehearsal(Protocol):
    pseudo_data: Result
    is_paired: bool  # Whether the rows' `source` is an event of the pseudo-data.

    def run(self, weights: Sequence[Weights], toys: int) -> tuple[Result, Iterator[Outcome]]:
        """The unfolded rows, and their weights for each of the pseudo-data's, then for each toy."""


class BySampling:
    """A generative model draws its samples once; only their weights differ between trials."""

    is_paired = True

    def __init__(self, pseudo_data: Events, rehearse: Callable[[Events], Trial], seed: int) -> None:
        self.pseudo_data, self._rehearse = Result.from_events(pseudo_data), rehearse
        self._rng = np.random.default_rng([seed, _STREAM])

    def run(self, weights: Sequence[Weights], toys: int) -> tuple[Result, Iterator[Outcome]]:
        trial = self._rehearse(self.pseudo_data)
        first = trial(weights[0], 0)

        def outcomes() -> Iterator[Outcome]:
            yield Outcome(first.weights)
            yield from (Outcome(trial(each, 0).weights) for each in weights[1:])
            with progress_bar("toys", "toy", toys) as bar:
                for toy in range(toys):
                    counts = self._rng.poisson(1, len(self.pseudo_data))
                    found = trial(self.pseudo_data.weights * counts, 1 + toy)
                    yield Outcome(found.weights, counts, found.extras.get("iteration_weights"))
                    bar.update()

        return first, outcomes()


class ByReweighting:
    """Part of the simulation, as large as the data but at most half, is unfolded with the rest."""

    is_paired = False

    def __init__(
        self, result: Result, simulation: Events, measured_size: int, directory: Path | None
    ) -> None:
        self._config = ReweightingConfig.model_validate(result.metadata["config"])
        self._metadata, self._directory = result.metadata, directory
        rng = np.random.default_rng([self._config.seed, _STREAM])
        order = rng.permutation(len(simulation))[:MOST_SIMULATED]
        size = min(round(measured_size / simulation.level("reco").passed.mean()), len(order) // 2)
        plain = Result(simulation.part, simulation.reco, simulation.weights, simulation.radius)
        self.pseudo_data, self._simulation = (plain[np.sort(r)] for r in np.split(order, [size]))

    def run(self, weights: Sequence[Weights], toys: int) -> tuple[Result, Iterator[Outcome]]:
        members = [Member("pseudo_data", n, measured=each) for n, each in enumerate(weights)]
        members += [Member(PILOT, number) for number in range(toys)]
        unfolding = self._unfolding(len(members))

        def outcomes() -> Iterator[Outcome]:
            trials = unfolding.trials(members, self._directory)
            for member, found in zip(members, trials, strict=True):
                if member.family != PILOT:
                    yield Outcome(found)
                    continue
                _, counts = member.bootstrap(unfolding.samples, self._config.seed)
                yield Outcome(found, counts[len(self._simulation) :])

        return self._simulation, outcomes()

    def _unfolding(self, members: int) -> Unfolding:
        # The campaign lays out its chunks for as many members as its config has.
        replicas = Replicas(
            seeds=members, data_bootstraps=0, simulation_bootstraps=0, other_fake_rule=False
        )
        changes = {"iterations": self._metadata["iterations"], "replicas": replicas}
        config = self._config.model_copy(update=changes)
        inputs = Inputs(self._simulation, self.pseudo_data, None, {})
        if config.method != "ibu":
            return OmniFold(config, inputs)
        bins = (self._metadata["bins"][level] for level in LEVELS)
        return IBU(config, inputs, *({k: open_ended(v) for k, v in each.items()} for each in bins))
