"""A reversible map from any column, continuous, discrete or mixed, to a Gaussian score."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

Column = Float[np.ndarray, " rows"]

_KNOTS = 65
_MOST_LEVELS = 256


class Quantiles(NamedTuple):
    """Linear between knots. A value that many rows share takes up a whole range of scores, so a
    continuous flow can return it exactly. Lists, since they are stored as JSON."""

    values: list[float]  # Each twice: for the two ends of its range.
    scores: list[float]
    whole: bool

    @classmethod
    def fit(cls, column: Column) -> Self:
        ordered, size = np.sort(column.astype(np.float64)), len(column)
        knots = np.unique(ordered)
        if len(knots) > min(_MOST_LEVELS, size / 2):
            levels = ndtr(np.linspace(1, -1, _KNOTS) * ndtri(0.25 / size))
            knots = np.unique(ordered[(levels * size).astype(int)])
        ranks = np.stack([np.searchsorted(ordered, knots, side) for side in ("left", "right")], 1)
        scores = ndtri(np.clip(ranks.ravel(), 0.25, size - 0.25) / size)
        return cls(np.repeat(knots, 2).tolist(), scores.tolist(), bool((ordered % 1 == 0).all()))

    def forward(self, column: Column, place: Column | float = 0.5) -> Column:
        """`place`, from 0 to 1, says where in its range of scores a shared value goes."""
        knots, ends = np.array(self.values[::2]), ndtr(np.reshape(self.scores, (-1, 2)))
        nearest = np.minimum(np.searchsorted(knots, column), len(knots) - 1)
        low, high = ends[nearest].T
        between = np.interp(column, self.values, self.scores)
        return np.where(knots[nearest] == column, ndtri(low + place * (high - low)), between)

    def inverse(self, scores: Column) -> Column:
        column = np.interp(scores, self.scores, self.values)
        return np.round(column) if self.whole else column
