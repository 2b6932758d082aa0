"""Collision events with any number of jets, between reading and pairing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from jaxunfold.data.events import Level
from jaxunfold.data.matching import Axes
from jaxunfold.errors import InputError
from jaxunfold.physics.jets import ranks_within
from jaxunfold.physics.kinematics import jet_momenta


@dataclass(frozen=True, eq=False)
class Collection:
    """The jets of one level, event after event."""

    level: Level
    sizes: Int[np.ndarray, " events"]
    # What pairs them, a value a jet: `match`, and a stored direction as `eta` and `phi`.
    hints: Mapping[str, np.ndarray] = field(default_factory=dict)
    one_per_row: bool = False  # Each row of the source is one jet, which may not have passed.

    @classmethod
    def of_rows(cls, level: Level, hints: Mapping[str, np.ndarray] | None = None) -> Self:
        return cls(level, np.ones(len(level), int), hints or {}, one_per_row=True)

    @property
    def starts(self) -> Int[np.ndarray, " events"]:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def axes(self) -> Axes:
        """NaN for jets that did not pass."""
        known = {**self.level.features, **self.hints}
        if not {"eta", "phi"} <= set(known):
            if self.level.jets is None:
                raise InputError("pairing by ΔR needs constituents, or the features eta and phi.")
            known = jet_momenta(self.level.jets)._asdict()
        eta, phi = (np.where(self.level.passed, known[name], np.nan) for name in ("eta", "phi"))
        return Axes(self.sizes, eta, phi)

    def take(self, events: Int[np.ndarray, " rows"]) -> Self:
        """The jets of these events; none for −1."""
        sizes = np.append(self.sizes, 0)[events]
        jets = np.repeat(np.append(self.starts, 0)[events], sizes) + ranks_within(sizes)
        hints = {name: values[jets] for name, values in self.hints.items()}
        return replace(self, level=self.level[jets], sizes=sizes, hints=hints)

    @staticmethod
    def concatenate(pieces: Sequence["Collection"]) -> "Collection":
        return Collection(
            Level.concatenate([piece.level for piece in pieces]),
            np.concatenate([piece.sizes for piece in pieces]),
            {name: np.concatenate([p.hints[name] for p in pieces]) for name in pieces[0].hints},
            pieces[0].one_per_row,
        )


@dataclass(frozen=True, eq=False)
class Batch:
    collections: Mapping[str, Collection]
    # A value an event along the last axis: `weights`, `replicas/NAME`, and `id` as [fields, n].
    columns: Mapping[str, Float[np.ndarray, "*members events"]] = field(default_factory=dict)
    radius: float | None = None  # As the file or its layout has it.
    sentinel: float | None = None  # What fills the row of a missing jet.

    def __len__(self) -> int:
        return len(next(iter(self.collections.values())).sizes)

    def __getitem__(self, rows: slice) -> Self:
        return self.take(np.arange(len(self))[rows])

    def take(self, events: Int[np.ndarray, " rows"]) -> Self:
        """These events. For −1 there are no jets, and the columns hold 0."""
        columns = {
            name: np.insert(values, len(self), 0, axis=-1)[..., events]
            for name, values in self.columns.items()
        }
        collections = {name: jets.take(events) for name, jets in self.collections.items()}
        return replace(self, collections=collections, columns=columns)

    @staticmethod
    def concatenate(pieces: Sequence["Batch"]) -> "Batch":
        first = pieces[0]
        return replace(
            first,
            collections={
                name: Collection.concatenate([piece.collections[name] for piece in pieces])
                for name in first.collections
            },
            columns={name: np.hstack([p.columns[name] for p in pieces]) for name in first.columns},
        )
