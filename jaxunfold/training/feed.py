"""Training data that are too large for memory: one chunk at a time, while the next is fetched."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np


@dataclass(frozen=True)
class Feed:
    """Chunks that take turns of `period` steps. The step alone decides whose turn it is."""

    prepare: Callable[[int], Any]  # From a chunk's number to NumPy arrays shaped as `like`.
    like: Any
    chunks: Sequence[int]  # This host's share.
    period: int
    folder: Path  # Where chunks that will get another turn are kept, ready to use.


class Supply:
    """The data for the steps from `step` until `stop`, as `place` puts them on the devices."""

    def __init__(self, data: Feed | Any, step: int, stop: int, place: Callable[[Any], Any]) -> None:
        self._data, self._step, self._stop, self._place = data, step, stop, place
        self._period = data.period if isinstance(data, Feed) else stop
        self._thread = ThreadPoolExecutor(1)
        self._fetched: dict[int, Future[Any]] = {}
        self._stored: set[int] = set()

    def take(self, steps: int) -> Iterator[tuple[Any, int]]:
        """The chunks of the next `steps` steps, each with its number of steps."""
        end = self._step + steps
        while self._step < end:
            turn = self._step // self._period
            self._fetched.pop(turn - 1, None)
            for coming in (turn, turn + 1):
                if coming not in self._fetched and coming * self._period < self._stop:
                    self._fetched[coming] = self._thread.submit(self._fetch, coming)
            count = min((turn + 1) * self._period, end) - self._step
            self._step += count
            yield self._fetched[turn].result(), count

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _fetch(self, turn: int) -> Any:
        feed = self._data
        if not isinstance(feed, Feed):
            return self._place(feed)
        number = feed.chunks[turn % len(feed.chunks)]
        path = feed.folder / f"ready-{number}"
        if number in self._stored:
            with path.open("rb") as file:
                return self._place(jax.tree.map(lambda _: np.load(file), feed.like))
        chunk = feed.prepare(number)
        if (turn + len(feed.chunks)) * self._period < self._stop:
            with path.open("wb") as file:
                for leaf in jax.tree.leaves(chunk):
                    np.save(file, leaf)
            self._stored.add(number)
        return self._place(chunk)
