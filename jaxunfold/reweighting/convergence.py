"""Histograms along the iterations, and the number of iterations that they call for."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.histograms import find_cells
from jaxunfold.reweighting.samples import Columns

PILOTS = 4
_BINS = 10
_THRESHOLD = 0.4  # In standard deviations.
# Slow changes hide in the noise. Going on costs variance, which the bootstraps do see.
_MARGIN, _FEWEST = 2.5, 8
_RULE = (
    f"{_MARGIN} times the number at which a pilot run on bootstraps comes to rest, and at least "
    f"{_FEWEST}. At rest, half as many iterations again move its histograms by less than "
    f"{_THRESHOLD} of their uncertainty, or else least."
)


def even_edges(values: np.ndarray) -> Float[np.ndarray, " edges"]:
    """Bins that hold equal numbers of the values, as far as repeated ones allow."""
    inner = np.unique(np.quantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
    return np.concatenate([[-np.inf], inner[inner > values.min()], [np.inf]])


class Spectra:
    """The histogram of each column, end to end, under any weights."""

    def __init__(self, columns: Columns, edges: Mapping[str, np.ndarray]) -> None:
        self.edges = edges
        self._sizes = [len(axis) - 1 for axis in edges.values()]
        self._cells = [
            find_cells([columns[name]], [axis]).astype(np.min_scalar_type(len(axis)))
            for name, axis in edges.items()
        ]

    def __call__(self, weights: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " bins"]:
        pairs = zip(self._cells, self._sizes, strict=True)
        return np.concatenate([np.bincount(cells, weights, size)[:size] for cells, size in pairs])

    def split(self, histograms: Float[np.ndarray, "... bins"]) -> dict[str, np.ndarray]:
        pieces = np.split(histograms, np.cumsum(self._sizes)[:-1], axis=-1)
        return dict(zip(self.edges, pieces, strict=True))


class Choice(NamedTuple):
    iterations: int
    settled: bool
    changes: list[float]  # Still to come after 1, 2, ... iterations, in standard deviations.

    def note(self) -> str:
        if self.settled:
            return f"{self.iterations} iterations were chosen from the data alone."
        return (
            f"The result still moves at the limit of {self.iterations} iterations. Raise "
            "max_iterations to remove more of the prior."
        )

    def record(self) -> dict[str, Any]:
        label = "Change still to come / uncertainty"
        return {"rule": _RULE, "label": label, "values": self.changes, "threshold": _THRESHOLD}


def choose(pilot: Iterable[Mapping[str, Float[np.ndarray, "members bins"]]], most: int) -> Choice:
    """From each iteration's histograms of a few bootstraps. It takes only those it needs."""
    seen = []
    changes: list[float] = []
    for histograms in pilot:
        seen.append(histograms)
        candidate = len(changes) + 1
        if len(seen) == candidate + (candidate + 1) // 2:
            squares = [_change(seen[candidate - 1][name], now) for name, now in histograms.items()]
            # The worst of many features is noisy, so it may move twice as far as their mean.
            changes.append(max(sum(squares) / len(squares), max(squares) / 4, 0) ** 0.5)
            if changes[-1] < _THRESHOLD or _MARGIN * candidate >= most:
                break
    # Changes that grow again are a drift away from the answer.
    rest = 1 + int(np.argmin(changes))
    iterations = min(max(math.ceil(_MARGIN * rest), _FEWEST), most)
    return Choice(iterations, min(changes) < _THRESHOLD or iterations < most, changes)


def _change(before: np.ndarray, after: np.ndarray) -> float:
    """The squared mean change over the variance, less the noise of that mean."""
    sizes = np.abs(before).mean(0)
    scale = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    step = after - before
    real = step.mean(0) ** 2 - step.var(0, ddof=1) / len(step)
    variance = before.var(0, ddof=1) @ scale
    return float(real @ scale / variance) if variance > 0 else 0.0
