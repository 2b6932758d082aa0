"""The histograms to publish: their bins, their units and their covariances."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.binning import DEFAULT_BINS, default_edges, open_ended, table_edges
from jaxunfold.analysis.export import names
from jaxunfold.analysis.histograms import Histogram
from jaxunfold.analysis.result import Result
from jaxunfold.errors import InputError, located

# Names, or for each name (a tuple of names) its bins or a finished histogram.
Binnings = Mapping[Any, Any] | Iterable[str] | None
MOST_BINS = 2000  # A covariance of this many bins takes 32 MB.


@dataclass(frozen=True)
class Units:
    """By default a bin holds events, in the units of the measured weights."""

    normalised: bool = False
    density: bool = False  # Divide by the bin's width.
    luminosity: float | None = None  # In 1/pb: gives cross sections in pb.

    def __post_init__(self) -> None:
        if self.luminosity is not None and not 0 < self.luminosity < np.inf:
            raise InputError(f"luminosity is {self.luminosity}. Give a positive one, in 1/pb.")
        if self.normalised and self.luminosity is not None:
            raise InputError("a normalised histogram has no luminosity. Give one of the two.")


@dataclass(frozen=True)
class Distribution:
    """`covariances` holds the families that add up to the total."""

    name: str
    observables: tuple[str, ...]
    axes: tuple[Float[np.ndarray, " edges"], ...]
    values: Float[np.ndarray, "*bins"]
    covariances: Mapping[str, Float[np.ndarray, "bins bins"]]
    quantity: str
    unit: str
    density: bool
    outside: float

    @property
    def covariance(self) -> Float[np.ndarray, "bins bins"]:
        return np.sum(list(self.covariances.values()), axis=0)


def select(result: Result, binnings: Binnings, units: Units) -> list[Distribution]:
    if not result.level("part").passed.any():
        raise InputError("no event passes at particle level. Loosen the cuts.")
    if binnings is None:
        binnings = [*result.metadata.get("bins", {}).get("part", ())] or names.published(result)
    if not isinstance(binnings, Mapping):
        binnings = dict.fromkeys([binnings] if isinstance(binnings, str) else binnings)
    if not binnings:
        raise InputError("there is nothing to histogram. Name an observable.")
    axes = {key: key if isinstance(key, tuple) else (key,) for key in binnings}
    # All at once, so that one clustering serves.
    result.table({name for each in axes.values() for name in each} & set(result.names()))
    titles = names.distinct("_vs_".join(each) for each in axes.values())
    found = []
    for title, (key, bins) in zip(titles, binnings.items(), strict=True):
        with located(title):
            histogram = bins if isinstance(bins, Histogram) else _histogram(result, key, bins)
            found.append(_in_units(title, axes[key], histogram, units))
    return found


def _histogram(result: Result, key: str | tuple[str, ...], bins: Any) -> Histogram:
    if isinstance(key, str):
        return result.histogram(key, _default_bins(result, key) if bins is None else bins)
    if bins is None or (isinstance(bins, tuple | list) and len(bins) == len(key)):
        given = [None] * len(key) if bins is None else bins
        bins = [
            _default_bins(result, k) if b is None else b for k, b in zip(key, given, strict=True)
        ]
    return result.histogram(key, bins)


def _default_bins(result: Result, name: str) -> Any:
    """Those of the report. Inside one of IBU's bins a result has the simulation's shape."""
    if unfolded := result.metadata.get("bins", {}).get("part", {}).get(name):
        return open_ended(unfolded)
    if result.level("part").jets is None:
        edges = table_edges(name, result.values(name), result.weights)
    elif name in result.names():
        edges = default_edges(result.values(name), weights=result.weights)
    else:
        return DEFAULT_BINS
    # To a hundredth of a bin, so that a table's edges can be read.
    return edges.round(max(1, int(np.ceil(-np.log10(np.diff(edges).min() / 100)))))


def _in_units(
    name: str, observables: tuple[str, ...], histogram: Histogram, units: Units
) -> Distribution:
    if histogram.values.size > MOST_BINS:
        raise InputError(
            f"it has {histogram.values.size:,} bins, and a covariance is written for at most "
            f"{MOST_BINS:,}. Use fewer, or publish the per-event table."
        )
    outside = histogram.outside + histogram.undefined
    if units.normalised and not histogram.normalised:
        histogram = histogram.normalise()
    if histogram.normalised:
        quantity, unit, divisor = "Fraction", "", 1.0
    elif units.luminosity is not None:
        quantity, unit, divisor = "Cross section", "pb", units.luminosity
    else:
        quantity, unit, divisor = "Events", "", 1.0
    sizes = reduce(np.multiply.outer, map(np.diff, histogram.axes))
    if units.density and not np.isfinite(sizes).all():
        raise InputError("an open-ended bin has no density. Give finite edges.")
    factors = 1 / (divisor * (sizes if units.density else np.ones(sizes.shape)))
    return Distribution(
        name,
        observables if len(observables) == len(histogram.axes) else histogram.names,
        histogram.axes,
        histogram.values * factors,
        {
            family: histogram.covariances[family] * np.outer(factors, factors)
            for family in histogram.added_families
        },
        quantity,
        unit,
        units.density,
        outside,
    )
