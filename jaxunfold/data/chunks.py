"""Samples of any size, gone through a chunk at a time in memory that does not grow with them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxunfold.data import reading
from jaxunfold.data.checksum import Checksum
from jaxunfold.data.events import LEVELS, Events

# The numbers held in memory at a time: 120,000 Z+jets events, or 33,000 top jets.
MOST_VALUES = 16_000_000
_ROWS_A_READ = 32_768

Chunk = tuple[Events, Int[np.ndarray, " events"]]  # Some events, and their rows in the input.


def values_in(events: Events) -> int:
    return sum(column.size for column in events.columns().values())


def scattered(ranks: Int[np.ndarray, " events"], total: int) -> Int[np.ndarray, " events"]:
    """Where `ranks` go in a fixed permutation of 0 … total − 1, with no table of that size.

    Steps of the golden ratio spread any run of places evenly over the ranks, so it is a fair
    sample even of a file that is sorted, or that alternates between kinds of event.
    """
    step = round(total * (5**0.5 - 1) / 2)
    while math.gcd(step, total) > 1:
        step += 1
    return ranks * step % max(total, 1)


class Summary(NamedTuple):
    events: int
    census: dict[str, int]
    radius: float
    checksum: str


class Chunked:
    """Chunks that can be gone through again and again. A small sample is read only once."""

    def __init__(self, read: Callable[[], Iterable[Chunk]]) -> None:
        self._read = read
        self._kept: list[Chunk] | None = None

    @classmethod
    def of(cls, source: Any, levels: Sequence[str] = LEVELS) -> "Chunked":
        """From events, or from anything that `read` takes."""

        def pieces() -> Iterable[Events]:
            if not isinstance(source, Events):
                return reading.read_chunks(source, _ROWS_A_READ, levels)
            if values_in(source) <= MOST_VALUES:
                return [source]
            return (source[n : n + _ROWS_A_READ] for n in range(0, len(source), _ROWS_A_READ))

        def read() -> Iterator[Chunk]:
            start = 0
            for events in pieces():
                yield events, start + np.arange(len(events))
                start += len(events)

        return cls(read)

    def __iter__(self) -> Iterator[Chunk]:
        if self._kept is not None:
            yield from self._kept
            return
        kept, values = [], 0
        for chunk in self._read():
            values += values_in(chunk[0])
            kept.append(chunk)
            if values > MOST_VALUES:
                kept.clear()
            yield chunk
        self._kept = kept or None

    @cached_property
    def summary(self) -> Summary:
        census: Counter[str] = Counter()
        checksum = Checksum()
        for events, _ in self:
            census.update(events.census())
            checksum.add(events.columns())
        radius = events.radius
        return Summary(census.total(), dict(census), radius, checksum.hexdigest(radius))

    def split(self, count: int) -> tuple["Chunked", "Chunked"]:
        """The other events, and `count` from all over. No seed changes them, so runs compare."""

        def part(chosen: bool) -> Iterator[Chunk]:
            total, start = self.summary.events, 0
            for events, rows in self:
                wanted = (scattered(start + np.arange(len(rows)), total) < count) == chosen
                yield events[wanted], rows[wanted]
                start += len(rows)

        return Chunked(lambda: part(False)), Chunked(lambda: part(True))

    def whole(self) -> Chunk:
        """Everything at once, in memory."""
        events, rows = zip(*self, strict=True)
        return Events.concatenate(events), np.concatenate(rows)
