"""Events from any source, whole or in chunks. docs/reading.md has the formats and settings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from jaxunfold.data import checks, eventfile, labels, sources
from jaxunfold.data.batch import Batch, Collection
from jaxunfold.data.events import LEVELS, Events, Level
from jaxunfold.data.joining import join
from jaxunfold.data.options import Options, split_key
from jaxunfold.data.pairing import to_events
from jaxunfold.data.sources import Request
from jaxunfold.data.streams import evenly, joined
from jaxunfold.data.tables.formats import format_of, open_table
from jaxunfold.errors import InputError, located
from jaxunfold.physics.jets import Jets


def read(source: Any = None, levels: Sequence[str] = LEVELS, **settings: Any) -> Events:
    """All events of a file, glob, list, download name, TOML file, or arrays in memory.

    `part=` and `reco=` name a source for each level instead. The other settings are the fields
    of `Options`. Only `levels` are kept and checked.
    """
    return joined(list(pieces(sources.resolve(source, settings), levels, None)))


def read_chunks(
    source: Any, rows: int, levels: Sequence[str] = LEVELS, **settings: Any
) -> Iterator[Events]:
    """The same events in flat memory, `rows` at a time; only the last chunk may be shorter."""
    if rows < 1:
        raise InputError(f"rows is {rows}. Ask for 1 or more.")
    return evenly(pieces(sources.resolve(source, settings), levels, rows), rows)


def files(source: Any = None, **settings: Any) -> list[Path]:
    """Every file that `read` opens."""
    return sources.resolve(source, settings).paths()


def _name(items: Sequence[Any]) -> str:
    names = dict.fromkeys(str(item) if isinstance(item, Path) else "the arrays" for item in items)
    return " and ".join(names) if len(names) < 3 else f"{items[0]} and {len(names) - 1} more"


def pieces(request: Request, levels: Sequence[str], rows: int | None) -> Iterator[Events]:
    """The events in pieces of about `rows` input rows, or of a file each."""
    first: tuple[str, dict[str, Any]] | None = None
    for name, part in _parts(request, levels, rows):
        for events in part:
            first = first or (name, _outline(events))
            _refuse_other_outline(name, _outline(events), *first)
            yield events
    if first is None:
        name = _name([*request.files, *request.part, *request.reco])
        raise InputError(f"{name}: there are no jets. Give a sample with at least one.")


def _outline(events: Events) -> dict[str, Any]:
    shapes = {name: values.shape[:-1] for name, values in events.columns().items()}
    return shapes | {f"radius {events.radius:g}": ()}


def _refuse_other_outline(name: str, outline: dict, first_name: str, first: dict) -> None:
    if outline != first:
        differing = min(key for key in outline | first if outline.get(key) != first.get(key))
        raise InputError(
            f"{name} and {first_name} differ in {differing}. Files that are read together need "
            "the same columns and radius."
        )


def _parts(
    request: Request, levels: Sequence[str], rows: int | None
) -> Iterator[tuple[str, Iterator[Events]]]:
    """The events of each file, or of each group of files that pair with each other."""
    options = request.options
    part, reco = request.part, request.reco
    if request.files and (len(set(options.tree)) == 2 or "part/id" in options.columns):
        part = reco = request.files
    elif not (part and reco):
        level = None if request.files else "part" if part else "reco"
        for item in request.files or part or reco:
            if level is None and options == Options() and _is_stored(item, options):
                yield str(item), _stored(item, levels, rows)
            elif level is None and options == Options() and isinstance(item, Events):
                yield "the events", iter([item])
            else:
                batches = _batches([item], options, level, rows)
                yield _name([item]), _events(batches, [item], options, levels)
        return
    mapped = {split_key(key)[1] for key, names in options.columns.items() if names}
    pair = "id" if "id" in mapped and options.pair != "row" else options.pair
    in_step = part is reco or (len(part) == len(reco) and pair != "id")
    groups = [([a], [b]) for a, b in zip(part, reco, strict=True)] if in_step else [(part, reco)]
    for part, reco in groups:
        batches = _joined_batches(part, reco, options, pair, rows)
        yield _name([*part, *reco]), _events(batches, [*part, *reco], options, levels)


def _joined_batches(
    part: Sequence[Any], reco: Sequence[Any], options: Options, pair: str | None, rows: int | None
) -> Iterator[Batch]:
    parts = partial(_batches, part, options, "part", rows)
    recos = partial(_batches, reco, options, "reco", rows)
    try:
        yield from join(parts, recos, pair, rows)
    except InputError as error:
        if str(error).startswith(tuple(f"{_name([item])}: " for item in (*part, *reco))):
            raise  # It is about one of the tables, and says which.
        raise InputError(f"{_name([*part, *reco])}: {error}") from None


def _is_stored(item: Any, options: Options) -> bool:
    is_hdf5 = isinstance(item, Path) and format_of(item) == "hdf5"
    return is_hdf5 and not options.columns and eventfile.is_event_file(item)


def _stored(path: Path, levels: Sequence[str], rows: int | None) -> Iterator[Events]:
    if rows is None:
        return iter([eventfile.read(path, levels)])
    return eventfile.read_chunks(path, rows, levels)


def _batches(
    items: Sequence[Any], options: Options, level: str | None, rows: int | None
) -> Iterator[Batch]:
    """`level` is the one that these tables hold, if they are paired with others."""
    levels = LEVELS if level is None else [level]
    for item in items:
        if _is_stored(item, options):
            yield from (_as_batch(e, levels, options) for e in _stored(item, levels, rows))
            continue
        with located(_name([item])):
            if isinstance(item, Events | Level | Jets):
                own = item if not isinstance(item, Jets) else Level(item)
                events = own if isinstance(own, Events) else Events(**{level or "reco": own})  # type: ignore[arg-type]
                yield _as_batch(events, levels, options)
                continue
            from jaxunfold.data.layouts import building, choice

            size = 0
            with open_table(item, options, level) as table:
                layout = choice.choose(table, options, level, item)
                for batch in building.batches(table, layout, options, rows):
                    size += len(batch)
                    yield batch
            if not size:
                raise InputError("there are no events. Give a table with at least one.")


def _as_batch(events: Events, levels: Sequence[str], options: Options) -> Batch:
    scale = labels.GEV[options.unit or "gev"]
    collections = {}
    for name in levels if len(levels) == 1 else events.levels():
        level = events.level(name)
        if scale != 1:
            jets = level.jets and replace(level.jets, pt=level.jets.pt * scale)
            features = {key: values * options.scale(key) for key, values in level.features.items()}
            level = Level(jets, features, level.passed)
        collections[name] = Collection.of_rows(level)
    columns = {f"replicas/{name}": values for name, values in events.replicas.items()}
    if (events.weights != 1).any() or len(levels) > 1:
        columns["weights"] = events.weights
    return Batch(collections, columns, events.radius)


def _events(
    batches: Iterator[Batch], items: Sequence[Any], options: Options, levels: Sequence[str]
) -> Iterator[Events]:
    done = 0
    for batch in batches:
        with located(_name(items)):
            events = to_events(batch, options, levels, done)
            for name, level in events.levels().items() if not done else ():
                if options.unit is None:
                    checks.in_gev(name, level)
                if options.radius is None:
                    checks.within_radius(name, level, events.radius)
        done += len(events)
        if len(events):
            yield events
