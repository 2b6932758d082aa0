"""A χ² test whose covariance is estimated, in part or whole, from a few replicas.

The inverse of such a covariance is too large: with 16 replicas and 8 bins, the χ² distribution
would reject half of all right results at the 5% level. Toys repeat the estimate instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

TOYS = 4000
REPLICAS_A_BIN = 50  # From here on the χ² distribution serves.
_EXACT = 1e-10  # A direction whose variance is this far below the largest is a constraint.

Draws = Float[np.ndarray, "replicas bins"]


class Test(NamedTuple):
    chi2: float
    ndf: int
    p_value: float
    calibrated: bool


def test(
    difference: Float[np.ndarray, " bins"],
    families: Sequence[Draws] = (),
    known: Float[np.ndarray, "bins bins"] | None = None,
) -> Test:
    """Is `difference` zero? Its covariance is `known` plus the sample covariance of each family."""
    bins = len(difference)
    known = np.zeros((bins, bins)) if known is None else known
    deviations = [(draws - draws.mean(0)) / np.sqrt(len(draws) - 1) for draws in families]
    whiten = _whitening(known + sum(each.T @ each for each in deviations))
    chi2, ndf = float(np.square(difference @ whiten).sum()), whiten.shape[1]
    if ndf == 0:
        return Test(np.nan, 0, np.nan, False)
    if all(len(draws) >= REPLICAS_A_BIN * ndf for draws in families):
        return Test(chi2, ndf, float(special.chdtrc(ndf, chi2)), False)
    toys = _toys([each @ whiten for each in deviations], whiten.T @ known @ whiten)
    return Test(chi2, ndf, (np.count_nonzero(toys >= chi2) + 1) / (TOYS + 1), True)


def _whitening(covariance: np.ndarray) -> Float[np.ndarray, "bins ndf"]:
    errors = np.sqrt(np.maximum(covariance.diagonal(), 0))
    scale = np.divide(1, errors, out=np.zeros(len(errors)), where=errors > _EXACT * errors.max())
    variances, directions = np.linalg.eigh(covariance * np.outer(scale, scale))
    free = variances > _EXACT * max(variances.max(), 1)
    return scale[:, None] * directions[:, free] / np.sqrt(variances[free])


def _toys(deviations: Sequence[Draws], known: np.ndarray) -> Float[np.ndarray, " toys"]:
    """χ² of Gaussian experiments with unit covariance, each of which draws its own replicas."""
    rng, ndf = np.random.default_rng(0), len(known)
    estimates = np.tile(known, (TOYS, 1, 1))
    for family in deviations:
        root, free = np.linalg.qr(family, mode="r"), len(family) - 1
        drawn = rng.standard_normal((TOYS, free, len(root))) @ root
        estimates += drawn.mT @ drawn / free
    differences = rng.standard_normal((TOYS, ndf, 1))
    return (differences * np.linalg.solve(estimates, differences)).sum((1, 2))
