"""The result, taken back through the simulated detector, against the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.closure import compare
from jaxunfold.analysis.result import Result
from jaxunfold.reweighting.ratio import Ratio
from jaxunfold.validation import chi_squared
from jaxunfold.validation.closure import combined
from jaxunfold.validation.observables import Observables, difference


def refolded_weights(
    result: Result, part: Result, seen: np.ndarray, total: float, seed: int
) -> Float[np.ndarray, " events"]:
    """Weights that give the simulation's particle level, `part`, the result's distribution.

    Its fakes keep their shape and make up what is left of the measured `total`.
    """
    both, exists = difference(result, part), part.level("part").passed
    rows, in_result = both.level("part").passed, np.arange(len(both)) < len(result)
    sides = (both.weights * in_result)[rows], (-both.weights * ~in_result)[rows]
    ratio = Ratio.fit(both.level("part")[rows].features, *sides, seed=seed)
    weights = part.weights.copy()
    weights[exists] *= ratio(part.level("part")[exists].features)
    if (fakes := weights[seen & ~exists].sum()) > 0:
        weights[~exists] *= max(total - weights[seen & exists].sum(), 0) / fakes
    return weights


@dataclass(frozen=True, eq=False)
class Refolding:
    """Detector-level tables. The data are less the background."""

    observables: Observables
    data: Result
    refolded: Result
    prior: Result

    def numbers(self) -> dict[str, Any]:
        found = {}
        for name in self.data.names("reco"):
            tables = self.data, self.refolded, self.prior
            edges = self.observables.plot_edges(self.data, name, "reco")
            data, refolded, prior = (t.histogram(name, edges, level="reco") for t in tables)
            found[name] = compare(refolded, data)._asdict()
            found[name]["prior_delta"] = compare(prior, data).delta
            edges = self.observables.test_edges(self.data, name, "reco")
            data, refolded = (t.histogram(name, edges, level="reco") for t in tables[:2])
            known = data.covariance + refolded.covariance
            found[name] |= chi_squared.test(refolded.values - data.values, known=known)._asdict()
        ratio = self.refolded.total("reco") / self.data.total("reco")
        return {"yield_ratio": ratio, "p_value": combined(found), "observables": found}
