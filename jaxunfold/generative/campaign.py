"""Everything that one measurement trains: the nominal model, its variations and its seeds.

Another simulation or seed trains a model of its own. Other weights, or another background, change
only the reference that the nominal model compares the data with.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located
from jaxunfold.generative.model import Model, is_trained, member_folder
from jaxunfold.generative.reference import NOMINAL, Reference, Sample
from jaxunfold.generative.sampler import Sampler, reference_order
from jaxunfold.generative.tables import TableChain
from jaxunfold.generative.thinning import background_events, thinned
from jaxunfold.generative.trainer import Trainer, check_weights
from jaxunfold.reweighting import systematics
from jaxunfold.reweighting.replicas import SEED
from jaxunfold.reweighting.systematics import Variation, shares_rows
from jaxunfold.training.workdir import provenance

log = logging.getLogger(__name__)


class Member(NamedTuple):
    family: str
    trainer: Trainer
    background: Events | None


class Campaign:
    """Reads and checks every input on construction, before anything is written.

    `simulation`, `background` and `variations` replace those of `config.data`. Every simulation
    goes through `for_training`, which may hold some of it out.
    """

    def __init__(
        self,
        config: GenerativeConfig,
        simulation: Chunked,
        background: Events | None = None,
        variations: Mapping[str, Any] | None = None,
        for_training: Callable[[Chunked], Chunked] = lambda sample: sample,
    ) -> None:
        self.config, self._for_training = config, for_training
        self.checksums = {"simulation": simulation.summary.checksum}
        with located(config.data.simulation):
            self.trainer = Trainer(config, for_training(simulation))
        self.background = None
        if (source := config.data.background if background is None else background) is not None:
            whole = Chunked.of(source, ["reco"])
            self.background = background_events(self.trainer.chain, whole, source)
            self.checksums["background"] = whole.summary.checksum

        self._files: dict[int, tuple[Events, Chunked]] = {}
        self.members: list[Member] = []
        self.reweighted: dict[str, list[Variation]] = {}
        if variations is None:
            entries, sample = config.data.variations, self.trainer.sample
            families = systematics.from_entries(entries, sample, self.background, self._read)
        else:
            families = systematics.from_objects(variations, simulation.whole()[0], background)
        if families:
            self.checksums["variations"] = systematics.checksum(families)
        for family, members in families.items():
            with located(f"variation {family!r}"):
                for variation in members:
                    self._add(family, variation)
        self.members += [
            Member(SEED, self.trainer.reseeded((config.seed + number) % 2**32), self.background)
            for number in range(1, config.replicas.seeds)
        ]

    def backgrounds(self) -> list[Events]:
        varied = [each for members in self.reweighted.values() for each in members]
        found = [self.background, *(each.background for each in varied)]
        found += [member.background for member in self.members]
        return [each for each in found if each is not None]

    def _read(self, source: str) -> Events:
        """The rows of a file that the nominal keeps of its own, so that the two can be compared."""
        whole = Chunked.of(source)
        stand_in = thinned(self._for_training(whole), self.config.prior.most_events)
        self._files[id(stand_in)] = stand_in, whole
        return stand_in

    def _whole(self, events: Events) -> Chunked:
        return self._files[id(events)][1] if id(events) in self._files else Chunked.of(events)

    def _add(self, family: str, variation: Variation) -> None:
        (simulation, background), nominal = variation, self.trainer
        if not shares_rows(background, self.background):
            assert background is not None
            background = background_events(nominal.chain, self._whole(background), background)
        if simulation is not None and not shares_rows(simulation, nominal.sample):
            whole = self._for_training(self._whole(simulation))
            simulation = thinned(whole, self.config.prior.most_events)
            if not _same_rows(simulation, nominal.sample):
                trainer = self._trainer(whole)
                self.members.append(Member(family, trainer, background or self.background))
                return
        if simulation is not None:
            check_weights(simulation)
        self.reweighted.setdefault(family, []).append(Variation(simulation, background))

    def _trainer(self, simulation: Chunked) -> Trainer:
        trainer, nominal = Trainer(self.config, simulation), self.trainer.chain
        ours, theirs = (
            [sorted(chain.scalers.fitted.get(level, ())) for level in ("part", "reco")]
            for chain in (nominal, trainer.chain)
        )
        if ours != theirs:
            wanted = ", ".join(ours[0]) if isinstance(nominal, TableChain) else "constituents"
            raise InputError(f"its columns are not the nominal's ({wanted}). Give it the same.")
        nominal.check_measured(trainer.sample, np.arange(len(trainer.sample)))
        return trainer

    def train(self, checksums: Mapping[str, str], workdir: Path | None) -> Model:
        """Models that `workdir` holds are not trained again, and a started one resumes."""
        families = [member.family for member in self.members]
        nominal = Member(NOMINAL, self.trainer, self.background)
        model, members = self._model(nominal, checksums, workdir, families), []
        for number, member in enumerate(self.members):
            log.info("Model %d of %d: %s.", number + 2, len(families) + 1, member.family)
            folder = workdir and member_folder(workdir, number)
            members.append(self._model(member, checksums, folder, []))
        return replace(model, members=tuple(members))

    def _model(
        self, member: Member, checksums: Mapping[str, str], folder: Path | None, families: list[str]
    ) -> Model:
        if folder is not None and is_trained(folder):
            return Model.read(folder)
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
        sampler, record = member.trainer.train(folder)
        background = sampler.summarise(member.background) if member.background else None
        nominal = Reference(sampler.summarise(member.trainer.sample), background)
        references = {NOMINAL: [nominal]}
        for family, variations in self.reweighted.items() if member.family == NOMINAL else ():
            references[family] = [self._varied(sampler, nominal, each) for each in variations]
        metadata = provenance(member.trainer.config, checksums) | record | {"members": families}
        model = Model(sampler.chain, sampler.params, references, metadata)
        if folder is not None:
            model.write(folder)
        return model

    def _varied(self, sampler: Sampler, nominal: Reference, variation: Variation) -> Reference:
        def sample(ours: Sample | None, rows: Events | None, varied: Events | None) -> Any:
            if varied is None:
                return ours
            if ours is None or rows is None or not _same_rows(varied, rows):
                return sampler.summarise(varied)
            return ours._replace(weights=varied.weights[reference_order(rows)])

        return Reference(
            *map(sample, nominal, (self.trainer.sample, self.background), variation, strict=True)
        )


def _same_rows(events: Events, nominal: Events) -> bool:
    def bare(each: Events) -> str:
        return Events(each.part, each.reco).checksum()

    return shares_rows(events, nominal) or bare(events) == bare(nominal)
