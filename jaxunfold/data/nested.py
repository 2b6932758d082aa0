"""One form for flat, padded and ragged columns, whichever library read them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import awkward as ak
import numpy as np
from jaxtyping import Int, Shaped

from jaxunfold.errors import InputError

_BLOCK = 1 << 14


@dataclass(frozen=True, eq=False)
class Nested:
    """Values end to end, with the lengths of the lists around them, the outermost first."""

    values: Shaped[np.ndarray, " items"]
    counts: tuple[Int[np.ndarray, " lists"], ...] = ()
    padded: bool = False  # From a rectangular array, or one with None: lists may end in filling.

    @classmethod
    def of(cls, column: Any) -> Self:
        """From a NumPy or Awkward array. A missing number is NaN and a missing list is empty."""
        if isinstance(column, cls):
            return column
        if isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1:
            column = ak.from_iter(column)  # Lists in the cells of pandas or HDF5.
        if not isinstance(column, ak.Array):
            shape = column.shape
            lists = np.cumprod(shape)[:-1]
            counts = [np.broadcast_to(width, n) for width, n in zip(shape[1:], lists, strict=True)]
            return cls(_filled(column).reshape(-1), tuple(counts), padded=len(shape) > 1)
        counts, padded = [], False
        while column.ndim > 1:
            if column.layout.is_option:
                column = ak.fill_none(column, [], axis=0)
            padded = column.layout.is_regular
            counts.append(ak.num(column, axis=1).to_numpy())
            column = ak.flatten(column, axis=1)
        values = column.to_numpy()
        return cls(_filled(values), tuple(counts), padded or np.ma.is_masked(values))

    def __len__(self) -> int:
        return len(self.counts[0] if self.counts else self.values)

    @property
    def depth(self) -> int:
        return len(self.counts)

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    @cached_property
    def _shortest(self) -> float:
        return int(self.counts[-1].min()) if len(self.counts[-1]) else np.inf

    @cached_property
    def _entries(self) -> list[np.ndarray]:
        """Lists of one length, entry by entry. In blocks, so that memory is read only once."""
        table = self.values.reshape(len(self.counts[-1]), -1)
        entries = [np.empty(len(table), table.dtype) for _ in range(table.shape[1])]
        for start in range(0, len(table), _BLOCK):
            for entry, values in zip(entries, table[start : start + _BLOCK].T, strict=True):
                entry[start : start + _BLOCK] = values
        return entries

    def holding(self, values: np.ndarray) -> Self:
        return replace(self, values=values)

    def is_shaped_like(self, other: "Nested") -> bool:
        same = self.depth == other.depth and len(self.values) == len(other.values)
        return same and all(map(np.array_equal, self.counts, other.counts, strict=True))

    def component(self, index: int) -> Self:
        """Entry `index` of every innermost list."""
        if not self.counts or self._shortest <= index:
            held = f"as few as {self._shortest} values" if self.counts else "single numbers"
            raise InputError(f"there is no entry [{index}]: it holds {held}. Count from 0.")
        widths = self.counts[-1]
        if len(widths) and self._shortest * len(widths) == len(self.values):
            values = self._entries[index]
        else:
            values = self.values[np.cumsum(widths) - widths + index]
        return replace(self, values=values, counts=self.counts[:-1])


def _filled(values: np.ndarray) -> np.ndarray:
    if np.ma.is_masked(values) and values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(np.result_type(values, np.float32)), np.nan)
    return np.asarray(values)
