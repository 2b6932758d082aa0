"""Smooth functions of a table's columns, in which a log weight can be expanded."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtri

Table = Float[np.ndarray, "columns rows"]
Design = Float[np.ndarray, "functions rows"]

_MOST_KNOTS = 24
_MOST_PRODUCTS = 80
_EVENTS_A_PRODUCT = 200
_HIGHEST_DEGREE = 4


@dataclass(frozen=True, eq=False)
class Basis:
    """1, each column's normal score and its square, linear splines, and products of the scores.

    The products are those of the scores' principal components, and carry the correlations. Every
    function is constant beyond the range of the table that the basis was fitted to.
    """

    knots: list[Float[np.ndarray, " knots"]]
    scores: list[Float[np.ndarray, " knots"]]
    axes: Float[np.ndarray, "components columns"]
    products: list[tuple[int, ...]]

    @classmethod
    def fit(cls, table: Table, events: float) -> Self:
        """As fine as a sample of this many effective `events` can determine."""
        events = round(events)  # So that the scale of the weights cannot tip a threshold.
        count = int(np.clip(0.9 * (events / len(table)) ** (1 / 3), 3, _MOST_KNOTS))
        levels = (1 - np.cos(np.linspace(0, np.pi, count))) / 2  # Denser in the tails.
        knots, scores = [], []
        for values in np.sort(table, axis=1):
            knots.append(np.unique(values[np.round(levels * (len(values) - 1)).astype(int)]))
            ranks = sum(np.searchsorted(values, knots[-1], side) for side in ("left", "right"))
            # Halved, so that a fourth power is no larger than 6.
            scores.append(ndtri(np.clip(ranks / (2 * len(values)), 1e-3, 1 - 1e-3)) / 2)
        scored = np.stack([np.interp(*each) for each in zip(table, knots, scores, strict=True)])
        variances, directions = np.linalg.eigh(scored @ scored.T / scored.shape[1])
        axes = (directions / np.sqrt(4 * variances + 0.1)).T[::-1]
        products = _products(len(table), min(events / _EVENTS_A_PRODUCT, _MOST_PRODUCTS))
        return cls(knots, scores, axes, products)

    @property
    def leading(self) -> int:
        """The functions up to here give the total, and each column's location and width."""
        return 1 + 2 * len(self.knots)

    def covers(self, table: Table) -> Bool[np.ndarray, " rows"]:
        """The rows within the range of every column that varies."""
        low, high = np.array([knots[[0, -1]] for knots in self.knots]).T[..., None]
        return ((low <= table) & (table <= high) | (low == high)).all(0)

    def __len__(self) -> int:
        return self.leading + sum(map(len, self.knots)) + len(self.products)

    def __call__(self, table: Table) -> Design:
        columns, rows = table.shape
        design = np.zeros((len(self), rows), np.float32)
        design[0], start, every = 1, self.leading, np.arange(rows)
        for number, (values, knots) in enumerate(zip(table, self.knots, strict=True)):
            place = np.interp(values, knots, np.arange(len(knots)))
            below = place.astype(np.intp)
            above = np.minimum(below + 1, len(knots) - 1)
            share, scores = place - below, self.scores[number]
            design[start + above, every] = share
            design[start + below, every] = 1 - share
            design[1 + number] = scores[below] + share * (scores[above] - scores[below])
            start += len(knots)
        scored = design[1 : 1 + columns]
        design[1 + columns : self.leading] = scored**2 - 0.25
        components = np.clip(self.axes.astype(np.float32) @ scored, -1.5, 1.5)
        for row, factors in zip(design[start:], self.products, strict=True):
            np.prod(components[list(factors)], axis=0, out=row)
        return design


def _products(columns: int, budget: float) -> list[tuple[int, ...]]:
    """Pairs of as many leading components as fit, then higher degrees while all of one fit."""
    if columns == 1:
        return []
    used = max(count for count in range(columns + 1) if comb(count + 1, 2) <= budget)
    products: list[tuple[int, ...]] = []
    for degree in range(2, _HIGHEST_DEGREE + 1):
        more = list(combinations_with_replacement(range(used), degree))
        if len(products) + len(more) > budget:
            break
        products += more
    return products
