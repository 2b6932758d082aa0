"""Event files: the HDF5 format of docs/event-files.md, whole or in chunks."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from jaxunfold.data.events import LEVELS, Events, Level
from jaxunfold.errors import InputError, located
from jaxunfold.files import PathLike, atomic
from jaxunfold.physics.jets import Jets, checked_counts

FORMAT = "jaxunfold-events"
VERSION = 1
_COORDINATES = ("pt", "eta", "phi")
_HDF5_CHUNK = 1 << 15


def read(path: PathLike, levels: Sequence[str] = LEVELS) -> Events:
    """All events of a file. Only `levels` are read and checked."""
    with _open(path) as file:
        return _read_whole(file, levels)


def read_chunks(path: PathLike, rows: int, levels: Sequence[str] = LEVELS) -> Iterator[Events]:
    """The file's events, `rows` at a time, without variations and extras."""
    with _open(path) as file:
        yield from _read_rows(file, levels, rows)


def is_event_file(path: Path) -> bool:
    """Also true for a damaged one, and one whose header is incomplete: reading it says so."""
    try:
        with h5py.File(path) as file:
            marked = {"format", "version"} & set(file.attrs)
            return bool(marked and set(LEVELS) & set(file)) or FORMAT in str(
                file.attrs.get("format")
            )
    except OSError:
        return True


def has_variations(path: Path) -> bool:
    if not is_event_file(path):
        return False
    with _open(path) as file:
        return "variations" in file


def write(path: PathLike, events: Events) -> None:
    write_chunks(path, [events])


def write_chunks(path: PathLike, chunks: Iterable[Events]) -> None:
    """Write the chunks' rows end to end. All else in the file comes from the last chunk."""
    with atomic(path) as scratch, h5py.File(scratch, "w") as file:
        _write_group(file, chunks)


@contextmanager
def _open(path: PathLike) -> Iterator[h5py.File]:
    location = Path(path).expanduser()
    with located(path):
        if not location.is_file():
            raise InputError("no such file. Check the path.")
        try:
            with h5py.File(location) as file:
                _check_header(file)
                yield file
        except OSError as error:
            raise InputError(
                f"cannot be read as HDF5 ({error}). Give a complete event file."
            ) from None


def _attribute(group: h5py.Group, name: str) -> object:
    """An attribute as a Python value; C++ writers store text as bytes and scalars as arrays."""
    if name not in group.attrs or np.size(group.attrs[name]) != 1:
        raise InputError(
            f"the attribute '{name}' is missing. An event file has format = '{FORMAT}', "
            f"version = {VERSION} and the jet radius (see docs/event-files.md)."
        )
    value = np.asarray(group.attrs[name]).item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _check_header(file: h5py.File) -> None:
    if (found := _attribute(file, "format")) != FORMAT:
        raise InputError(f"its format is {found!r}. Give a '{FORMAT}' file.")
    if (version := _attribute(file, "version")) != VERSION:
        raise InputError(
            f"its format version is {version!r} and this jaxunfold reads {VERSION}. "
            "Upgrade jaxunfold."
        )
    if not isinstance(_attribute(file, "radius"), int | float):
        raise InputError("the attribute 'radius' must be a number, such as 0.4.")


def _members(group: h5py.Group, name: str) -> dict[str, h5py.Dataset]:
    """The datasets below a subgroup, by their path in it."""
    found: dict[str, h5py.Dataset] = {}
    if isinstance(group.get(name), h5py.Group):
        group[name].visititems(lambda key, item: found.update({key: item}))
    return {key: item for key, item in found.items() if isinstance(item, h5py.Dataset)}


def _refuse_misspelt(group: h5py.Group, known: Sequence[str]) -> None:
    """A misspelt `weights` or `passed` would silently fall back to its default."""
    for name in group:
        for meant in known:
            if name != meant and name.strip().lower().rstrip("s") == meant.rstrip("s"):
                place = f"{group.name}/{name}".lstrip("/")
                raise InputError(f"'{place}' is not part of the format. Rename it to '{meant}'.")


def _count_rows(group: h5py.Group, levels: Sequence[str]) -> int:
    """The number of events, after checking that every column agrees with it."""
    _refuse_misspelt(group, (*LEVELS, "weights"))
    if not any(isinstance(group.get(level), h5py.Group) for level in levels):
        raise InputError(f"there is no {'/ or '.join(levels)}/ group. Give a file that has one.")
    shapes = {name: group[name].shape for name in ("weights", "source") if name in group}
    shapes |= {f"replicas/{k}": v.shape[1:] for k, v in _members(group, "replicas").items()}
    for level in (level for level in levels if level in group):
        _refuse_misspelt(group[level], ("counts", *_COORDINATES, "passed", "features"))
        columns = _members(group, level)
        lacking = [name for name in ("counts", *_COORDINATES) if name not in columns]
        if 0 < len(lacking) < 4:
            raise InputError(
                f"{level}/{lacking[0]} is missing. Constituents need counts, pt, eta and phi."
            )
        for name, dataset in columns.items():
            if name in ("counts", "passed") or name.startswith("features/"):
                shapes[f"{level}/{name}"] = dataset.shape
    first, shape = next(iter(shapes.items()), ("", (0,)))
    for name, other in shapes.items():
        if len(other) != 1 or other != shape:
            raise InputError(
                f"{name} has shape {other} and {first} has {shape}. Give one value for each event."
            )
    if shape == (0,):
        raise InputError("there are no events. Give a file with at least one.")
    return int(shape[0])


def _read_level(group: h5py.Group, spans: Sequence[slice]) -> Iterator[Level]:
    start = 0
    for span in spans:
        with located(group.name.lstrip("/")):
            jets = None
            if "counts" in group:
                counts = checked_counts(group["counts"][span])
                # The last span takes all that is left, so that surplus constituents show.
                stop = None if span is spans[-1] else start + int(counts.sum())
                jets = Jets(counts, *(group[name][start:stop] for name in _COORDINATES))
                start += len(jets.pt)
            features = {name: values[span] for name, values in _members(group, "features").items()}
            passed = [group["passed"][span]] if "passed" in group else []
            level = Level(jets, features, *passed)
        yield level


def _read_rows(group: h5py.Group, levels: Sequence[str], rows: int | None) -> Iterator[Events]:
    size = _count_rows(group, levels)
    spans = [slice(start, start + (rows or size)) for start in range(0, size, rows or size)]
    readers = {level: _read_level(group[level], spans) for level in levels if level in group}
    for span in spans:
        columns = {name: group[name][span] for name in ("weights", "source") if name in group}
        yield Events(
            **{level: next(reader) for level, reader in readers.items()},  # type: ignore[arg-type]
            **columns,
            radius=float(_attribute(group, "radius")),  # type: ignore[arg-type]
            replicas={k: values[:, span] for k, values in _members(group, "replicas").items()},
            metadata=json.loads(group.attrs.get("metadata", "{}")),
            first_row=span.start,
        )


def _read_whole(group: h5py.Group, levels: Sequence[str]) -> Events:
    (events,) = _read_rows(group, levels, None)
    if "variations" not in group and "extras" not in group:
        return events
    variations = {
        family: tuple(_read_whole(members[key], levels) for key in sorted(members, key=int))
        for family, members in group.get("variations", {}).items()
    }
    extras = {name: values[()] for name, values in _members(group, "extras").items()}
    return replace(events, variations=variations, extras=extras)


def _append(group: h5py.Group, name: str, values: np.ndarray) -> None:
    leading = values.shape[:-1]
    if name not in group:
        group.create_dataset(
            name,
            (*leading, 0),
            values.dtype,
            maxshape=(None,) * values.ndim,
            chunks=(1,) * len(leading) + (_HDF5_CHUNK,),
            compression="gzip",
            compression_opts=1,
            shuffle=True,
        )
    start = group[name].shape[-1]
    group[name].resize(start + values.shape[-1], axis=len(leading))
    group[name][..., start:] = values


def _write_group(group: h5py.Group, chunks: Iterable[Events]) -> None:
    for events in chunks:
        for name, values in events.columns().items():
            # The first chunk fixes the type, and a later one may hold NaN or fractions.
            is_feature = "/features/" in name and values.dtype.kind != "f"
            _append(group, name, values.astype(np.float64) if is_feature else values)
    group.attrs.update(format=FORMAT, version=VERSION, radius=events.radius)
    if events.metadata:
        group.attrs["metadata"] = json.dumps(dict(events.metadata))
    for name, values in events.extras.items():
        group[f"extras/{name}"] = values
    for family, members in events.variations.items():
        for number, member in enumerate(members):
            _write_group(group.create_group(f"variations/{family}/{number}"), [member])
