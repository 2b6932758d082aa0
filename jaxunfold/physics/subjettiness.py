"""N-subjettiness with β = 1: τN = Σ pT · (ΔR to the nearest of N axes) / (R · Σ pT)."""

import awkward as ak
import fastjet
import numpy as np
from jaxtyping import Float

from jaxunfold.physics.clustering import exclusive_axes
from jaxunfold.physics.jets import Jets

# A mean distance to the axes below this is the rounding error of their directions.
_ROUNDING = 1e-11


def tau_exclusive(
    jets: Jets, sequence: fastjet.ClusterSequence, number: int, radius: float
) -> Float[np.ndarray, " jets"]:
    """τN about the exclusive subjets of `sequence`, for jets with φ in [−π, π].

    FastJet's own `njettiness` clusters each jet anew for every N, at many times the cost.
    """
    nearest = np.full(len(jets.pt), np.inf)
    for axis in exclusive_axes(sequence, number):
        # In place, since these few lines see every constituent 15 times for τ1 to τ5.
        rapidity, phi = jets.spread(axis.rapidity()), jets.spread(axis.phi())
        rapidity -= jets.eta
        phi -= jets.phi
        across_the_seam = np.flatnonzero(np.abs(phi, out=phi) > np.pi)
        phi[across_the_seam] -= 2 * np.pi
        rapidity *= rapidity
        phi *= phi
        rapidity += phi
        np.minimum(nearest, rapidity, out=nearest)
    tau = jets.sum(jets.pt * np.sqrt(nearest)) / (radius * jets.sum(jets.pt))
    return _without_rounding(tau, jets, number, radius)


def tau_one_pass(
    jets: Jets, sequence: fastjet.ClusterSequence, number: int, radius: float
) -> Float[np.ndarray, " jets"]:
    """τN after one pass of minimisation that starts from the exclusive kT axes."""
    tau = sequence.njettiness(axes_definition="OnePass_KT_Axes", njets=[number], R0=radius)
    return _without_rounding(ak.to_numpy(tau).reshape(len(jets)), jets, number, radius)


def _without_rounding(
    tau: Float[np.ndarray, " jets"], jets: Jets, number: int, radius: float
) -> Float[np.ndarray, " jets"]:
    """Exactly 0 where every constituent lies on an axis, so that no ratio is noise over noise."""
    return np.where((jets.counts > number) & (tau * radius > _ROUNDING), tau, 0)
