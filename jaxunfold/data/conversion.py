"""Write any source as an event file, in flat memory."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxunfold.data import eventfile, reading, sources
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.data.tables.formats import format_of
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike

CHUNK_ROWS = 1 << 14
_OTHER_FORMATS = (".root", ".parquet", ".npz", ".npy", ".csv", ".txt", ".out", ".toml")


def convert(source: Any, output: PathLike, observables: bool = False, **settings: Any) -> dict:
    """Takes what `read` takes. Returns the file's record of what it holds and came from."""
    request, target = sources.resolve(source, settings), Path(output).expanduser()
    if target.resolve() in (path.resolve() for path in request.paths()):
        raise InputError(f"{output} is an input. Write the events to another file.")
    if target.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{output}: an event file is HDF5. Give a name that ends in .h5.")
    for path in request.paths():
        if format_of(path) == "hdf5" and eventfile.has_variations(path):
            raise InputError(
                f"{path} is a result with variations, which converting would lose. Use it as it is."
            )
    record: dict[str, Any] = {}

    def chunks() -> Iterator[Events]:
        census: Counter[str] = Counter()
        for events in reading.pieces(request, LEVELS, CHUNK_ROWS):
            events = with_observables(events) if observables else events
            census.update(events.census())
            yield events
        record.update(
            events=dict(census),
            radius=events.radius,
            columns=list(events.columns()),
            inputs={str(path): _sha256(path) for path in request.paths()},
            settings=request.options.model_dump(exclude_defaults=True, mode="json"),
            versions={"jaxunfold": version("jaxunfold")},
        )
        yield replace(events[:0], metadata={**events.metadata, "converted": record})

    eventfile.write_chunks(target, chunks())
    return record


def with_observables(events: Events) -> Events:
    """Adds the standard observables to each level that has constituents. Stored features stay."""
    from jaxunfold.physics.observables import observables

    levels: dict[str, Any] = {
        name: replace(level, features=observables(level.jets, events.radius) | dict(level.features))
        for name, level in events.levels().items()
        if level.jets is not None
    }
    return replace(events, **levels)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
