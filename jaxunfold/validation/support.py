"""Where a result rests on few events, and where the data have no simulation at all."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxunfold.analysis.result import Result
from jaxunfold.reweighting import regions
from jaxunfold.reweighting.features import periods
from jaxunfold.reweighting.iteration import SUPPORT_RATIO
from jaxunfold.reweighting.samples import Samples
from jaxunfold.validation.observables import Observables, reweighted
from jaxunfold.validation.two_sample import Separation

FEW_EVENTS = 25  # A statistical error of 20%.


def effective_sizes(result: Result, observables: Observables) -> dict[str, dict[str, Any]]:
    """(Σw)² / Σw² in each bin of each observable, over source events."""
    weighted, found = reweighted(result, result.weights), {}
    for name in result.names():
        edges = observables.plot_edges(result, name)
        histogram = weighted.histogram(name, edges)
        sums, variances = histogram.values, histogram.errors**2
        sizes = np.divide(sums**2, variances, out=np.zeros(len(sums)), where=variances > 0)
        found[name] = {
            "edges": edges.tolist(),
            "sizes": sizes.tolist(),
            "smallest": float(sizes[sizes > 0].min(initial=sizes.max())),
            "thin_share": float(np.abs(sums[sizes < FEW_EVENTS]).sum() / np.abs(sums).sum()),
        }
    return found


def find_regions(
    part: Result, reco: Result, data: Result, background: Result | None = None
) -> list[dict]:
    """Gaps in the simulation, as a reweighting method records them by itself."""
    samples = Samples.of(Result(part.part, reco.reco, reco.weights), data, background)
    return [each.record() for each in regions.unsupported(samples, periods([samples.reco], ()))[1]]


def missing(
    data: Result, prior: Result, found: Sequence[Mapping[str, Any]], scored: Separation | None
) -> dict[str, Any]:
    """`scored` is the classifier of the data against the prior."""
    covered = prior.level("reco").passed & (prior.weights != 0)
    beyond = {}
    for name, values in data.table(data.names("reco"), "reco").items():
        simulated = prior.values(name, "reco")[covered]
        outside = (values < simulated.min()) | (values > simulated.max())
        beyond[name] = float(data.weights[outside].sum() / data.total("reco"))
    sparse = np.nan
    if scored is not None:
        sparse = float(scored.first[scored.log_ratios > np.log(SUPPORT_RATIO)].sum())
    gaps = [dict(each) for each in found if each["kind"] == regions.UNSUPPORTED]
    return {
        "share": float(sum(each["share"] for each in gaps)),
        "regions": gaps,
        "beyond_range": beyond,
        "expected_beyond_range": 2 / (int(covered.sum()) + 1),
        "classifier_share": sparse,
    }
