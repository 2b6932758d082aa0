"""Weighted histograms that carry a covariance for each source of uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from jaxunfold.analysis import labels
from jaxunfold.errors import InputError

if TYPE_CHECKING:
    import hist

STATISTICAL = "statistical"
SQUARED_WEIGHTS = "squared_weights"
# A histogram's cells are its bins, flattened, and then these two, so that no row is lost.
OUTSIDE, UNDEFINED = -2, -1

Cells = Float[np.ndarray, " cells"]


def checked_edges(bins: ArrayLike) -> Float[np.ndarray, " edges"]:
    try:
        edges = np.asarray(bins, np.float64)
    except TypeError, ValueError:
        edges = np.empty(0)
    if edges.ndim != 1 or len(edges) < 2 or not np.all(edges[1:] > edges[:-1]):
        raise InputError(f"bins = {bins!r}: give a number of bins, or two or more rising edges.")
    return edges


def count_cells(edges: Sequence[np.ndarray]) -> int:
    return int(np.prod([len(axis) - 1 for axis in edges])) + 2


def find_cells(
    columns: Sequence[np.ndarray], edges: Sequence[np.ndarray]
) -> Int[np.ndarray, " rows"]:
    """Each row's cell. As in NumPy, a bin holds its lower edge, and the last one both edges."""
    cell = np.zeros(len(columns[0]), np.intp)
    inside, undefined = np.ones(len(cell), bool), np.zeros(len(cell), bool)
    for values, axis in zip(columns, edges, strict=True):
        cell = cell * (len(axis) - 1) + np.searchsorted(axis[1:-1], values, side="right")
        inside &= (values >= axis[0]) & (values <= axis[-1])
        undefined |= np.isnan(values)
    cell[~inside] = count_cells(edges) + OUTSIDE
    cell[undefined] = count_cells(edges) + UNDEFINED
    return cell


def effective_size(weights: Float[np.ndarray, " events"]) -> float:
    """(Σw)² / Σw²: as many unweighted events would be as precise."""
    squares = np.square(weights).sum()
    return float(weights.sum() ** 2 / squares) if squares > 0 else 0.0


def _shares(sums: np.ndarray, counted: Cells) -> np.ndarray:
    total = (sums @ counted)[..., None]
    return np.divide(sums, total, out=np.zeros(sums.shape), where=total != 0)


@dataclass(frozen=True)
class ReplicaSpread:
    """The spread of alternative histograms about their mean.

    That of `systematic` shifts, and of a lone histogram, is about the nominal.
    """

    draws: Float[np.ndarray, "replicas cells"]
    nominal: Cells
    systematic: bool = False

    @property
    def is_sampled(self) -> bool:
        """Whether the covariance is an estimate from random draws, with an error of its own."""
        return not self.systematic and len(self.draws) > 1

    def normalised(self, counted: Cells) -> Self:
        draws, nominal = _shares(self.draws, counted), _shares(self.nominal, counted)
        return replace(self, draws=draws, nominal=nominal)

    def _deviations(self) -> Float[np.ndarray, "replicas cells"]:
        if not self.is_sampled:
            return (self.draws - self.nominal) / np.sqrt(len(self.draws))
        return (self.draws - self.draws.mean(0)) / np.sqrt(len(self.draws) - 1)

    def variance(self) -> Cells:
        return np.square(self._deviations()).sum(0)

    def covariance(self) -> Float[np.ndarray, "cells cells"]:
        deviations = self._deviations()
        return deviations.T @ deviations


@dataclass(frozen=True)
class EventSpread:
    """Poisson fluctuations of independent events, each of which may fill several cells.

    The covariance is `products` − (`shift` ⊗ `pull` + `pull` ⊗ `shift`). The second term comes
    from normalising; kept apart, it leaves the first sparse for histograms with many bins.
    """

    products: sparse.csr_array
    nominal: Cells
    shift: Cells
    pull: Cells

    @classmethod
    def of(cls, sums: sparse.csr_array | np.ndarray, nominal: Cells) -> Self:
        """From what each event adds to each cell, [events, cells]."""
        zeros = np.zeros(len(nominal))
        return cls(sparse.csr_array(sums.T @ sums), nominal, zeros, zeros)

    def normalised(self, counted: Cells) -> Self:
        total, shares = self.nominal @ counted, _shares(self.nominal, counted)
        products = self.products * (total**-2.0 if total else 0.0)
        with_total = products @ counted
        return type(self)(
            products, shares, shares, with_total - shares * (with_total @ counted) / 2
        )

    def variance(self) -> Cells:
        return np.maximum(self.products.diagonal() - 2 * self.shift * self.pull, 0)

    def covariance(self) -> Float[np.ndarray, "cells cells"]:
        cross = np.outer(self.shift, self.pull)
        return self.products.toarray() - cross - cross.T


@dataclass(frozen=True, eq=False, repr=False)
class Histogram:
    """Sums of weights in bins. Covariances are [bins, bins], with bins flattened in C order."""

    names: tuple[str, ...]
    axes: tuple[Float[np.ndarray, " edges"], ...]
    cells: Cells
    spreads: Mapping[str, ReplicaSpread | EventSpread]
    effective_size: float
    normalised: bool = False

    def __repr__(self) -> str:
        return f"Histogram({', '.join(self.names)}; bins {self.values.shape}; {list(self.spreads)})"

    @property
    def edges(self) -> np.ndarray | tuple[np.ndarray, ...]:
        """One array in one dimension, otherwise one for each axis."""
        return self.axes[0] if len(self.axes) == 1 else self.axes

    @property
    def values(self) -> Float[np.ndarray, "*bins"]:
        return self._binned(self.cells)

    @property
    def outside(self) -> float:
        """The share of the weight that lies outside the bins."""
        return float(_shares(self.cells, np.ones(len(self.cells)))[OUTSIDE])

    @property
    def undefined(self) -> float:
        """The share of the weight for which the observable is NaN."""
        return float(_shares(self.cells, np.ones(len(self.cells)))[UNDEFINED])

    @cached_property
    def covariances(self) -> dict[str, Float[np.ndarray, "bins bins"]]:
        return {
            family: spread.covariance()[:OUTSIDE, :OUTSIDE]
            for family, spread in self.spreads.items()
        }

    @property
    def covariance(self) -> Float[np.ndarray, "bins bins"]:
        """The total over all families but the squared-weights estimates."""
        return np.sum([self.covariances[family] for family in self.added_families], axis=0)

    @cached_property
    def variances(self) -> dict[str, Float[np.ndarray, "*bins"]]:
        return {family: self._binned(spread.variance()) for family, spread in self.spreads.items()}

    @property
    def errors(self) -> Float[np.ndarray, "*bins"]:
        """The square root of the total variance, in the shape of `values`."""
        return np.sqrt(np.sum([self.variances[family] for family in self.added_families], axis=0))

    def normalise(self, *, within_bins: bool = True) -> Self:
        """Shares of the weight in the bins, or else of all the weight. Zeros if there is none."""
        if self.normalised:
            raise InputError("the histogram is normalised already. Start from the absolute one.")
        counted = np.ones(len(self.cells))
        counted[OUTSIDE:] = not within_bins
        spreads = {family: spread.normalised(counted) for family, spread in self.spreads.items()}
        return replace(self, cells=_shares(self.cells, counted), spreads=spreads, normalised=True)

    def equivalent_size(self) -> float:
        """How many single, unweighted entries would give a shape as precise as this one."""
        shares = self.normalise(within_bins=False)
        filled = shares.cells > 0
        variance = sum(shares.spreads[family].variance() for family in self.added_families)
        noise = np.sum(np.asarray(variance)[filled] / shares.cells[filled])
        return float((filled.sum() - 1) / noise) if noise > 1e-12 else self.effective_size

    def to_hist(self) -> "hist.Hist":
        """The values and the total variance of each bin, as a `hist.Hist`."""
        import hist

        axes = [
            hist.axis.Variable(
                edges,
                name=name if self.names.count(name) == 1 else "",
                label=labels.axis_title(name),
                flow=False,
            )
            for name, edges in zip(self.names, self.axes, strict=True)
        ]
        converted = hist.Hist(*axes, storage=hist.storage.Weight())
        converted[...] = np.stack([self.values, self.errors**2], axis=-1)
        return converted

    def _binned(self, cells: Cells) -> Float[np.ndarray, "*bins"]:
        return cells[:OUTSIDE].reshape([len(axis) - 1 for axis in self.axes])

    @property
    def added_families(self) -> list[str]:
        """The families that make up the total."""
        # A squared-weights estimate measures the same thing as the bootstrap beside it.
        return [family for family in self.spreads if not family.startswith(SQUARED_WEIGHTS)]
