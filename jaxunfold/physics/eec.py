"""The energy-energy correlator, jet by jet."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from jaxtyping import Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from jaxunfold.errors import InputError
from jaxunfold.physics.blocks import map_blocks
from jaxunfold.physics.jets import Jets

_BLOCK = 500_000  # Constituents; enough that many jets share each multiplicity.
_PAIRS = 30_000  # Pairs at a time, so that their arrays stay in cache.
_CELL_SHIFT = 46  # Leaves a float64 its exponent and 6 more bits: 64 cells an octave.


def eec(jets: Jets, edges: Float[np.ndarray, " edges"]) -> Float[np.ndarray, "jets bins"]:
    """Each jet's sum of 2 pT,i pT,j / (Σ pT)² over its pairs i < j, in bins of z = (1 − cos θ) / 2.

    Bins hold their lower edge and the last one its upper edge too, as in `numpy.histogram`.
    A jet without pairs gets zeros.
    """
    bins = _Bins(edges)
    sums = np.zeros((len(jets), bins.slots - 2))
    for rows, values in map_blocks(partial(_correlate, bins), jets, _BLOCK):
        sums[rows] = values
    return sums


def _correlate(bins: "_Bins", block: Jets) -> Float[np.ndarray, "jets bins"]:
    sums = np.zeros((len(block), bins.slots - 2))
    # With half the unit vectors, z is their squared distance: no 1 − cos θ to cancel.
    half = 0.5 / np.cosh(block.eta)
    x, y, z = half * np.cos(block.phi), half * np.sin(block.phi), 0.5 * np.tanh(block.eta)
    particles = np.stack([x, y, z, block.pt / block.spread(block.sum(block.pt))])
    for count in np.unique(block.counts[block.counts > 1]):
        alike = np.flatnonzero(block.counts == count)
        step = max(1, _PAIRS // max(count * (count // 2), bins.slots))
        for some in np.split(alike, range(step, len(alike), step)):
            index = block.starts[some, None] + np.arange(2 * count) % count
            sums[some] = _histograms(particles.take(index, axis=1), bins)
    return sums


class _Bins:
    """Finds bins from the leading bits of a value, several times faster than by bisection.

    Slot 0 is the underflow and the last slot the overflow.
    """

    def __init__(self, edges: Float[np.ndarray, " edges"]) -> None:
        edges = np.asarray(edges)
        numbers = edges.ndim == 1 and len(edges) > 1 and edges.dtype.kind in "iuf"
        if not (numbers and np.all(edges[1:] > edges[:-1])):
            raise InputError(
                "the EEC needs two or more rising bin edges, such as np.geomspace(1e-6, 1, 25)."
            )
        self.slots = len(edges) + 1
        self._ends = np.append(edges.astype(np.float64), np.inf)
        # z of a back-to-back pair may round to just above 1.
        self._ends[-2] = np.inf if edges[-1] >= 1 else np.nextafter(self._ends[-2], np.inf)
        cells = np.arange((np.float64(2).view(np.int64) >> _CELL_SHIFT) + 1)
        self._first_slot = np.searchsorted(
            self._ends, (cells << _CELL_SHIFT).view(np.float64), side="right"
        )
        self._edges_in_a_cell = np.diff(self._first_slot).max()

    def find(self, z: Float[np.ndarray, " *pairs"]) -> Int[np.ndarray, " *pairs"]:
        slot = self._first_slot.take(z.view(np.int64) >> _CELL_SHIFT, mode="clip")
        for _ in range(self._edges_in_a_cell):
            slot += z >= self._ends.take(slot, mode="clip")
        return slot


def _histograms(
    twice: Float[np.ndarray, "4 jets twice_count"], bins: _Bins
) -> Float[np.ndarray, "jets bins"]:
    """For jets of one multiplicity, each with its constituents listed twice over."""
    size = twice.shape[1]
    offsets = bins.slots * np.arange(size)[:, None, None]
    sums = np.zeros(size * bins.slots)
    for z, weights in _pairs(twice):
        slot = bins.find(z)
        slot += offsets
        sums += np.bincount(slot.ravel(), weights.ravel(), len(sums))
    return 2 * sums.reshape(size, -1)[:, 1:-1]


def _pairs(
    twice: Float[np.ndarray, "4 jets twice_count"],
) -> Iterator[
    tuple[Float[np.ndarray, "jets shifts count"], Float[np.ndarray, "jets shifts count"]]
]:
    """z and the product of pT fractions.

    Pairing i with i + 1, …, i + n / 2 round a circle meets every pair without an index array.
    """
    count = twice.shape[2] // 2
    shifted = sliding_window_view(twice, count, axis=2)
    own, step = shifted[:, :, :1], max(1, _PAIRS // count)
    for first in range(1, count // 2 + 1, step):
        stop = min(first + step, count // 2 + 1)
        other = shifted[:, :, first:stop]
        z = np.zeros(other.shape[1:])
        for axis in range(3):
            difference = other[axis] - own[axis]
            z += np.square(difference, out=difference)
        weights = other[3] * own[3]
        if 2 * (stop - 1) == count:
            weights[:, -1] /= 2  # Opposite points of the circle meet from both sides.
        yield z, weights
