"""Closure on simulated pseudo-data, and stress tests in which their truth is reweighted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import stats

from jaxunfold.analysis import cuts
from jaxunfold.analysis.closure import compare
from jaxunfold.analysis.result import Result
from jaxunfold.reweighting.convergence import Spectra
from jaxunfold.validation import chi_squared
from jaxunfold.validation.closure import FEWEST_REPLICAS, TOYS, Closure
from jaxunfold.validation.observables import Observables, reweighted
from jaxunfold.validation.rehearsals import Rehearsal

# Factors on the weights, from an observable's rank between −1 and 1, so that any scale works.
SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rise": lambda rank: np.exp(0.5 * rank),
    "bump": lambda rank: np.exp(-0.7 * rank**2),
    "fall": lambda rank: np.exp(-0.5 * rank),
}


class Stress(NamedTuple):
    name: str
    shape: str
    closure: Closure


def stressed_weights(table: Result, name: str, shape: str) -> Float[np.ndarray, " events"]:
    """The particle-level yield stays, and so do the fakes."""
    passed, weights = table.level("part").passed, table.weights.copy()
    ranks = (stats.rankdata(table.values(name)[passed]) - 0.5) / passed.sum()
    factors = SHAPES[shape](2 * ranks - 1)
    weights[passed] *= factors / np.average(factors, weights=np.abs(weights[passed]))
    return weights


@dataclass(frozen=True, eq=False)
class PseudoData:
    closure: Closure
    stresses: Sequence[Stress]
    toys: int
    # For each observable, where the method keeps its iterations' weights.
    histories: Mapping[str, Float[np.ndarray, "toys iterations bins"]]

    @classmethod
    def unfold(
        cls,
        rehearsal: Rehearsal,
        observables: Observables,
        provenance: Mapping[str, Any],
        stresses: int,
        toys: int,
    ) -> Self:
        events, toys = rehearsal.pseudo_data, toys * (toys >= FEWEST_REPLICAS)
        uncut = observables.table(events, "part")
        columns = uncut.level("part").features
        names = [name for name, values in columns.items() if np.nanmax(values) > np.nanmin(values)]
        plan = list(islice(zip(cycle(names), cycle(SHAPES), strict=False), stresses))
        inputs = [events.weights, *(stressed_weights(uncut, *each) for each in plan)]
        rows, outcomes = rehearsal.run(inputs, toys)

        rows, truth = (
            observables.table(cuts.cut(each, *provenance["cuts"]), "part")
            for each in (rows, events)
        )
        truth = replace(truth, source=np.arange(len(truth)) if rehearsal.is_paired else None)
        edges = {name: observables.test_edges(truth, name) for name in truth.names()}
        spectra = Spectra(rows.table(edges), edges)
        found = [outcome.weights for outcome in islice(outcomes, len(inputs))]
        shifts, true_shifts, histories = [], [], []
        for outcome in outcomes:
            assert outcome.counts is not None
            shifts.append(np.float32(outcome.weights - found[0]))
            true_shifts.append(np.float32(events.weights * (outcome.counts - 1)))
            if outcome.history is not None:
                histories.append([spectra(weights) for weights in outcome.history])

        metadata = {"corrections": provenance["corrections"] or ()}

        def with_toys(table: Result, weights: np.ndarray, shifts: list[Any]) -> Result:
            replicas = {TOYS: np.float32(weights) + np.array(shifts)} if shifts else {}
            return replace(reweighted(table, weights, **replicas), metadata=metadata)

        nominal, *stressed = (
            Closure(observables, with_toys(rows, out, shifts), with_toys(truth, given, true_shifts))
            for given, out in zip(inputs, found, strict=True)
        )
        return cls(
            nominal,
            [Stress(*each, closure) for each, closure in zip(plan, stressed, strict=True)],
            toys,
            spectra.split(np.array(histories)) if histories else {},
        )

    def numbers(self) -> dict[str, Any]:
        return {"events": len(self.closure.truth), "toys": self.toys, **self.closure.numbers()}

    def stress_numbers(self, stress: Stress) -> dict[str, Any]:
        name, shape, closure = stress
        tables = closure.result, closure.truth, self.closure.result, self.closure.truth
        edges = closure.edges(name)
        found, true, found_before, true_before = (t.histogram(name, edges).values for t in tables)
        # The two unfoldings share their events, so most of their noise cancels in the change.
        injected = true - true_before
        recovered = (found - found_before) @ injected / (injected @ injected or np.nan)
        shown = closure.observables.plot_edges(self.closure.truth, name)
        result, truth, _, before = (table.histogram(name, shown) for table in tables)
        numbers = {
            "observable": name,
            "shape": shape,
            "recovered": float(recovered),
            "largest_bias": float(np.abs(found / np.where(true == 0, np.nan, true) - 1).max()),
            "yield_ratio": closure.result.total() / (closure.truth.total() or np.nan),
            **compare(result, truth)._asdict(),
            "prior_delta": compare(before, truth).delta,
        }
        if closure.has_covariance:
            numbers |= chi_squared.test(*closure.residuals(name, edges))._asdict()
        return numbers
