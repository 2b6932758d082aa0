"""A result together with the truth, detector level and prior that it is compared with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from jaxunfold.analysis import cuts, jet_sums
from jaxunfold.analysis.binning import DEFAULT_BINS, default_edges, table_edges
from jaxunfold.analysis.histograms import Histogram
from jaxunfold.analysis.labels import STAGE
from jaxunfold.analysis.posterior import Posterior, correlation
from jaxunfold.analysis.result import Result
from jaxunfold.data.events import Events, Level
from jaxunfold.errors import located
from jaxunfold.physics.observables import NAMES

_REWEIGHTING = ("omnifold", "ibu")


def _same_events(first: Level, second: Level) -> bool:
    """Whether two levels have something in common, and agree on all of it."""
    pairs = [(v, second.features[k]) for k, v in first.features.items() if k in second.features]
    if first.jets is not None and second.jets is not None:
        # Sums, because the order of the constituents may differ.
        pairs.append((first.jets.counts, second.jets.counts))
        pairs.append((first.jets.sum(first.jets.pt), second.jets.sum(second.jets.pt)))
    return bool(pairs) and all(np.allclose(a, b, equal_nan=True) for a, b in pairs)


def _sources(result: Result) -> Int[np.ndarray, " rows"]:
    return np.arange(len(result)) if result.source is None else result.source.astype(np.int64)


def _input_rows(result: Result, inputs: Events) -> Int[np.ndarray, " rows"] | None:
    """The rows of `inputs` that the result speaks for, or None if it came from other events."""
    if result.reco is None or inputs.reco is None:
        return None
    source = _sources(result)
    rows = np.union1d(result.extras.get("input_rows", np.arange(len(inputs))), source)
    if len(rows) == 0 or rows[0] < 0 or rows[-1] >= len(inputs):
        return None
    return rows.astype(np.int64) if _same_events(result.reco, inputs.reco[source]) else None


def _measured_events(result: Result) -> Result:
    """The detector level that a generative result repeats, each event once."""
    first = np.unique(result.source_index, return_index=True)[1]
    weights = result.source_sums(np.ones(len(result)))
    return Result(reco=result.level("reco")[first], weights=weights, radius=result.radius)


def _has(events: Events | None, level: str) -> bool:
    found = None if events is None else events.levels().get(level)
    return found is not None and bool(found.passed.any())


class Comparison:
    """`truth`, `detector`, `prior` and `calibrated` are None where there is none.

    `rows` are those of the inputs that a generative result came from, if it did.

    Comparisons in `others` lend their truth and detector level, with the observables computed
    so far, if they are the same.
    """

    def __init__(
        self, result: Result, inputs: Events | None, others: Sequence["Comparison"] = ()
    ) -> None:
        self.result = result
        self.method = str(result.metadata.get("method", "unknown"))
        self.notes: list[str] = []
        self.rows: np.ndarray | None = None
        self._inputs = None if inputs is None else Result.from_events(inputs)
        reweighted = self.is_reweighted = self.method in _REWEIGHTING

        if self._inputs is not None and not reweighted:
            self.rows = _input_rows(result, self._inputs)
            if self.rows is not None and len(self.rows) < len(self._inputs):
                self._inputs = self._inputs[self.rows]
        for other in others:
            if np.array_equal(self.rows, other.rows):  # type: ignore[arg-type]
                self._inputs = other._inputs

        self.truth = self._inputs if _has(self._inputs, "part") else None
        if self.truth is not None:
            with located("the truth needs the result's cuts"):
                self.truth = cuts.cut(self.truth, *result.metadata.get("cuts", ()))
        self.detector = self._inputs if _has(self._inputs, "reco") else None
        if not reweighted and self.rows is None and _has(result, "reco"):
            self.detector = _measured_events(result)
        self.prior, self.calibrated = (
            result.with_weights(result.extras[name]) if name in result.extras else None
            for name in ("prior_weights", "calibrated_weights")
        )
        self.paired = self.truth is not None and self.rows is not None

        if self.truth is None:
            self.notes.append(
                "There is no particle-level truth, so the accuracy cannot be measured."
            )
        elif not reweighted and not self.paired:
            self.notes.append(
                "The truth file's detector level does not show the events that were unfolded. "
                "Distributions are compared with all its rows; per-event checks are left out."
            )
        if self.truth is not None and not any(map(self.truth.counterpart, result.names())):
            self.notes.append("The truth shares no observable with the result, so there is no Δ.")
        if self.truth is not None and not np.isclose(self.truth.radius, result.radius):
            self.notes.append(
                f"The jet radius is {result.radius:g} here and {self.truth.radius:g} in the truth."
            )

        part = result.level("part")
        names = [name for name in NAMES if name in part.features]
        if part.jets is not None:
            # One-pass axes are slow to find, and no page needs them.
            names = [*(name for name in NAMES if "onepass" not in name), *jet_sums.NAMES]
        self.names = list(dict.fromkeys([*names, *part.features]))
        for events, level in ((result, "part"), *self._references().values()):
            found = {events.counterpart(name, level) for name in self.names}
            events.table([name for name in events.names(level) if name in found], level)

    def _references(self) -> dict[str, tuple[Result, str]]:
        roles = {"truth": self.truth, "detector": self.detector, "prior": self.prior}
        return {
            role: (events, "reco" if role == "detector" else "part")
            for role, events in roles.items()
            if events is not None
        }

    def edges(self, name: str) -> np.ndarray:
        """Bins that suit the truth, or else the result."""
        events = self.result
        if self.truth is not None and (known := self.truth.counterpart(name)):
            events, name = self.truth, known
        if name not in events.names():
            return jet_sums.edges(name, events.jets("part"), events.radius, DEFAULT_BINS)
        if self.result.level("part").jets is None:
            return table_edges(name, events.values(name), events.weights)
        return default_edges(events.values(name), weights=events.weights)

    def histograms(self, name: str, edges: np.ndarray) -> dict[str, Histogram]:
        """Of the result, and of whichever of truth, detector level and prior has the observable."""
        found = {"result": self.result.histogram(name, edges)}
        for role, (events, level) in self._references().items():
            if known := events.counterpart(name, level):
                found[role] = replace(events.histogram(known, edges, level=level), names=(name,))
        return found

    def posterior(self, name: str) -> Posterior | None:
        """Each event's samples beside its truth, if there are such events."""
        if self.rows is None or (truth := self._true_values(name)) is None:
            return None
        place = np.searchsorted(self.rows, _sources(self.result))
        posterior = Posterior(
            self.result.values(name), truth[place], place, self.result.weights, _is_angle(name)
        )
        return posterior if len(posterior) else None

    def detector_correlation(self, name: str) -> float:
        """Between the detector level and the truth, event by event."""
        truth = self._true_values(name)
        if truth is None or self.truth is None:
            return np.nan
        if (known := self.truth.counterpart(name, "reco")) is None:
            return np.nan
        measured = self.truth.values(known, "reco")
        return correlation(measured, truth, self.truth.weights, _is_angle(name))

    def _true_values(self, name: str) -> np.ndarray | None:
        if self.truth is None or not self.paired or name not in self.result.names():
            return None
        known = self.truth.counterpart(name)
        return self.truth.values(known) if known and known in self.truth.names() else None


def _is_angle(name: str) -> bool:
    return name.removeprefix(STAGE) == "phi"
