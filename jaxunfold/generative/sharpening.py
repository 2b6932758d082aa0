"""How much to sharpen the constituent flow, fitted on the validation jets.

A network that has not converged averages over the places that it cannot tell apart, so its prongs
come out too wide. The fit has four strengths, which fall to zero as the network improves.
"""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxunfold.generative.basis import Table
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.observables import observables

_OBSERVABLES = (
    *("tau1", "tau2", "tau3", "tau4", "tau5", "tau21", "tau32", "tau43"),
    *("tau54", "tau21_wta", "tau32_wta", "tau43_wta", "tau54_wta"),
    *("z_sd", "m_sd", "n_rsd", "theta_dyg", "kt_dyg"),
)
_POWERS = np.array([2, 8])
_HARD = 0.75  # In standardised log pT.
# The size of each strength: its trial step, and a prior's width against the noise of few jets.
_UNITS = np.array([0.25, 0.25, 0.75, 0.75])
_MOST_UNITS = 4
_DEGREE = 4

Strengths = Float[np.ndarray, "4"]
NONE = np.zeros(len(_UNITS))


def gain(
    strengths: Strengths, log_pt: Float[Array, " tokens"], t: Array
) -> Float[Array, " tokens"]:
    """Soft and hard constituents have a strength for most of the path, and one for its end."""
    soft, hard = (1 - t) ** _POWERS @ strengths.reshape(2, 2)
    return soft + (hard - soft) * jax.nn.sigmoid(2 * (log_pt - _HARD))


def substructure(jets: Jets, radius: float) -> Table:
    return np.nan_to_num(np.stack([*observables(jets, radius, _OBSERVABLES).values()]))


def _moments(table: Table, truth: Table, weights: np.ndarray) -> Float[np.ndarray, " moments"]:
    """Each observable's location, width and finer shape, on the scale of the truth's ranks.

    For a sample like the truth, each has the variance of a mean of standard normals.
    """
    ranks = [
        (np.searchsorted(true, values) + np.searchsorted(true, values, "right")) / len(true) - 1
        for values, true in zip(table, np.sort(truth), strict=True)
    ]
    terms = np.polynomial.legendre.legvander(ranks, _DEGREE) * np.sqrt(
        2 * np.arange(_DEGREE + 1) + 1
    )
    return np.average(terms[..., 1:], 1, weights).ravel()


def fit(drawn: Callable[[Strengths], Table], truth: Table, weights: np.ndarray) -> Strengths:
    """The strengths at which the `drawn` observables are distributed most like the true ones.

    Two Gauss-Newton steps, which share the slopes at zero.
    """
    wanted, events = _moments(truth, truth, weights), weights.sum() ** 2 / (weights @ weights)

    def pulls(units: np.ndarray) -> np.ndarray:
        return events**0.5 * (_moments(drawn(units * _UNITS), truth, weights) - wanted)

    start, identity = pulls(NONE), np.eye(len(_UNITS))
    slopes = np.stack([pulls(step) - start for step in identity])

    def improved(units: np.ndarray, left: np.ndarray) -> np.ndarray:
        step = np.linalg.solve(slopes @ slopes.T + identity, slopes @ left + units)
        return np.clip(units - step, -_MOST_UNITS, _MOST_UNITS)

    first = improved(NONE, start)
    return improved(first, pulls(first)) * _UNITS
