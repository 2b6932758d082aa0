"""Jets as flat arrays of massless constituents."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from jaxunfold.errors import InputError

Rows = slice | Int[np.ndarray, " rows"] | Bool[np.ndarray, " jets"]


def ranks_within(counts: Int[np.ndarray, " groups"]) -> Int[np.ndarray, " items"]:
    """0, 1, … within each of several groups laid end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def checked_counts(values: ArrayLike) -> Int[np.ndarray, " jets"]:
    counts = np.asarray(values)
    if counts.ndim != 1 or counts.dtype.kind not in "iuf":
        raise InputError("counts must hold one number for each jet.")
    if not np.all(np.isfinite(counts) & (counts >= 0) & (counts == np.floor(counts))):
        raise InputError("counts must be whole numbers, 0 or more. Use 0 for a missing jet.")
    return counts.astype(np.int64, copy=False)


@dataclass(frozen=True, eq=False)
class Jets:
    """Constituents, jet after jet, in GeV and radians."""

    counts: Int[np.ndarray, " jets"]
    pt: Float[np.ndarray, " constituents"]
    eta: Float[np.ndarray, " constituents"]
    phi: Float[np.ndarray, " constituents"]

    def __post_init__(self) -> None:
        object.__setattr__(self, "counts", checked_counts(self.counts))
        total = int(self.counts.sum())
        for name in ("pt", "eta", "phi"):
            values = np.asarray(getattr(self, name))
            if values.shape != (total,) or values.dtype.kind not in "iuf":
                raise InputError(
                    f"counts add up to {total} constituents, but {name} holds {values.dtype} of "
                    f"shape {values.shape}. Give one flat array of numbers, jet after jet."
                )
            floats = values.astype(np.result_type(values, np.float32), copy=False)
            object.__setattr__(self, name, floats)

    @classmethod
    def from_padded(
        cls, pt: ArrayLike, eta: ArrayLike, phi: ArrayLike, mask: ArrayLike | None = None
    ) -> Self:
        """From [jets, slots] arrays. `mask` marks real constituents; the default is pt ≠ 0."""
        columns = [np.asarray(values) for values in (pt, eta, phi)]
        real = columns[0] != 0 if mask is None else np.asarray(mask, bool)
        if real.ndim != 2 or any(values.shape != real.shape for values in columns):
            raise InputError("pt, eta, phi and mask must share one shape, [jets, slots].")
        return cls(real.sum(1), *(values[real] for values in columns))

    @classmethod
    def concatenate(cls, pieces: Sequence["Jets"]) -> Self:
        names = ("counts", "pt", "eta", "phi")
        return cls(*(np.concatenate([getattr(p, name) for p in pieces]) for name in names))

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: Rows) -> "Jets":
        counts = self.counts[rows]
        index = np.repeat(self.starts[rows], counts) + ranks_within(counts)
        return Jets(counts, self.pt[index], self.eta[index], self.phi[index])

    @cached_property
    def starts(self) -> Int[np.ndarray, " jets"]:
        return np.cumsum(self.counts) - self.counts

    def spread(self, values: Shaped[np.ndarray, "jets ..."]) -> Shaped[np.ndarray, "items ..."]:
        """Repeat each jet's value for all its constituents."""
        return np.repeat(values, self.counts, axis=0)

    def sum(self, values: Float[np.ndarray, " constituents"]) -> Float[np.ndarray, " jets"]:
        """Add up a value over each jet's constituents, in float64."""
        totals = np.zeros(len(self))
        filled = self.counts > 0
        totals[filled] = np.add.reduceat(values, self.starts[filled], dtype=np.float64)
        return totals

    def keep(self, jets: Bool[np.ndarray, " jets"]) -> "Jets":
        """The same rows, with all other jets emptied."""
        kept = self.spread(jets)
        return Jets(self.counts * jets, self.pt[kept], self.eta[kept], self.phi[kept])

    def by_falling_pt(self) -> "Jets":
        jet = self.spread(np.arange(len(self)))
        if not np.any((np.diff(self.pt) > 0) & (np.diff(jet) == 0)):
            return self
        order = np.lexsort((-self.pt, jet))
        return Jets(self.counts, self.pt[order], self.eta[order], self.phi[order])
