"""The triangular discriminator Δ between two distributions, and its statistical floor."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxunfold.analysis.histograms import Histogram
from jaxunfold.errors import InputError


class Distance(NamedTuple):
    delta: float
    floor: float


def delta(first: ArrayLike, second: ArrayLike) -> float:
    """Δ = 1000 · ½ Σ (p − q)² / (p + q) of two arrays of bin contents, each normalised first.

    It runs from 0 to 1000, and is NaN if either has no positive total. A bin of negative net
    weight enters the denominator by its size, so it adds to Δ and cannot cancel another bin.
    """
    p, q = np.asarray(first, np.float64), np.asarray(second, np.float64)
    if p.shape != q.shape:
        raise InputError(f"histograms have shapes {p.shape} and {q.shape}. Use the same bins.")
    if not (p.sum() > 0 and q.sum() > 0):
        return np.nan
    p, q = p / p.sum(), q / q.sum()
    size = np.abs(p) + np.abs(q)
    filled = size > 0
    return float(500 * np.sum((p - q)[filled] ** 2 / size[filled]))


def floor(bins: int, first_size: float, second_size: float) -> float:
    """The mean Δ between two independent samples of one distribution, of these effective sizes."""
    if min(first_size, second_size) <= 0:
        return np.nan
    return 250 * (bins - 1) * (1 / first_size + 1 / second_size)


def compare(first: Histogram, second: Histogram) -> Distance:
    """Δ and its floor. Weight outside the bins counts as one more bin, and so does NaN."""
    alike = map(np.array_equal, first.axes, second.axes, strict=True)
    if len(first.axes) != len(second.axes) or not all(alike):
        raise InputError("the histograms have different edges. Use the same bins.")
    filled = np.count_nonzero((first.cells != 0) | (second.cells != 0))
    return Distance(
        delta(first.cells, second.cells),
        floor(int(filled), first.effective_size, second.effective_size),
    )
