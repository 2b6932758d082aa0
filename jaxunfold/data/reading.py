"""Events from any source, whole or in chunks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxunfold.data import eventfile, sources
from jaxunfold.data.events import LEVELS, Events


def read(source: Any, levels: Sequence[str] = LEVELS) -> Events:
    """All events of a file, a glob or a list. Only `levels` are read and checked."""
    pieces = [eventfile.read(path, levels) for path in sources.expand(source)]
    return pieces[0] if len(pieces) == 1 else Events.concatenate(pieces)


def read_chunks(source: Any, rows: int, levels: Sequence[str] = LEVELS) -> Iterator[Events]:
    """The same events, `rows` at a time; only the last chunk may be shorter."""
    paths = sources.expand(source)
    return _evenly((c for path in paths for c in eventfile.read_chunks(path, rows, levels)), rows)


def _evenly(pieces: Iterable[Events], rows: int) -> Iterator[Events]:
    held: list[Events] = []
    for piece in pieces:
        held.append(piece)
        if sum(map(len, held)) >= rows:
            events = _joined(held)
            whole = len(events) - len(events) % rows
            for start in range(0, whole, rows):
                yield events if len(events) == rows else events[start : start + rows]
            held = [events[whole:]] if whole < len(events) else []
    if held:
        yield _joined(held)


def _joined(pieces: Sequence[Events]) -> Events:
    return pieces[0] if len(pieces) == 1 else Events.concatenate(pieces)
