"""The heavy-ion paper's simplified jet energy scale (JES) and resolution (JER) calibration."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxunfold.data.events import Events
from jaxunfold.errors import InputError
from jaxunfold.reweighting.samples import columns

_BINS = 15
_FEWEST_PER_BIN = 50
_MEASURED_VARIANCE = 2  # Over the simulation's, as the paper assumes.
_LOWEST_FACTOR = 0.01  # Smearing must not make a momentum negative.


@dataclass(frozen=True, eq=False)
class Calibration:
    """In bins of detector-level momentum: S = ⟨part⟩ / ⟨reco⟩, and σ² = Var(part / reco)."""

    name: str
    inner_edges: Float[np.ndarray, " edges"]
    scale: Float[np.ndarray, " bins"]
    variance: Float[np.ndarray, " bins"]

    @classmethod
    def fit(cls, simulation: Events, name: str = "pt") -> Self:
        matched = simulation[simulation.level("part").passed & simulation.level("reco").passed]
        if len(matched) < _FEWEST_PER_BIN:
            raise InputError(f"a calibration needs {_FEWEST_PER_BIN} events that pass both levels.")
        part, reco = (columns(matched, level, [name])[name] for level in ("part", "reco"))
        bins = min(_BINS, len(matched) // _FEWEST_PER_BIN)
        inner = np.unique(np.quantile(reco, np.linspace(0, 1, bins + 1)[1:-1], method="lower"))
        index = np.searchsorted(inner, reco)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.bincount(index, matched.weights * values) / np.bincount(
                index, matched.weights
            )

        ratio = part / reco.astype(np.float64)
        variance = np.maximum(mean((ratio - mean(ratio)[index]) ** 2), 0)
        return cls(name, inner, mean(part) / mean(reco), variance)

    def apply(self, events: Events, smearing: np.random.Generator | None = None) -> Events:
        """p · S, or with `smearing` p · (S + N(0, σ²_meas − σ²_mc)). All else stays as it is."""
        level = events.level("reco")
        momentum = np.full(len(events), np.nan)
        momentum[level.passed] = columns(events, "reco", [self.name])[self.name]
        index = np.searchsorted(self.inner_edges, momentum)
        factor = self.scale[index]
        if smearing is not None:
            width = np.sqrt((_MEASURED_VARIANCE - 1) * self.variance[index])
            factor = np.maximum(smearing.normal(factor, width), _LOWEST_FACTOR)
        features = {**level.features, self.name: momentum * factor}
        return replace(events, reco=replace(level, features=features))
