"""Regions that reweighting cannot describe: data without simulation, and negative net weight."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxunfold.errors import InputError
from jaxunfold.physics.kinematics import wrap
from jaxunfold.reweighting.samples import Columns, Samples

UNSUPPORTED = "unsupported"
NEGATIVE = "negative"
_FEWEST_EVENTS = 10
_SIGNIFICANCE = 4  # Standard deviations of a negative sum, which many intervals compete for.
_TOLERANCE = 0.02  # Data this many standard deviations from a simulated value count as covered.
_DESCRIBED_FEATURES = 3


class Region(NamedTuple):
    kind: str
    sample: str
    ranges: Mapping[str, tuple[float, float]]
    events: int
    share: float  # Its net weight over the sample's.

    @classmethod
    def around(
        cls, kind: str, sample: str, columns: Columns, weights: np.ndarray, rows: np.ndarray
    ) -> "Region":
        """The rows' ranges in the few features that tell them best from the rest."""
        ranges = {name: (float(v[rows].min()), float(v[rows].max())) for name, v in columns.items()}
        inside = {
            name: np.mean((columns[name] >= low) & (columns[name] <= high))
            for name, (low, high) in ranges.items()
        }
        telling = {
            n: ranges[n] for n in sorted(inside, key=inside.__getitem__)[:_DESCRIBED_FEATURES]
        }
        return cls(
            kind, sample, telling, int(rows.sum()), float(weights[rows].sum() / weights.sum())
        )

    def __str__(self) -> str:
        place = ", ".join(
            f"{low:.4g} ≤ {name} ≤ {high:.4g}" for name, (low, high) in self.ranges.items()
        )
        if self.kind == NEGATIVE:
            return (
                f"The net weight of the {self.sample} is negative for {place} "
                f"({self.events:,} events). The result is not reliable there."
            )
        return (
            f"The simulation has no support for {self.events:,} measured events "
            f"({self.share:.2%} of the weight) with {place}. The result lacks them."
        )

    def record(self) -> dict[str, Any]:
        return self._asdict() | {"ranges": {name: list(pair) for name, pair in self.ranges.items()}}


def unsupported(samples: Samples, angles: Mapping[str, float]) -> tuple[np.ndarray, list[Region]]:
    """Measured rows beyond the range of a simulated feature or in a gap of it, and where."""
    weights = samples.weights.measured
    counted = samples.weights.simulation[samples.has_reco] != 0
    # If the simulation is right, a gap between two of its values holds this many on average.
    usual = len(weights) / counted.sum()
    crowd = _FEWEST_EVENTS + usual * np.clip(counted.sum() / 20, 20, 100)
    found, regions = np.zeros(len(weights), bool), []
    for name, measured in samples.measured.items():
        simulated = samples.reco[name][counted]
        if name in angles:
            simulated, measured = wrap(simulated, angles[name]), wrap(measured, angles[name])
        for rows in _crowded_gaps(simulated, measured, crowd):
            if (rows & ~found).sum() > rows.sum() / 2 and is_unexplained(samples, rows):
                regions.append(Region.around(UNSUPPORTED, "data", {name: measured}, weights, rows))
            found |= rows
    return found, regions


def is_unexplained(samples: Samples, rows: Bool[np.ndarray, " measured"]) -> bool:
    """Whether these rows, which have no simulation, hold more data than background."""
    weights, background = samples.weights.measured, slice(samples.data_size, None)
    if not rows[background].any():
        return bool(rows.any())
    inside = weights[rows]
    if inside.sum() < weights[background].sum() / 2:
        raise InputError(
            "background: most of it lies where there are neither data nor simulated events. "
            "Check its units and selection."
        )
    return bool(inside.sum() > _SIGNIFICANCE * np.linalg.norm(inside))


def _crowded_gaps(
    simulated: np.ndarray, measured: np.ndarray, crowd: float
) -> Iterator[Bool[np.ndarray, " measured"]]:
    values = np.sort(simulated).astype(np.float64)
    tolerance = max(_TOLERANCE * values.std(), 2e-7 * np.abs(values[[0, -1]]).max())
    bounds = np.concatenate([[-np.inf], values, [np.inf]])
    gaps = np.flatnonzero(np.diff(bounds) > 2 * tolerance)
    lows, highs = bounds[gaps] + tolerance, bounds[gaps + 1] - tolerance
    ordered = np.sort(measured).astype(np.float64)
    counts = np.searchsorted(ordered, highs) - np.searchsorted(ordered, lows, side="right")
    crowded = (counts >= crowd) | (counts == len(measured)) & np.isinf(highs - lows)
    for low, high in zip(lows[crowded], highs[crowded], strict=True):
        yield (measured > low) & (measured < high)


def negative(samples: Samples) -> list[Region]:
    """For each sample and level, the interval of one feature whose weight is most negative."""
    simulation, measured, _ = samples.weights
    tables = {
        "data" + " minus the background" * samples.has_background: (samples.measured, measured),
        "simulation at detector level": (samples.reco, simulation[samples.has_reco]),
        "simulation at particle level": (samples.part, simulation[samples.has_part]),
    }
    regions = []
    for sample, (columns, weights) in tables.items():
        if (weights < 0).any():
            rows = {name: _lowest_interval(values, weights) for name, values in columns.items()}
            name = min(rows, key=lambda name: weights[rows[name]].sum())
            inside = weights[rows[name]]
            if inside.sum() < -_SIGNIFICANCE * np.linalg.norm(inside):
                column = {name: columns[name]}
                regions.append(Region.around(NEGATIVE, sample, column, weights, rows[name]))
    return regions


def _lowest_interval(
    values: np.ndarray, weights: Float[np.ndarray, " rows"]
) -> Bool[np.ndarray, " rows"]:
    index = np.unique(values, return_inverse=True)[1]
    running = np.concatenate([[0], np.cumsum(np.bincount(index, weights))])
    stop = np.argmin(running - np.maximum.accumulate(running))
    return (index >= np.argmax(running[: stop + 1])) & (index < stop)
