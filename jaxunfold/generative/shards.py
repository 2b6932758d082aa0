"""A simulation dealt, like cards, into a validation sample and shards that each fit in memory.

Every shard is a fair sample of the whole, however the input is ordered. A small simulation makes
one shard and never touches the disk.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Bool

from jaxunfold.data import chunks
from jaxunfold.data.chunks import Chunked, scattered, values_in
from jaxunfold.data.events import LEVELS, Events, Level
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import jet_momenta

_VALIDATION, _UNUSED = -1, -2
_JET_COLUMNS = ("counts", "pt", "eta", "phi")


def is_matched(events: Events) -> Bool[np.ndarray, " events"]:
    return events.level("part").passed & events.level("reco").passed


def _kinds(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the matched and of the other events that have a weight."""
    matched, used = is_matched(events), events.weights != 0
    return np.flatnonzero(matched & used), np.flatnonzero(~matched & used)


def _extremes(events: Events, rows: np.ndarray) -> Events:
    """Of these rows, the softest jet and the longest at each level."""
    if not len(rows) or any(level.jets is None for level in events.levels().values()):
        return events[rows[:1]]
    softest = jet_momenta(events.jets("part")).pt[rows].argmin()
    return events[rows[[softest, *(events.jets(n).counts[rows].argmax() for n in LEVELS)]]]


@dataclass(frozen=True)
class Survey:
    """What must be known of the whole simulation before it is dealt."""

    matched: int
    unmatched: int
    matched_weight: float
    values: int
    dtypes: Mapping[str, np.dtype]
    extremes: Events  # Matched events that the coordinates and the row shapes must allow for.

    @classmethod
    def of(cls, simulation: Chunked, inspect: Callable[[Events, np.ndarray], None]) -> "Survey":
        """`inspect` sees each chunk and its rows on the way, which spares it a pass of its own."""
        counts, weight, values = np.zeros(2, int), 0.0, 0
        dtypes: dict[str, np.dtype] = {}
        extremes = []
        for events, rows in simulation:
            inspect(events, rows)
            matched, unmatched = _kinds(events)
            counts += len(matched), len(unmatched)
            weight += events.weights[matched].sum()
            values += values_in(events)
            for name, column in events.columns().items():
                if name.split("/")[0] in (*LEVELS, "weights"):
                    dtypes[name] = np.result_type(column, dtypes.get(name, column))
            extremes.append(_extremes(events, matched))
        candidates = Events.concatenate(extremes)
        outermost = _extremes(candidates, np.arange(len(candidates)))
        return cls(int(counts[0]), int(counts[1]), weight, values, dtypes, outermost)


class Shards:
    """A host holds the `first` shard, from which all take their scalers and shapes, and its `own`.

    Shards after the first are files in `folder`. They hold fakes and misses too.
    """

    def __init__(self, simulation: Chunked, survey: Survey, validation: float, folder: Path):
        self.survey, self.folder = survey, folder
        # A power of two, so that the usual numbers of hosts get equal shares.
        self.count = 2 ** max(math.ceil(math.log2(survey.values / chunks.MOST_VALUES)), 0)
        self.count = min(self.count, max(survey.matched // 2, 1))
        self.own = range(jax.process_index() % self.count, self.count, jax.process_count())
        if self.count > 1:
            validation = min(validation, 1 / (2 * self.count))

        held = defaultdict(list)
        for events, shard in self._dealt(simulation, validation):
            for number in (_VALIDATION, 0):
                held[number].append(events[shard == number])
            self._append(events, shard)
        self.first, self.validation = (Events.concatenate(held[n]) for n in (0, _VALIDATION))

    def _dealt(self, simulation: Chunked, share: float) -> Iterator[tuple[Events, np.ndarray]]:
        """Chunks, with each event's shard. Matched and other events are each shared out evenly."""
        totals = self.survey.matched, self.survey.unmatched
        matched = min(max(round(share * totals[0]), 1), totals[0] - 1)
        held, seen = (matched, round(matched / totals[0] * totals[1])), [0, 0]
        for events, _ in simulation:
            shard = np.full(len(events), _UNUSED)
            for kind, rows in enumerate(_kinds(events)):
                place = scattered(seen[kind] + np.arange(len(rows)), totals[kind]) - held[kind]
                number = place * self.count // max(totals[kind] - held[kind], 1)
                shard[rows] = np.where(place < 0, _VALIDATION, number)
                seen[kind] += len(rows)
            yield events, shard

    def _path(self, number: int, column: int) -> Path:
        # By position: users' column names need not suit a file system.
        return self.folder / f"{number}-{column}"

    def _append(self, events: Events, shard: np.ndarray) -> None:
        """Sorted once and then cut, since there may be a thousand shards."""
        rows = np.flatnonzero(np.isin(shard, self.own) & (shard > 0))
        if not len(rows):
            return
        rows = rows[np.argsort(shard[rows], kind="stable")]
        events, (numbers, firsts) = events[rows], np.unique(shard[rows], return_index=True)
        columns = events.columns()
        for column, (name, dtype) in enumerate(self.survey.dtypes.items()):
            level, _, key = name.partition("/")
            cuts = events.jets(level).starts[firsts] if key in _JET_COLUMNS[1:] else firsts
            pieces = np.split(columns[name].astype(dtype, copy=False), cuts[1:])
            for number, piece in zip(numbers, pieces, strict=True):
                with self._path(number, column).open("ab") as file:
                    file.write(piece.tobytes())

    def __getitem__(self, number: int) -> Events:
        if number == 0:
            return self.first
        stored = {
            name: np.fromfile(self._path(number, column), dtype)
            for column, (name, dtype) in enumerate(self.survey.dtypes.items())
        }

        def level(name: str) -> Level:
            like, jets = self.first.level(name), None
            if like.jets is not None:
                jets = Jets(*(stored[f"{name}/{key}"] for key in _JET_COLUMNS))
            features = {key: stored[f"{name}/features/{key}"] for key in like.features}
            return Level(jets, features, stored[f"{name}/passed"])

        return Events(level("part"), level("reco"), stored["weights"], self.first.radius)
