"""An unfolded result against a known truth: χ² with the full covariance, and Δ."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.closure import compare
from jaxunfold.analysis.histograms import STATISTICAL, ReplicaSpread
from jaxunfold.analysis.result import Result
from jaxunfold.reweighting.replicas import DATA
from jaxunfold.validation import chi_squared
from jaxunfold.validation.observables import MOST_TEST_BINS, Observables, difference

TOYS = "toys"
FEWEST_REPLICAS = 4


class Residuals(NamedTuple):
    """The arguments of `chi_squared.test`."""

    values: Float[np.ndarray, " bins"]
    families: list[chi_squared.Draws]
    known: Float[np.ndarray, "bins bins"]


@dataclass(frozen=True, eq=False)
class Closure:
    """Both are particle-level tables.

    The result shares events with its truth, so the two fluctuate together. A replica family that
    both have was drawn from the same counts, and rows with equal `source` are one event.
    """

    observables: Observables
    result: Result
    truth: Result

    @property
    def names(self) -> list[str]:
        return self.truth.names()

    @property
    def _redraws(self) -> int:
        """How often the data were redrawn."""
        return max(len(self.result.replicas.get(family, ())) for family in (DATA, TOYS))

    @property
    def has_covariance(self) -> bool:
        """Counting events serves only where each is unfolded apart from all the others."""
        if self._redraws:
            return self._redraws >= FEWEST_REPLICAS
        corrections = self.result.metadata.get("corrections", ())
        apart = self.truth.source is not None and "prior_removal" not in corrections
        return apart and {*self.result.replicas, *self.result.variations} <= self.result.systematics

    def edges(self, name: str) -> np.ndarray:
        # With more bins, the covariance would be too noisy to invert.
        bins = max(1, (self._redraws - 1) // 2) if self._redraws else MOST_TEST_BINS
        return self.observables.test_edges(self.truth, name, bins=min(bins, MOST_TEST_BINS))

    def residuals(self, name: str, edges: np.ndarray) -> Residuals:
        found, expected = (each.histogram(name, edges) for each in (self.result, self.truth))
        bins, families = len(edges) - 1, []
        known = np.zeros((bins, bins))
        for family in found.added_families:
            spread, shared = found.spreads[family], expected.spreads.get(family)
            if isinstance(spread, ReplicaSpread) and spread.is_sampled:
                offsets = shared.draws if isinstance(shared, ReplicaSpread) else 0
                families.append((spread.draws - offsets)[:, :bins])
            elif family == STATISTICAL:
                known += difference(self.result, self.truth).histogram(name, edges).covariance
            else:
                known += found.covariances[family]
        if STATISTICAL not in found.spreads:
            known += expected.covariances.get(STATISTICAL, 0)
        return Residuals(found.values - expected.values, families, known)

    def numbers(self) -> dict[str, Any]:
        found = {}
        for name in self.names:
            edges = self.observables.plot_edges(self.truth, name)
            histograms = (each.histogram(name, edges) for each in (self.result, self.truth))
            found[name] = compare(*histograms)._asdict()
            if self.has_covariance:
                found[name] |= chi_squared.test(*self.residuals(name, self.edges(name)))._asdict()
        ratio = self.result.total() / (self.truth.total() or np.nan)
        return {"yield_ratio": ratio, "p_value": combined(found), "observables": found}


def combined(found: dict[str, dict[str, Any]]) -> float:
    """The chance of so small a p-value among so many. Correlations can only make it less."""
    p_values = [p for each in found.values() if np.isfinite(p := each.get("p_value", np.nan))]
    return 1 - (1 - min(p_values)) ** len(p_values) if p_values else np.nan
