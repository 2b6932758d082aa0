"""The numbers of a report, as metrics.json holds them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxunfold.analysis import closure
from jaxunfold.analysis.comparison import Comparison
from jaxunfold.analysis.histograms import Histogram
from jaxunfold.analysis.posterior import Posterior, Pulls, Ranks


@dataclass(frozen=True)
class Finding:
    """All that is known about one observable of one result."""

    histograms: Mapping[str, Histogram]
    posterior: Posterior | None
    ranks: Ranks | None
    pulls: Pulls | None
    numbers: Mapping[str, Any]


def examine(comparison: Comparison, name: str, edges: np.ndarray) -> Finding:
    histograms = comparison.histograms(name, edges)
    result, truth = histograms["result"], histograms.get("truth")
    numbers: dict[str, Any] = dict.fromkeys(("delta", "floor", "detector_delta"), np.nan)
    if truth is not None:
        numbers |= closure.compare(result, truth)._asdict()
        for role in ("detector", "prior"):
            if role in histograms:
                numbers[f"{role}_delta"] = closure.compare(histograms[role], truth).delta
        if comparison.calibrated is not None:
            calibrated = comparison.calibrated.histogram(name, edges)
            numbers["calibrated_delta"] = closure.compare(calibrated, truth).delta
        numbers["delta_in_range"] = closure.delta(result.values, truth.values)
        numbers |= {"true_outside": truth.outside, "true_undefined": truth.undefined}
    else:
        for role in sorted(histograms.keys() & {"detector", "prior"}):
            numbers[f"{role}_shift"] = closure.compare(result, histograms[role]).delta
    numbers |= {"outside": result.outside, "undefined": result.undefined}

    posterior, ranks, pulls = comparison.posterior(name), None, None
    if posterior is not None:
        ranks, pulls = posterior.ranks(), posterior.pulls()
        numbers |= {
            "correlation": posterior.correlation(),
            "mean_correlation": posterior.mean_correlation(),
            "detector_correlation": comparison.detector_correlation(name),
            "rank_p_value": ranks.p_value,
        }
        if pulls is not None:
            numbers |= {"pull_mean": pulls.mean, "pull_width": pulls.width}
    numbers |= {"bins": len(edges) - 1, "edges": edges.tolist()}
    return Finding(histograms, posterior, ranks, pulls, numbers)


def summarise(comparison: Comparison, findings: Mapping[str, Finding]) -> dict[str, Any]:
    """One result's part of metrics.json. What cannot be measured is None."""
    result, truth = comparison.result, comparison.truth
    passed = result.level("part").passed
    everything = result.histogram(lambda events: np.zeros(len(events)), [-1, 1])
    provenance = result.provenance
    summary = {
        "method": comparison.method,
        "has_truth": truth is not None,
        "per_event_checks": comparison.paired,
        "rows": int(passed.sum()),
        "events": len(np.unique(result.source_index[passed])),
        "effective_size": result.effective_size(),
        "yield": result.total(),
        "yield_error": float(everything.errors[0]),
        "true_yield": None if truth is None else truth.total(),
        "notes": [*provenance.pop("notes"), *comparison.notes],
        "observables": {name: finding.numbers for name, finding in findings.items()},
        "provenance": provenance,
    }
    return without_nan(summary)


def without_nan(content: Any) -> Any:
    if isinstance(content, Mapping):
        return {key: without_nan(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [without_nan(value) for value in content]
    return None if isinstance(content, float) and not np.isfinite(content) else content
