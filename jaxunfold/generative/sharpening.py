"""How much to sharpen the constituent flow, fitted on the validation jets.

A network that has not converged averages over the places that it cannot tell apart, so its prongs
come out too wide. The fit is one number, and it falls to zero as the network improves.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxunfold.generative.basis import Table
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.observables import observables

_OBSERVABLES = (
    *("tau1", "tau2", "tau3", "tau4", "tau5", "tau21", "tau32", "tau43"),
    *("z_sd", "m_sd", "n_rsd", "theta_dyg", "kt_dyg"),
)
_TRIED = np.array([0, 0.75, 1.5])
_EXPECTED = 0.5  # A prior's width, which keeps the noise of few jets from counting.


def substructure(jets: Jets, radius: float) -> Table:
    return np.nan_to_num(np.stack([*observables(jets, radius, _OBSERVABLES).values()]))


def _moments(table: Table, truth: Table, weights: np.ndarray) -> Float[np.ndarray, " moments"]:
    """The location and width of each observable, on the scale of the truth's ranks.

    For a sample like the truth, each has the variance of a mean of standard normals.
    """
    ranks = [
        (np.searchsorted(true, values) + np.searchsorted(true, values, "right")) / len(true) - 1
        for values, true in zip(table, np.sort(truth), strict=True)
    ]
    terms = np.vstack([3**0.5 * np.array(ranks), 11.25**0.5 * np.square(ranks)])
    return terms @ weights / weights.sum()


def fit(drawn: Callable[[float], Table], truth: Table, weights: np.ndarray) -> float:
    """The strength at which the `drawn` observables are distributed most like the true ones."""
    wanted = _moments(truth, truth, weights)
    misses = [_moments(drawn(strength), truth, weights) - wanted for strength in _TRIED]
    strengths = np.linspace(0, _TRIED[-1], 31)
    between = np.polynomial.polynomial.polyval(
        strengths, np.polynomial.polynomial.polyfit(_TRIED, misses, 2)
    )
    events = weights.sum() ** 2 / (weights @ weights)
    chi_squared = events * np.square(between).sum(0) + (strengths / _EXPECTED) ** 2
    return float(strengths[chi_squared.argmin()])
