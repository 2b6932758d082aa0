"""The simulation and the measurement, checked and reduced to what an unfolding needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from jaxunfold.analysis.result import Result
from jaxunfold.data import checks
from jaxunfold.data.events import LEVELS, Events, Level
from jaxunfold.errors import InputError, located
from jaxunfold.physics.jets import Jets

Columns = Mapping[str, np.ndarray]
MOST_CONSTITUENTS = 1000
_KINEMATICS = ("pt", "eta", "phi", "m", "n")


class Weights(NamedTuple):
    """Of the simulated events that pass at either level, and the measured ones that pass.

    The background follows the data, with its signs reversed.
    """

    simulation: Float[np.ndarray, " events"]
    measured: Float[np.ndarray, " measured"]
    # Weights that make the simulation itself stand in for the data.
    pseudo_data: Float[np.ndarray, " events"] | None = None


@dataclass(frozen=True, eq=False)
class Samples:
    """`part`, `reco` and `measured` hold the features of the rows that pass at that level."""

    simulation: Events
    observed: tuple[Events, ...]  # The data, and then the background if there is one.
    kept: Bool[np.ndarray, " rows"]  # The simulation's rows that pass at either level.
    used: tuple[Bool[np.ndarray, " rows"], ...]  # The rows of `observed` that are unfolded.
    has_part: Bool[np.ndarray, " events"]
    has_reco: Bool[np.ndarray, " events"]
    part: Columns
    reco: Columns
    measured: Columns

    @classmethod
    def of(
        cls,
        simulation: Events,
        measured: Events,
        background: Events | None = None,
        features: Sequence[str] = (),
        constituents: bool = False,
    ) -> Self:
        """Each level uses those of `features` that it has; with none named, its usual ones."""
        with located("simulation"):
            names = choose_features(simulation, features, constituents)
            part, reco = (columns(simulation, level, names[level]) for level in LEVELS)
            for name, level in simulation.levels().items():
                if constituents and level.jets is not None:
                    _require_encodable(simulation, name)
        observed = {"measured": measured} | (
            {} if background is None else {"background": background}
        )
        tables = []
        for label, events in observed.items():
            with located(label):
                _require_alike(events, simulation)
                tables.append(columns(events, "reco", names["reco"]))
                if constituents and simulation.level("reco").jets is not None:
                    _require_encodable(events, "reco")
        has_part, has_reco = (simulation.level(level).passed for level in LEVELS)
        kept = has_part | has_reco
        used = tuple(events.level("reco").passed for events in observed.values())
        joined = {name: np.concatenate([table[name] for table in tables]) for name in reco}
        events_, masks = tuple(observed.values()), (has_part[kept], has_reco[kept])
        samples = cls(simulation, events_, kept, used, *masks, part, reco, joined)
        samples.check(samples.weights)
        return samples

    @cached_property
    def weights(self) -> Weights:
        return self.weights_of()

    def weights_of(
        self, simulation: Events | None = None, background: Events | None = None
    ) -> Weights:
        """With the weights of other samples that have the nominal ones' rows."""
        measured = self.observed[0].weights[self.used[0]]
        if self.has_background:
            subtracted = (background or self.observed[1]).weights[self.used[1]]
            measured = np.concatenate([measured, -subtracted])
        return Weights((simulation or self.simulation).weights[self.kept], measured)

    def check(self, weights: Weights) -> None:
        with located("simulation"):
            _require_weight(weights.simulation[self.matched], "at both levels")
            _require_weight(weights.simulation[self.has_reco], "at detector level")
        data, subtracted = np.split(weights.measured, [self.data_size])
        with located("measured"):
            _require_weight(data, "at detector level")
        if subtracted.sum() > 0:
            raise InputError(
                f"background: its weights add up to {-subtracted.sum():g}. It is subtracted for "
                "you: give it with a positive sum."
            )
        if not weights.measured.sum() > 0:
            raise InputError(
                f"background: its weights add up to {-subtracted.sum():g} and the data's to "
                f"{data.sum():g}, which leaves no signal. Scale them to the yield that is expected "
                "in the data."
            )

    @property
    def has_background(self) -> bool:
        return len(self.observed) > 1

    @cached_property
    def data_size(self) -> int:
        """The measured rows that come before the background's."""
        return int(self.used[0].sum())

    @cached_property
    def matched(self) -> Bool[np.ndarray, " events"]:
        return self.has_part & self.has_reco

    def jets(self, level: str) -> Jets:
        """Of the simulated rows that pass, and at detector level then of the measured ones."""
        simulated = self.simulation.jets(level)[self.simulation.level(level).passed]
        if level == "part":
            return simulated
        observed = (e.jets(level)[rows] for e, rows in zip(self.observed, self.used, strict=True))
        return Jets.concatenate([simulated, *observed])

    def without_measured(self, rows: Bool[np.ndarray, " measured"]) -> Self:
        if not rows.any():
            return self
        measured = {name: values[~rows] for name, values in self.measured.items()}
        used = tuple(mask.copy() for mask in self.used)
        for mask, dropped in zip(used, np.split(rows, [self.data_size]), strict=False):
            mask[mask] = ~dropped
        return replace(self, measured=measured, used=used)

    def total(self, weights: Weights) -> float:
        """The measured yield at detector level, less the background."""
        if weights.pseudo_data is None:
            return float(weights.measured.sum())
        return float(weights.pseudo_data[self.has_reco].sum())

    def scale(self, weights: Weights) -> float:
        """What brings the simulation's detector level to the measured total."""
        return self.total(weights) / float(weights.simulation[self.has_reco].sum())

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


def choose_features(
    simulation: Events, features: Sequence[str], constituents: bool = False
) -> dict[str, list[str]]:
    """The names for each level. With `constituents`, a network reads those beside them."""
    known = {level: Result.from_events(simulation).names(level) for level in LEVELS}
    everything = list(dict.fromkeys(known["part"] + known["reco"]))
    if unknown := [name for name in features if name not in everything]:
        raise InputError(
            f"there is no feature {unknown[0]!r}. Choose from {', '.join(everything)}."
        )
    chosen = {
        level: [name for name in dict.fromkeys(features) if name in known[level]]
        if features
        else _usual(simulation.level(level), constituents)
        for level in LEVELS
    }
    for level, names in chosen.items():
        if not names:
            raise InputError(
                f"{level}/ has no features to unfold. "
                f"Name some of {', '.join(known[level])} in config.features."
            )
    return chosen


def _usual(level: Level, constituents: bool) -> list[str]:
    if constituents and level.jets is not None:
        return sorted({*level.features, *_KINEMATICS})
    if level.features:
        return sorted(level.features)
    from jaxunfold.physics.observables import STANDARD  # FastJet is slow to import.

    return list(STANDARD)


def _require_encodable(events: Events, level: str) -> None:
    counts = events.jets(level).counts
    if counts.max() > MOST_CONSTITUENTS:
        raise InputError(
            f"{level}/counts is {counts.max()} in row {counts.argmax()}, and the classifier reads "
            f"up to {MOST_CONSTITUENTS}. Apply a pT cut to all samples alike, or unfold features."
        )


def _require_alike(events: Events, simulation: Events) -> None:
    checks.same_units(simulation.level("reco"), events.level("reco"))
    if events.level("reco").jets is not None and not np.isclose(events.radius, simulation.radius):
        raise InputError(
            f"its jets have radius {events.radius:g} and the simulation's {simulation.radius:g}. "
            "Give samples with the same jet definition."
        )


def _require_weight(weights: np.ndarray, where: str) -> None:
    if not len(weights):
        raise InputError(f"no event passes {where}. Check `passed`.")
    if not weights.sum() > 0:
        raise InputError(
            f"the events that pass {where} have a total weight of {weights.sum():g}. "
            "Give weights with a positive sum."
        )
