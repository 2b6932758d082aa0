"""A trained generative model: unfold with it, save it, load it."""

import json
import logging
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxunfold.analysis.measurement import Trial
from jaxunfold.analysis.result import Result
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data import eventfile, reading, sources
from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located
from jaxunfold.files import PathLike, atomic, write_json
from jaxunfold.generative import nesting, reference, rehearsal
from jaxunfold.generative.chain import Chain
from jaxunfold.generative.correction import Plan
from jaxunfold.generative.prior import Rule
from jaxunfold.generative.reference import NOMINAL, Reference, References
from jaxunfold.generative.sampler import Sampler
from jaxunfold.generative.scaling import Scalers
from jaxunfold.generative.tables import TableChain
from jaxunfold.generative.thinning import background_events
from jaxunfold.generative.unfolding import Tally, Unfolding
from jaxunfold.training import checkpoints, hosts
from jaxunfold.training.devices import enable_compilation_cache
from jaxunfold.training.workdir import claim, read_manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Model(Sampler):
    """`members` were trained with another seed or on another simulation, and
    `metadata["members"]` names the family of each."""

    references: References
    metadata: Mapping[str, Any]  # What every result records: provenance and loss curves.
    members: tuple["Model", ...] = field(default=())

    def unfold(
        self, measured: Events, seed: int = 0, samples: int = 1, iterations: int | None = None
    ) -> Result:
        """`samples` particle-level events for each event that passed at detector level.

        `iterations` of prior removal overrides the config's; 0 keeps the prior.
        """
        run = self.prepare(Chunked.of(measured), seed, samples, iterations, history=True)
        variations = defaultdict(list)
        for number, family in enumerate(self.metadata["members"]):
            variations[family].append(Events.concatenate([*run.member_chunks(number)]))
        nested = {family: tuple(members) for family, members in variations.items()}
        return Result.from_events(replace(Events.concatenate([*run.chunks()]), variations=nested))

    def unfold_file(
        self,
        data: Any,
        output: PathLike,
        seed: int = 0,
        samples: int = 1,
        iterations: int | None = None,
    ) -> None:
        """Like `unfold`, from file to file, in memory that does not grow with either."""
        target = Path(output).expanduser()
        if target.resolve() in (path.resolve() for path in reading.files(data)):
            raise InputError(f"{output} is the input file. Write the result to another.")
        measured = Chunked.of(data, ["reco"])
        # Read once outside `located`, since a fault in reading names its file itself.
        log.info("Read %d events.", measured.summary.events)
        with located(sources.label(data)):
            run = self.prepare(measured, seed, samples, iterations)
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
            run.write(target, Path(folder))
        hosts.wait()

    def rehearse(
        self,
        pseudo_data: Events,
        iterations: int,
        samples: int | None = None,
        fake_rule: Rule | None = None,
    ) -> Trial:
        """A function that unfolds these events, free of background, under any weights."""
        config = self.chain.config
        samples = samples or (config.samples if iterations else 1)  # More only help to iterate.
        rule = fake_rule or (None if config.fakes == "auto" else config.fakes)
        plan = Plan(iterations, rule, history=True, seed=config.seed)
        simulation = self.references[NOMINAL][0].simulation
        return rehearsal.rehearse(self, simulation, pseudo_data, samples, plan)

    def with_background(self, background: Any) -> Self:
        """This model for a sample with another background: events, a file, or None for none.

        Variations of the old background are dropped.
        """
        events = None
        if background is not None:
            events = background_events(self.chain, Chunked.of(background, ["reco"]), background)
        return self._with_background(events)

    def _with_background(self, events: Events | None) -> Self:
        nominal = self.references[NOMINAL][0]
        sample = None if events is None else self.summarise(events)
        references = {
            family: [
                Reference(each.simulation, sample)
                for each in members
                if family == NOMINAL or each.simulation.weights is not nominal.simulation.weights
            ]
            for family, members in self.references.items()
        }
        inputs = {k: v for k, v in self.metadata["inputs"].items() if k != "background"}
        inputs |= {} if events is None else {"background": events.checksum()}
        return replace(
            self,
            references={family: each for family, each in references.items() if each},
            metadata={**self.metadata, "inputs": inputs},
            members=tuple(member._with_background(events) for member in self.members),
        )

    def prepare(
        self,
        measured: Chunked,
        seed: int,
        samples: int,
        iterations: int | None = None,
        history: bool = False,
        calibrate_apart: bool = False,
    ) -> "Run":
        """Check the events and remove the prior: all that comes before sampling."""
        if samples < 1:
            raise InputError(f"samples is {samples}. Ask for 1 or more.")
        if not 0 <= seed < 2**32:
            raise InputError(f"seed is {seed}. Choose one from 0 to {2**32 - 1}.")
        if iterations is not None and iterations < 0:
            raise InputError(f"iterations is {iterations}. Give 0 to keep the prior, or more.")
        config = self.chain.config
        rule = None if config.fakes == "auto" else config.fakes
        iterations = config.iterations if iterations is None else iterations
        plan = Plan(iterations, rule, config.replicas, history, seed, calibrate_apart)
        tally = Tally.of(self.chain, measured)
        unfolding = Unfolding(self, self.references, measured, tally, plan, bool(self.members))
        inputs = {**self.metadata["inputs"], "measured": measured.summary.checksum}
        families = [*self.references, *self.metadata["members"]]
        systematics = [name for name in dict.fromkeys(families) if name not in (NOMINAL, "seed")]
        metadata = {**self.metadata, "inputs": inputs, "systematics": systematics}
        return Run(self, unfolding, samples, metadata)

    def save(self, workdir: PathLike) -> None:
        """Store the model in a new workdir, for `load` and `python -m jaxunfold.unfold`."""
        config = GenerativeConfig.model_validate(self.metadata["config"])
        with claim(workdir, config, self.metadata["inputs"]) as directory:
            self.write(directory)

    def write(self, workdir: Path) -> None:
        for number, member in enumerate(self.members):
            member.write(member_folder(workdir, number))
        if is_trained(workdir):
            return  # A workdir holds one job, so this is the same model.
        arrays = flatten_dict(self.params, sep="/")
        checkpoints.save(workdir / "model" / "params", 0, self.params)
        if not hosts.is_first():
            return
        description = {
            "scalers": asdict(self.chain.scalers),
            "row_shapes": {stage.name: stage.shapes for stage in self.chain.stages},
            "param_shapes": {name: array.shape for name, array in arrays.items()},
            "references": reference.write(workdir / "model" / "reference.npz", self.references),
            "metadata": self.metadata,
        }
        write_json(workdir / "model" / "model.json", description)

    @classmethod
    def read(cls, workdir: Path) -> Self:
        """What `write` stored, without its members."""
        stored = json.loads((workdir / "model" / "model.json").read_text())
        config = GenerativeConfig.model_validate(stored["metadata"]["config"])
        kind = TableChain if "table" in stored["row_shapes"] else Chain
        chain = kind(config, Scalers(**stored["scalers"]))
        for stage in chain.stages:
            stage.shapes = tuple(map(tuple, stored["row_shapes"][stage.name]))
        shapes = {k: jax.ShapeDtypeStruct(v, np.float32) for k, v in stored["param_shapes"].items()}
        params = checkpoints.restore(workdir / "model" / "params", unflatten_dict(shapes, sep="/"))
        if params is None or not (workdir / "model" / "reference.npz").exists():
            raise InputError(f"{workdir} has lost a part of model/. Copy the whole workdir.")
        references = reference.read(workdir / "model" / "reference.npz", stored["references"])
        return cls(chain, params, references, stored["metadata"])


@dataclass(frozen=True)
class Run:
    """A measurement whose samples are yet to be drawn."""

    model: Model
    nominal: Unfolding
    samples: int
    metadata: Mapping[str, Any]

    def chunks(self, scratch: Path | None = None) -> Iterator[Events]:
        for chunk in self.nominal.chunks(self.samples, self.metadata, scratch):
            yield chunk
        for note in chunk.metadata["notes"]:
            log.info("%s", note)

    def member_chunks(self, number: int, scratch: Path | None = None) -> Iterator[Events]:
        """A member repeats the nominal's choices and random draws, so that only it differs."""
        member, nominal = self.model.members[number], self.nominal
        rule = nominal.correction.rule if nominal.correction else None
        plan = Plan(nominal.iterations, rule, seed=nominal.plan.seed)
        unfolding = Unfolding(
            member, member.references, nominal.measured, nominal.tally, plan, rivals=True
        )
        return unfolding.chunks(self.samples, member.metadata, scratch)

    def write(self, output: Path, scratch: Path, **extras: np.ndarray) -> None:
        """Members whose results `scratch` holds already are not unfolded again."""
        paths = defaultdict(list)
        for number, family in enumerate(self.metadata["members"]):
            paths[family].append(path := scratch / f"member-{number}.h5")
            if not hosts.anywhere(path.exists()):
                _store(path, self.member_chunks(number, scratch), {})
        chunks = (replace(each, extras={**each.extras, **extras}) for each in self.chunks(scratch))
        _store(output, chunks, paths)


def _store(path: Path, chunks: Iterator[Events], variations: Mapping[str, list[Path]]) -> None:
    """Every host takes part in drawing the chunks, and the first writes them."""
    if not hosts.is_first():
        deque(chunks, 0)
        return
    with atomic(path) as partial:
        eventfile.write_chunks(partial, chunks)
        nesting.add_variations(partial, variations)


def member_folder(workdir: Path, number: int) -> Path:
    return workdir / "model" / "members" / str(number)


def is_trained(workdir: Path) -> bool:
    return (workdir / "model" / "model.json").exists()


def load(workdir: PathLike) -> Model:
    """The generative model that was trained in `workdir`."""
    directory = Path(workdir).expanduser()
    config = read_manifest(directory)["config"]
    if config["method"] != "generative":
        raise InputError(
            f"{workdir} holds a run of {config['method']}, which has no generative model. "
            "Its result is unfolded.h5."
        )

    def finished(folder: Path) -> Model:
        if not is_trained(folder):
            raise InputError(
                f"training in {workdir} has not finished. Run its command again to resume."
            )
        return Model.read(folder)

    enable_compilation_cache()
    model = finished(directory)
    folders = (member_folder(directory, n) for n in range(len(model.metadata["members"])))
    return replace(model, members=tuple(map(finished, folders)))
