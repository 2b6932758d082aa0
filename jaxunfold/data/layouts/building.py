"""From the chunks of a table to batches of events, by a layout."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial

import awkward as ak
import numpy as np

from jaxunfold.data.batch import Batch, Collection
from jaxunfold.data.events import LEVELS
from jaxunfold.data.layouts.base import Layout
from jaxunfold.data.layouts.choice import split_component
from jaxunfold.data.layouts.levels import OMNIFOLD_HI_MISSING, collection
from jaxunfold.data.nested import Nested
from jaxunfold.data.options import CONSTITUENT_KEYS, Options, split_key
from jaxunfold.data.tables.base import Chunk, Table
from jaxunfold.errors import InputError, located


def batches(table: Table, layout: Layout, options: Options, rows: int | None) -> Iterator[Batch]:
    def stored(label: str) -> str:
        return label if label in table.names else split_component(label)[0]

    columns = layout.columns
    names = [stored(label) for listed in columns.values() for label in listed]
    names += [name for recipe in layout.recipes.values() for name in recipe.names]
    flat = {
        stored(columns[key][0]): columns.get(f"{level}/counts", ("",))[0]
        for level in LEVELS
        for key in (f"{level}/{name}" for name in (*CONSTITUENT_KEYS, "e", "m"))
        if columns.get(key)
    }
    rows = min(filter(None, (rows, layout.most_rows)), default=None)
    chunks = table.chunks(list(dict.fromkeys(names)), rows, {k: v for k, v in flat.items() if v})
    if "jet" in columns:
        chunks = _grouped(chunks, columns["jet"], list(flat))
    done = 0
    for chunk in chunks:
        if size := len(next(iter(chunk.values()))):
            yield _batch(chunk, layout, options, size, done)
        done += size


def _grouped(chunks: Iterator[Chunk], keys: Sequence[str], lists: Sequence[str]) -> Iterator[Chunk]:
    """A table with a row for each constituent as one with a row for each jet."""

    def by_jet(chunk: Chunk, starts: np.ndarray, stop: int) -> Chunk:
        ids = np.stack([chunk[key][starts] for key in keys], axis=1)
        if len(np.unique(ids, axis=0)) < len(ids):
            raise InputError(f"the rows of a jet are apart. Sort the table by {', '.join(keys)}.")
        counts = np.diff(starts, append=stop)
        return {
            name: ak.unflatten(values[:stop], counts) if name in lists else values[starts]
            for name, values in chunk.items()
        }

    held: Chunk = {}  # The last jet, which the next chunk may continue.
    for chunk in chunks:
        chunk = {name: np.asarray(values) for name, values in chunk.items()}
        chunk = {k: np.concatenate([held[k], v]) for k, v in chunk.items()} if held else chunk
        changes = np.any([chunk[key][1:] != chunk[key][:-1] for key in keys], axis=0)
        starts = np.append(0, np.flatnonzero(changes) + 1)
        held = {name: values[starts[-1] :] for name, values in chunk.items()}
        if len(starts) > 1:
            yield by_jet(chunk, starts[:-1], starts[-1])
    if held and (size := len(held[keys[0]])):
        yield by_jet(held, np.zeros(1, int), size)


def _batch(chunk: Chunk, layout: Layout, options: Options, size: int, first_row: int) -> Batch:
    numbers = cache(partial(_numbers, chunk))

    def fetch(label: str) -> Nested:
        name, index = (label, None) if label in chunk else split_component(label)
        column = numbers(name)
        with located(repr(name)):
            return column if index is None else column.component(index)

    sentinel = OMNIFOLD_HI_MISSING if options.missing is None else options.missing

    def jets(level: str) -> Collection:
        fields = layout.recipes[level].make(chunk) if level in layout.recipes else {}
        if fields and options.unit:
            fields["pt"] = fields["pt"].holding(fields["pt"].values * options.scale("pt"))
        for key, names in layout.columns.items():
            owner, name = split_key(key)
            if owner != level:
                continue
            if len(names) != 1 and name != "passed":
                raise InputError(f"{key} is mapped to {len(names)} columns. Give one.")
            for number, label in enumerate(names):
                column = fetch(label)
                if (scale := options.scale(name.removeprefix("features/"), label)) != 1:
                    marks = column.values == sentinel  # It has no unit.
                    column = column.holding(np.where(marks, column.values, column.values * scale))
                fields[f"passed/{number}" if name == "passed" else name] = column
        with located(level):
            return collection(fields, options.missing, first_row)

    present = {*layout.recipes, *(split_key(key)[0] for key in layout.columns)}
    levels = [level for level in LEVELS if level in present]
    with ThreadPoolExecutor(len(levels)) as threads:  # NumPy releases the interpreter's lock.
        collections = dict(zip(levels, threads.map(jets, levels), strict=True))
    of_events = {
        key: {label: fetch(label) for label in names}
        for key, names in layout.columns.items()
        if split_key(key)[0] is None and key != "jet"
    }
    return Batch(collections, _event_columns(of_events, size), layout.radius, sentinel)


def _numbers(chunk: Chunk, name: str) -> Nested:
    with suppress(ValueError, TypeError):  # Awkward's, for records and mixed types.
        if (column := Nested.of(chunk[name])).is_numeric:
            return column
    raise InputError(f"{name!r} does not hold numbers. Map a column that does.")


def _event_columns(columns: Mapping[str, Mapping[str, Nested]], size: int) -> dict[str, np.ndarray]:
    found = {}
    for key in sorted(columns, key=lambda key: key != "weights"):
        members = [_members(key, label, column, size) for label, column in columns[key].items()]
        if key == "id":
            if members:
                found[key] = np.vstack([_whole_numbers(member) for member in members])
        elif key == "weights":
            found[key] = np.prod([np.ones((1, size)), *members], axis=0)[0]
        else:
            kind, name = key.split("/")
            nominal = found.get("weights", 1.0) if kind == "factors" else 1.0
            found[f"replicas/{name}"] = np.vstack(members, dtype=np.float64) * nominal
    return found


def _members(key: str, label: str, column: Nested, size: int) -> np.ndarray:
    """[members, events]: only alternative weights may have several."""
    widths = column.counts[0] if column.depth else np.ones(1)
    most = np.inf if "/" in key else 1
    if column.depth > 1 or widths.min() != widths.max() or not 1 <= widths.max() <= most:
        raise InputError(
            f"{label!r} has from {widths.min():g} to {widths.max():g} values an event, so it "
            f"cannot be {key}. Map one entry, such as '{label}[0]'."
        )
    return column.values.reshape(size, -1).T


def _whole_numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=-1)  # The row of a missing event.
        if (values != np.floor(values)).any() or np.spacing(np.abs(values).max()) > 1:
            raise InputError("the event id is not stored as exact whole numbers. Use integers.")
    return values.astype(np.int64)
