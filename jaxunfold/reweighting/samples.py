"""The simulation and the measurement, checked and reduced to what an unfolding needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxunfold.analysis.result import Result
from jaxunfold.data import checks
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.errors import InputError, located

Columns = Mapping[str, np.ndarray]


class Weights(NamedTuple):
    """Of the simulated events that pass at either level, and the measured ones that pass."""

    simulation: Float[np.ndarray, " events"]
    measured: Float[np.ndarray, " measured"]


@dataclass(frozen=True, eq=False)
class Samples:
    """`part`, `reco` and `measured` hold the features of the rows that pass at that level."""

    simulation: Events
    kept: Bool[np.ndarray, " rows"]  # The simulation's rows that pass at either level.
    has_part: Bool[np.ndarray, " events"]
    has_reco: Bool[np.ndarray, " events"]
    part: Columns
    reco: Columns
    measured: Columns
    weights: Weights

    @classmethod
    def of(cls, simulation: Events, measured: Events, features: Sequence[str] = ()) -> Self:
        """Each level uses those of `features` that it has; with none named, all that it stores."""
        with located("simulation"):
            names = _choose(simulation, features)
            part, reco = (columns(simulation, level, names[level]) for level in LEVELS)
            has_part, has_reco = (simulation.level(level).passed for level in LEVELS)
            _require_weight(simulation.weights[has_part & has_reco], "at both levels")
            _require_weight(simulation.weights[has_reco], "at detector level")
        with located("measured"):
            observed = columns(measured, "reco", names["reco"])
            counts = measured.weights[measured.level("reco").passed]
            _require_weight(counts, "at detector level")
        kept = has_part | has_reco
        weights = Weights(simulation.weights[kept], counts)
        return cls(simulation, kept, has_part[kept], has_reco[kept], part, reco, observed, weights)

    @property
    def matched(self) -> Bool[np.ndarray, " events"]:
        return self.has_part & self.has_reco

    def without_measured(self, rows: Bool[np.ndarray, " measured"]) -> Self:
        if not rows.any():
            return self
        measured = {name: values[~rows] for name, values in self.measured.items()}
        weights = self.weights._replace(measured=self.weights.measured[~rows])
        return replace(self, measured=measured, weights=weights)

    def scale(self, weights: Weights) -> float:
        """What brings the simulation's detector level to the measured total."""
        return float(weights.measured.sum() / weights.simulation[self.has_reco].sum())

    def to_rows(self, values: Float[np.ndarray, "... events"]) -> Float[np.ndarray, "... rows"]:
        """Values for all the simulation's rows: zero where an event passes at neither level."""
        if self.kept.all():
            return values
        spread = np.zeros((*values.shape[:-1], len(self.kept)), values.dtype)
        spread[..., self.kept] = values
        return spread


def columns(events: Events, level: str, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Observables of the rows that pass, stored or computed from the constituents."""
    passed = events.level(level).passed
    table = Result.from_events(events).table(names, level)
    computed = {name: table[name] for name in names if name not in events.level(level).features}
    checks.features(level, computed, passed, 0)
    return {name: values[passed] for name, values in table.items()}


def _choose(simulation: Events, features: Sequence[str]) -> dict[str, list[str]]:
    known = {level: Result.from_events(simulation).names(level) for level in LEVELS}
    everything = list(dict.fromkeys(known["part"] + known["reco"]))
    if unknown := [name for name in features if name not in everything]:
        raise InputError(
            f"there is no feature {unknown[0]!r}. Choose from {', '.join(everything)}."
        )
    chosen = {
        level: [name for name in dict.fromkeys(features) if name in known[level]]
        if features
        else sorted(simulation.level(level).features)
        for level in LEVELS
    }
    for level, names in chosen.items():
        if not names:
            raise InputError(
                f"{level}/ has no features to unfold. "
                f"Name some of {', '.join(known[level])} in config.features."
            )
    return chosen


def _require_weight(weights: np.ndarray, where: str) -> None:
    if not len(weights):
        raise InputError(f"no event passes {where}. Check `passed`.")
    if not weights.sum() > 0:
        raise InputError(
            f"the events that pass {where} have a total weight of {weights.sum():g}. "
            "Give weights with a positive sum."
        )
