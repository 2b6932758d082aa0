"""Batches on all cores, each kept on disk so that a stopped run resumes."""

import itertools
import json
import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import joblib
import numpy as np
from jaxtyping import Float, Int
from tqdm.auto import tqdm

from jaxunfold.data.eventfile import write
from jaxunfold.errors import InputError, located
from jaxunfold.simulation.chain import Recipe, simulate_batch
from jaxunfold.simulation.delphes import Delphes
from jaxunfold.simulation.inputs import EventFile, Splitter

_PATIENCE = 2000  # Generated events without one that passes.


class Batch(NamedTuple):
    number: int
    size: int
    file: EventFile | None = None
    first: int = 0  # Of the file's events.


class Finished(NamedTuple):
    path: Path
    places: Int[np.ndarray, " rows"]  # Of the file's rows among the generated events.
    weights: Float[np.ndarray, " generated"]
    cross_section: float | None


def _sizes() -> Iterator[int]:
    """Small at first, for small samples; then large enough to hide the programs' start."""
    yield from (size for size in (100, 200, 400) for _ in range(4))
    yield from itertools.repeat(1000)


def plan(files: Sequence[EventFile]) -> Iterator[Batch]:
    """The same batches whatever the cores or the size of the sample, so the same events."""
    sizes = enumerate(_sizes())
    if not files:
        yield from itertools.starmap(Batch, sizes)
    for file in files:
        first = 0
        while first < file.events:
            number, size = next(sizes)
            yield Batch(number, min(size, file.events - first), file, first)
            first += size


def _finish(
    recipe: Recipe, delphes: Delphes, batch: Batch, piece: Path | None, path: Path
) -> Finished:
    if not path.exists():
        span = f"events {batch.first + 1} to {batch.first + batch.size}"
        with located(f"{batch.file.path}, {span}") if batch.file else nullcontext():
            write(path, simulate_batch(recipe, delphes, batch.number, batch.size, piece))
    if piece is not None:
        piece.unlink()
    with h5py.File(path) as file:  # `read` would refuse a batch in which nothing passed.
        extras, metadata = file["extras"], json.loads(file.attrs["metadata"])
        places, weights = extras["places"][()], extras["generated_weights"][()]
    return Finished(path, places, weights, metadata["cross_section_pb"])


def simulate_batches(
    recipe: Recipe,
    delphes: Delphes,
    files: Sequence[EventFile],
    events: float,
    folder: Path,
    cores: int,
) -> list[Finished]:
    """The first batches, which hold `events` rows or more unless the input ends."""
    batches, finished = plan(files), list[Finished]()
    splitters = {file.path: Splitter(file) for file in files}
    generated = kept = 0

    def task(batch: Batch) -> Any:
        path, piece = folder / f"{batch.number}.h5", None
        if batch.file is not None and not path.exists():
            piece = Path(scratch, f"{batch.number}.{batch.file.format}")
            splitters[batch.file.path].copy(batch.first, batch.size, piece)
        return joblib.delayed(_finish)(recipe, delphes, batch, piece, path)

    total = events if math.isfinite(events) else None
    with (
        tempfile.TemporaryDirectory(prefix="jaxunfold-") as scratch,
        joblib.Parallel(cores, return_as="generator", batch_size=1) as parallel,
        tqdm(desc=recipe.process, unit="event", total=total, mininterval=10, smoothing=0) as bar,
    ):
        while kept < events and (kept or generated < _PATIENCE):
            # Aim a little low, since the share that passes is only estimated.
            wanted = 0.9 * (events - kept) * generated / kept if kept else 0
            if not (wave := _wave(batches, wanted, cores, events - kept)):
                break
            for done in parallel(map(task, wave)):
                finished.append(done)
                generated, kept = generated + len(done.weights), kept + len(done.places)
                bar.update(min(kept, events) - bar.n)
    if not kept:
        shutil.rmtree(folder)
        raise InputError(
            f"none of {generated} events meets the {recipe.process} selection. Check the process, "
            "and the pT range of the Pythia settings or the input."
        )
    return finished


def _wave(batches: Iterator[Batch], size: float, cores: int, missing: float) -> list[Batch]:
    """The next batches: `size` generated events, and one for each core that `missing` can use."""
    wave, total = [], 0
    for batch in batches:
        wave.append(batch)
        total += batch.size
        if total >= size and (len(wave) >= cores or total >= max(size, missing)):
            break
    return wave
