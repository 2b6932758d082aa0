"""A whole measurement by reweighting, whichever of OmniFold-HI and IBU finds the weights."""

import json
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import Replicas, ReweightingConfig
from jaxunfold.data.events import Events
from jaxunfold.errors import located
from jaxunfold.files import write_json
from jaxunfold.reweighting import convergence, fake_rules, layout, outputs, replicas
from jaxunfold.reweighting.convergence import Choice, Spectra
from jaxunfold.reweighting.outcomes import Outcome
from jaxunfold.reweighting.regions import Region
from jaxunfold.reweighting.replicas import CLOSURE, DATA, OTHER_RULE, PILOT, SEED, Member
from jaxunfold.reweighting.samples import Samples
from jaxunfold.reweighting.systematics import Families, shares_rows
from jaxunfold.reweighting.tally import Tally
from jaxunfold.training import hosts

log = logging.getLogger(__name__)


class Unfolding(ABC):
    """Building one checks all inputs; `run` unfolds."""

    def __init__(
        self,
        config: ReweightingConfig,
        samples: Samples,
        regions: list[Region],
        variations: Families | None,
    ) -> None:
        outputs.selected(config, samples.simulation)  # A wrong cut must fail before any training.
        self.config, self.samples, self.regions = config, samples, regions
        self.members = replicas.members(config, samples)
        self._systematics = list(variations or ())
        self._apart: list[tuple[str, Unfolding]] = []
        for family, listed in (variations or {}).items():
            for number, variation in enumerate(listed):
                with located(f"variation {family!r}"):
                    self._add(Member(family, number, variation))
        self._natures = replicas.natures(config, samples)
        self.members += [Member(CLOSURE, number) for number in range(len(self._natures))]
        self._systematics += [CLOSURE] * bool(self._natures)
        layout.check_memory(config, samples, len(self.members))

    @property
    @abstractmethod
    def spectra(self) -> Spectra:
        """The particle-level histograms that are kept of each iteration."""

    @property
    def chunk_size(self) -> int:
        """The number of members that run together."""
        return 1

    @abstractmethod
    def _of(self, config: ReweightingConfig, simulation: Events, background: Events | None) -> Self:
        """The same unfolding of the same data, with other samples."""

    @abstractmethod
    def _outcomes(
        self, members: Sequence[Member], iterations: int, directory: Path | None
    ) -> Iterator[Outcome]:
        """Each member's, in order."""

    @abstractmethod
    def _histograms(self, members: Sequence[Member]) -> Iterator[Float[np.ndarray, "members bins"]]:
        """The members' `spectra` after each iteration, for `max_iterations` at least."""

    @abstractmethod
    def _described(self, result: Result, seeds: Sequence[Outcome]) -> Result:
        """The result with what only this method knows."""

    def _add(self, member: Member) -> None:
        """Other weights make one more member; other rows need a campaign of their own."""
        assert member.variation is not None
        samples = self.samples
        nominal = samples.simulation, samples.observed[1] if samples.has_background else None
        if all(map(shares_rows, member.variation, nominal, strict=True)):
            samples.check(member.weights(samples, self.config.seed))
            self.members.append(member)
            return
        # Its batches cannot follow the nominal ones, so it takes as many seeds to be as quiet.
        seeds = Replicas(
            seeds=self.config.replicas.seeds,
            data_bootstraps=0,
            simulation_bootstraps=0,
            other_fake_rule=False,
        )
        config = self.config.model_copy(update={"replicas": seeds})
        simulation, background = member.variation
        other = self._of(config, simulation or nominal[0], background or nominal[1])
        self._apart.append((member.family, other))

    def run(self, workdir: Path | None = None) -> Result:
        """With a `workdir`, whatever it holds is not done again."""
        directory = workdir and workdir / "checkpoints"
        outputs.warn(self.regions)
        choice = None if self.config.iterations else self._choice(directory)
        iterations = choice.iterations if choice else self.config.iterations
        assert iterations
        result = self._nominal(iterations, directory)

        families = dict(result.replicas)
        nested: dict[str, tuple[Events, ...]] = defaultdict(tuple)
        for number, (family, other) in enumerate(self._apart):
            log.info("Unfolding variation %s (%d of %d)", family, number + 1, len(self._apart))
            # On a copy, whose tables are freed before the next one's are built.
            found = copy(other)._nominal(
                iterations, directory and directory / f"variation-{number}"
            )
            if shares_rows(other.samples.simulation, self.samples.simulation):
                families[family] = np.array([*families.get(family, ()), found.weights], np.float32)
            else:
                nested[family] += (outputs.as_variation(found),)
        metadata = {**result.metadata, "systematics": self._systematics}
        if choice:
            metadata["iteration_choice"] = choice.record()
            metadata["notes"] = [*metadata["notes"], choice.note()]
        return replace(result, replicas=families, variations=dict(nested), metadata=metadata)

    def trials(
        self, members: Sequence[Member], directory: Path | None
    ) -> Iterator[Float[np.ndarray, " rows"]]:
        """Each member's absolute weights after `config.iterations`, or the chosen number."""
        iterations = self.config.iterations or self._choice(directory).iterations
        outcomes = self._outcomes(members, iterations, directory)
        for member, outcome in zip(members, outcomes, strict=True):
            drawn = member.weights(self.samples, self.config.seed)
            prior = drawn.simulation * self.samples.scale(drawn)
            yield self.samples.to_rows(prior * outcome.ratios[-1])

    def _choice(self, directory: Path | None) -> Choice:
        stored = directory and directory / "iterations.json"
        if stored and not hosts.anywhere(not stored.exists()):
            return Choice(**json.loads(stored.read_text()))
        pilots = [Member(PILOT, number) for number in range(convergence.PILOTS)]
        histograms = map(self.spectra.split, self._histograms(pilots))
        choice = convergence.choose(histograms, self.config.max_iterations)
        log.log(logging.INFO if choice.settled else logging.WARNING, "%s", choice.note())
        if stored and hosts.is_first():
            write_json(stored, choice._asdict())
        return choice

    def _nominal(self, iterations: int, directory: Path | None) -> Result:
        """The result with every member's weights, each taken in as soon as it is found."""
        config, samples = self.config, self.samples
        tally = Tally(config, samples, self.members)
        # The closure tests come last, and their pseudo-data come from the first members.
        split = len(self.members) - len(self._natures)
        if self._natures:
            needed = sum(
                member.family in (SEED, *self._natures, OTHER_RULE) for member in self.members
            )
            split = max(needed, split // self.chunk_size * self.chunk_size)
        for stage in filter(None, (self.members[:split], self.members[split:])):
            members = [
                each._replace(pseudo_data=tally.pseudo_data(self._natures[each.number]))
                if each.family == CLOSURE
                else each
                for each in stage
            ]
            outcomes = self._outcomes(members, iterations, directory)
            for member, outcome in zip(members, outcomes, strict=True):
                tally.add(member, outcome)

        result = outputs.assemble(config, samples, tally.history, tally.replicas(), self.regions)
        extras = dict(result.extras)
        if tally.counts:
            extras[f"{DATA}_counts"] = np.stack(tally.counts)
        for family, histograms in tally.histograms.items():
            for name, values in self.spectra.split(np.stack(histograms)).items():
                extras[f"by_iteration/{family}/{name}"] = values
                extras[f"by_iteration/edges/{name}"] = self.spectra.edges[name]
        result = self._described(replace(result, extras=extras), tally.seeds)
        if OTHER_RULE not in tally.other_rules:
            return result
        other = samples.to_rows(tally.other_rules[OTHER_RULE])
        return fake_rules.attach(result, config.fakes, other)
