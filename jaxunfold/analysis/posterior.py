"""Checks of each event's samples against that event's truth.

A model that ignores the detector level reproduces every distribution, and even has flat ranks.
Only the correlation shows it up; ranks and pulls show a bias or a wrong width.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from jaxunfold.analysis.histograms import effective_size
from jaxunfold.physics.kinematics import wrap

MAX_RANK_BINS = 10
MIN_PULL_SAMPLES = 8

Column = Float[np.ndarray, " rows"]


class Ranks(NamedTuple):
    """Where the truth falls among its samples. The density is 1 for a right posterior."""

    density: Float[np.ndarray, " bins"]
    error: float
    p_value: float


class Pulls(NamedTuple):
    """(truth − mean) / spread of each event, as a unit Gaussian for a right Gaussian posterior."""

    values: Float[np.ndarray, " events"]
    weights: Float[np.ndarray, " events"]
    mean: float
    width: float


def correlation(first: Column, second: Column, weights: Column, periodic: bool = False) -> float:
    """Pearson's coefficient over the rows where both are defined; of unit vectors for angles."""
    usable = np.isfinite(first) & np.isfinite(second) & (weights != 0)
    columns = [values[usable].astype(np.float64) for values in (first, second)]
    if not usable.any() or any(np.ptp(values) == 0 for values in columns):
        return np.nan
    sizes = np.abs(weights[usable])
    points = [np.exp(1j * values) if periodic else values for values in columns]
    x, y = ((values - np.average(values, weights=sizes)) * np.sqrt(sizes) for values in points)
    return float(np.vdot(x, y).real / (np.linalg.norm(x) * np.linalg.norm(y)))


class Posterior:
    """The samples of one observable. Every argument has a value for each sample."""

    def __init__(
        self,
        samples: Column,
        truth: Column,
        event: Int[np.ndarray, " rows"],
        weights: Column,
        periodic: bool = False,
    ) -> None:
        usable = np.isfinite(samples) & np.isfinite(truth) & (weights != 0)
        self.samples, self.truth = samples[usable], truth[usable]
        # The sign of an event's weight has no bearing on how good its posterior is.
        self.weights, self.periodic = np.abs(weights[usable]), periodic
        _, self._event, self._counts = np.unique(
            event[usable], return_inverse=True, return_counts=True
        )
        self._event_weights = np.bincount(self._event, self.weights)
        residuals = self.samples.astype(np.float64) - self.truth
        self._residuals = wrap(residuals) if periodic else residuals

    def __len__(self) -> int:
        return len(self._counts)

    def correlation(self) -> float:
        """Between single samples and the truth."""
        return correlation(self.samples, self.truth, self.weights, self.periodic)

    def mean_correlation(self) -> float:
        """Between the mean of each event's samples and the truth."""
        means = self.truth + self._mean(self._residuals)[self._event]
        return correlation(means, self.truth, self.weights, self.periodic)

    def ranks(self, seed: int = 0) -> Ranks:
        """The truth's rank, with ties broken at random, and a χ² test of its flatness."""
        below = self._counts * self._mean(self.samples < self.truth)
        tied = self._counts * self._mean(self.samples == self.truth)
        # Spread over its own step and those of its ties, a rank is uniform for any sample count.
        jitter = np.random.default_rng(seed).random(len(self))
        quantile = (below + jitter * (tied + 1)) / (self._counts + 1)
        bins = int(min(self._counts.max() + 1, MAX_RANK_BINS))
        density, _ = np.histogram(quantile, bins, (0, 1), weights=self._event_weights, density=True)
        size = effective_size(self._event_weights)
        chi_squared = size / bins * np.sum((density - 1) ** 2)
        p_value = float(special.chdtrc(bins - 1, chi_squared))
        return Ranks(density, float(np.sqrt((bins - 1) / size)), p_value)

    def pulls(self) -> Pulls | None:
        """None unless some events have enough samples, not all alike, to estimate a spread."""
        bias = self._mean(self._residuals)
        variance = self._mean((self._residuals - bias[self._event]) ** 2)
        usable = (self._counts >= MIN_PULL_SAMPLES) & (variance > 1e-20 * bias**2)
        if usable.sum() < 2:
            return None
        count, weights = self._counts[usable], self._event_weights[usable]
        student = -bias[usable] / np.sqrt(variance[usable] * (count + 1) / (count - 1))
        # An estimated spread gives Student's t; map it to the Gaussian of the same tail area.
        tail = np.maximum(special.stdtr(count - 1, -np.abs(student)), 1e-300)
        values = -np.sign(student) * special.ndtri(tail)
        mean = float(np.average(values, weights=weights))
        width = float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))
        return Pulls(values, weights, mean, width)

    def _mean(self, values: np.ndarray) -> Float[np.ndarray, " events"]:
        return np.bincount(self._event, self.weights * values) / self._event_weights
