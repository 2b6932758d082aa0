"""A trained generative model: unfold with it, save it, load it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxunfold.analysis.result import Result
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data import eventfile
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located
from jaxunfold.files import PathLike, write_json
from jaxunfold.generative.chain import Chain, check_jets
from jaxunfold.generative.scaling import Scalers
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.training import checkpoints
from jaxunfold.training.devices import enable_compilation_cache
from jaxunfold.training.progress import progress_bar
from jaxunfold.training.steps import Params
from jaxunfold.training.workdir import claim, read_manifest

CHUNK_JETS = 32_768  # Unfolded at a time: this bounds the memory for any file and sample count.
_PRIOR_NOTE = "The result carries the simulation's prior: no prior removal was applied."


def check_measured(events: Events, radius: float, typical_pt: float, first_row: int = 0) -> None:
    """Refuse events that a model of jets with this radius and pT cannot unfold."""
    check_jets(events, "reco", first_row)
    if not np.isclose(events.radius, radius):
        raise InputError(
            f"the jet radius is {events.radius:g} and the simulation's is {radius:g}. "
            "Train on jets that are defined like the measured ones."
        )
    pt = jet_momenta(events.jets("reco")).pt[events.level("reco").passed]
    ratio = np.median(pt) / typical_pt if len(pt) else 1
    # A few soft jets, such as a file's last chunk, say nothing about the unit.
    if ratio > 100 or (ratio < 0.01 and len(pt) >= 100):
        raise InputError(
            f"the median jet pT is {np.median(pt):.4g} and the simulation's is {typical_pt:.4g}. "
            "Give both in GeV."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    chain: Chain
    params: Mapping[str, Params]
    radius: float
    typical_pt: float
    metadata: Mapping[str, Any]  # What every result records: provenance and loss curves.

    def unfold(self, measured: Events, seed: int = 0, samples: int = 1) -> Result:
        """`samples` particle-level jets for each event that passed at detector level."""
        check_measured(measured, self.radius, self.typical_pt)
        rows = np.arange(len(measured))
        return Result.from_events(
            Events.concatenate(list(self.stream([(measured, rows)], len(rows), seed, samples)))
        )

    def unfold_file(
        self, data: PathLike, output: PathLike, seed: int = 0, samples: int = 1
    ) -> None:
        """Like `unfold`, from file to file, in memory that does not grow with either."""
        if Path(output).expanduser().resolve() == Path(data).expanduser().resolve():
            raise InputError(f"{output} is the input file. Write the result to another.")

        def chunks() -> Iterator[tuple[Events, np.ndarray]]:
            for number, chunk in enumerate(eventfile.read_chunks(data, CHUNK_JETS, ["reco"])):
                yield chunk, number * CHUNK_JETS + np.arange(len(chunk))

        # A first pass finds a bad row in seconds, where sampling would reach it after hours.
        for chunk, rows in chunks():
            with located(data):
                check_measured(chunk, self.radius, self.typical_pt, rows[0])
        eventfile.write_chunks(output, self.stream(chunks(), rows[-1] + 1, seed, samples))

    def stream(
        self, chunks: Iterable[tuple[Events, np.ndarray]], total: int, seed: int, samples: int
    ) -> Iterator[Events]:
        """Unfold chunks of checked events, each given with its rows in the input."""
        if samples < 1:
            raise InputError(f"samples is {samples}. Ask for 1 or more.")
        if not 0 <= seed < 2**32:
            raise InputError(f"seed is {seed}. Choose one from 0 to {2**32 - 1}.")
        metadata = {**self.metadata, "seed": int(seed), "samples": int(samples)}
        counted: Counter[str] = Counter()
        last = None
        with progress_bar("unfolding", "jet", total * samples) as bar:
            for chunk, rows in chunks:
                seen = np.flatnonzero(chunk.level("reco").passed)
                counted.update(unfolded=len(seen), skipped=len(chunk) - len(seen))
                bar.update((len(chunk) - len(seen)) * samples)
                for start in range(0, len(seen) * samples, CHUNK_JETS):
                    if last is not None:
                        yield last
                    stop = min(start + CHUNK_JETS, len(seen) * samples)
                    event, sample = np.divmod(np.arange(start, stop), samples)
                    source, reco = rows[seen[event]], chunk.level("reco")[seen[event]]
                    identity = np.stack([source, sample], 1).astype(np.uint32)
                    assert reco.jets is not None
                    part, factor = self.chain.sample(self.params, reco.jets, identity, seed)
                    weights = chunk.weights[seen[event]] * factor / samples
                    last = Events(part, reco, weights, self.radius, source)
                    bar.update(stop - start)
        if last is None:
            raise InputError(
                "no event passed at detector level. Check reco/passed and reco/counts."
            )
        yield replace(last, metadata=metadata | {"events": dict(counted), "notes": [_PRIOR_NOTE]})

    def save(self, workdir: PathLike) -> None:
        """Store the model in a new workdir, for `load` and `python -m jaxunfold.unfold`."""
        with claim(workdir, self.chain.config, self.metadata["inputs"]) as directory:
            self.write(directory)

    def write(self, workdir: Path) -> None:
        if (workdir / "model" / "model.json").exists():
            return  # A workdir holds one job, so this is the same model.
        arrays = flatten_dict(self.params, sep="/")
        checkpoints.save(workdir / "model" / "params", 0, self.params)
        description = {
            "radius": self.radius,
            "typical_pt": self.typical_pt,
            "scalers": asdict(self.chain.scalers),
            "row_shapes": {stage.name: stage.shapes for stage in self.chain.stages},
            "param_shapes": {name: array.shape for name, array in arrays.items()},
            "metadata": self.metadata,
        }
        write_json(workdir / "model" / "model.json", description)


def load(workdir: PathLike) -> Model:
    """The generative model that was trained in `workdir`."""
    directory = Path(workdir).expanduser()
    config = read_manifest(directory)["config"]
    if config["method"] != "generative":
        raise InputError(
            f"{workdir} holds a run of {config['method']}, which has no generative model. "
            "Its result is unfolded.h5."
        )
    if not (directory / "model" / "model.json").exists():
        raise InputError(
            f"training in {workdir} has not finished. Run its command again to resume."
        )
    enable_compilation_cache()
    stored = json.loads((directory / "model" / "model.json").read_text())
    chain = Chain(GenerativeConfig.model_validate(config), Scalers(**stored["scalers"]))
    for stage in chain.stages:
        stage.shapes = tuple(map(tuple, stored["row_shapes"][stage.name]))
    shapes = {k: jax.ShapeDtypeStruct(v, np.float32) for k, v in stored["param_shapes"].items()}
    params = checkpoints.restore(directory / "model" / "params", unflatten_dict(shapes, sep="/"))
    if params is None:
        raise InputError(f"{workdir} has lost model/params. Copy the whole workdir.")
    return Model(chain, params, stored["radius"], stored["typical_pt"], stored["metadata"])
