"""A whole sample: the request checked, its batches joined, and where it came from recorded."""

import hashlib
import json
import logging
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from jaxunfold.data.eventfile import read, write_chunks
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.simulation import pythia as generator
from jaxunfold.simulation.batches import Finished, simulate_batches
from jaxunfold.simulation.chain import Recipe
from jaxunfold.simulation.delphes import Delphes
from jaxunfold.simulation.inputs import EventFile, inspect
from jaxunfold.simulation.processes import PROCESSES

_log = logging.getLogger("jaxunfold")


def simulate(
    process: str,
    output: PathLike,
    events: int | None = None,
    *,
    seed: int = 0,
    pythia: Sequence[str] = (),
    inputs: Sequence[PathLike] = (),
    cut_truth: bool = False,
    matched_only: bool = False,
    jet_cuts_only: bool = False,
    whole_background: bool = False,
    delphes: PathLike | None = None,
    card: PathLike | None = None,
    cores: int | None = None,
) -> None:
    """Write `events` paired jets to `output`. docs/simulation.md explains each argument."""
    target = Path(output).expanduser()
    _check_request(process, target, events, seed, inputs, cores)
    detector = Delphes.find(delphes, card)
    files = _input_files(inputs)
    source = files[0].format if files else "pythia"
    versions = _versions(source) | {"delphes": detector.version}
    settings = _settings(process, source, [pythia] if isinstance(pythia, str) else pythia)
    options = cut_truth, matched_only, jet_cuts_only, whole_background
    recipe = Recipe(process, seed, source, settings, *options)
    origin: dict[str, Any] = {
        "config": recipe._asdict(),
        "inputs": {f"{source}{number}": file.checksum for number, file in enumerate(files)}
        | {"card": hashlib.sha256(detector.card.encode()).hexdigest()},
        "versions": versions,
    }

    # Named by what made them, so that batches of other settings are never mixed in.
    folder = target.with_name(f"{target.name}.batches-{joblib.hash(json.dumps(origin))[:10]}")
    if folder.exists():
        _log.info("Resuming from %s", folder)
    wanted = events or math.inf
    batches = simulate_batches(recipe, detector, files, wanted, folder, cores or joblib.cpu_count())
    origin["config"] |= {"events": events, "inputs": [file.path.name for file in files]}
    rows = int(min(wanted, sum(len(batch.places) for batch in batches)))
    metadata = {**origin, **_normalisation(batches, rows, rows == wanted)}
    write_chunks(target, _joined(batches, rows, metadata))
    shutil.rmtree(folder)

    _log.info("Wrote %d events to %s, of %d generated.", rows, target, metadata["generated_events"])
    if events and rows < events:
        _log.warning("The input ended before %d events had met the selection.", events)
    if not (cut_truth or matched_only or process == "zjets"):
        _log.info(
            "Truth jets outside the cuts are kept: cut on the particle level after unfolding."
        )


def _check_request(
    process: str,
    target: Path,
    events: int | None,
    seed: int,
    inputs: Sequence[PathLike],
    cores: int | None,
) -> None:
    if process not in PROCESSES:
        raise InputError(f"there is no process {process!r}. Choose from {', '.join(PROCESSES)}.")
    if events is None and not inputs:
        raise InputError("give the size of the sample with --events N.")
    for flag, value, least in (("events", events, 1), ("seed", seed, 0), ("cores", cores, 1)):
        if value is not None and value < least:
            raise InputError(f"--{flag} is {value}. Give {least} or more.")
    if target.is_dir() or target.resolve() in [Path(p).expanduser().resolve() for p in inputs]:
        raise InputError(f"{target} is a folder or an input. Give the name of a file to write.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"{target.parent} cannot be written to. Choose another --output.")


def _input_files(names: Sequence[PathLike]) -> list[EventFile]:
    files = [inspect(name) for name in names]
    if len({file.format for file in files}) > 1:
        raise InputError("the inputs mix LHE and HepMC. Give files of one kind.")
    for number, file in enumerate(files):
        for other in files[:number]:
            if other.checksum == file.checksum:
                raise InputError(f"{other.path} and {file.path} hold the same events. Give one.")
    return files


def _versions(source: str) -> dict[str, str]:
    names = ["jaxunfold", "fastjet", "pyhepmc", *["pythia8mc"] * (source != "hepmc")]
    try:
        return {name: version(name) for name in names}
    except PackageNotFoundError as error:
        raise InputError(
            f'{error.name} is not installed. In the clone, run `pip install ".[simulate]"`.'
        ) from None


def _settings(process: str, source: str, extra: Sequence[str]) -> tuple[str, ...]:
    if source == "hepmc":
        if extra:
            raise InputError("HepMC events do not go through Pythia. Leave out its settings.")
        return ()
    collision = PROCESSES[process].collision if source == "pythia" else ()
    settings = (*collision, *PROCESSES[process].shower, *extra)
    generator.configured(settings)
    return settings


def _normalisation(batches: Sequence[Finished], rows: int, cut_short: bool) -> dict[str, Any]:
    """Counts up to the last event that is written, so that spare batches change nothing."""
    weights, estimates = [], []
    for batch in batches:
        last = cut_short and rows <= len(batch.places)
        weights.append(batch.weights[: batch.places[rows - 1] + 1] if last else batch.weights)
        estimates.append(batch.cross_section)
        rows -= len(batch.places)
        if last:
            break
    sizes = [len(part) for part in weights]
    cross_section = None if None in estimates else np.average(np.array(estimates), weights=sizes)
    return {
        "generated_events": sum(sizes),
        "generated_weight": float(sum(part.sum() for part in weights)),
        "cross_section_pb": cross_section,
    }


def _joined(batches: Sequence[Finished], rows: int, metadata: dict[str, Any]) -> Iterator[Events]:
    for batch in batches:
        if rows > 0 and len(batch.places):
            yield replace(read(batch.path)[:rows], metadata=metadata)
            rows -= len(batch.places)
