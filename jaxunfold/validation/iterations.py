"""Accuracy and uncertainty along the iterations."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.closure import delta
from jaxunfold.analysis.histograms import ReplicaSpread
from jaxunfold.analysis.result import Result
from jaxunfold.validation.observables import Observables, reweighted

Histories = Mapping[str, Float[np.ndarray, "members iterations bins"]]  # For each observable.
_KEPT = "by_iteration/"


def mean_deltas(
    rows: Result,
    history: Float[np.ndarray, "iterations rows"],
    target: Result,
    observables: Observables,
) -> list[float]:
    """Δ between `rows` under each of the weights and `target`, as a mean over the observables."""
    (level,), found = rows.levels(), []
    iterated = reweighted(rows, rows.weights, history=history)
    for name in target.names(level):
        edges = observables.plot_edges(target, name, level)
        spread = iterated.histogram(name, edges, level=level).spreads["history"]
        assert isinstance(spread, ReplicaSpread)
        expected = reweighted(target, target.weights).histogram(name, edges, level=level).cells
        found.append([delta(cells, expected) for cells in spread.draws])
    return np.mean(found, axis=0).tolist()


def stored_histories(result: Result) -> Mapping[str, Histories]:
    """The histograms that a reweighting method keeps of each family's members."""
    found: dict[str, dict[str, np.ndarray]] = {}
    for key, values in result.extras.items():
        if key.startswith(_KEPT):
            family, name = key.removeprefix(_KEPT).split("/")
            if family != "edges" and len(values) > 1:
                found.setdefault(family, {})[name] = values
    return found


def relative_uncertainty(histories: Iterable[np.ndarray]) -> list[float]:
    """For each iteration, the root mean square over bins, each counting by its content."""
    squares = []
    for histograms in histories:
        sizes, variances = np.abs(histograms).mean(0), histograms.var(0, ddof=1)
        ratios = np.divide(variances, sizes, out=np.zeros(sizes.shape), where=sizes > 0)
        squares.append(ratios.sum(1) / sizes.sum(1))
    return np.sqrt(np.mean(squares, axis=0)).tolist()


def follow(
    result: Result,
    rows: Mapping[str, Result],
    targets: Mapping[str, Result | None],
    of_toys: Histories,
    observables: Observables,
) -> dict[str, Any] | None:
    """`rows` holds the result's table at each level that its weights apply to.

    `targets` are what it should match at each level. None if the method did not iterate.
    """
    history = result.extras.get("iteration_weights")
    if history is None or not len(history):
        return None
    numbers = list(result.metadata.get("iteration_numbers", range(1, len(history) + 1)))
    start = result.extras["prior_weights" if "reco" in rows else "uniterated_weights"]
    history = np.vstack([start, history])
    deltas = {"result": mean_deltas(rows["part"], history, rows["part"], observables)}
    for level, key in (("part", "truth"), ("reco", "data")):
        if level in rows and (target := targets[level]) is not None:
            deltas[key] = mean_deltas(rows[level], history, target, observables)
    families = stored_histories(result) or ({"pseudo-data toys": of_toys} if of_toys else {})
    return {
        "numbers": numbers,
        "delta": deltas,
        "uncertainty": {k: relative_uncertainty(v.values()) for k, v in families.items()},
        "choice": result.metadata.get("iteration_choice"),
    }
