"""Angles and jet four-momenta."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxunfold.physics.jets import Jets


def wrap[Angle](angle: Angle, period: Any = 2 * np.pi) -> Angle:
    """The same angle in [−period / 2, period / 2). Works on NumPy and JAX arrays alike."""
    return angle - period * ((angle + period / 2) // period)


class Momenta(NamedTuple):
    pt: Float[np.ndarray, " jets"]
    eta: Float[np.ndarray, " jets"]
    phi: Float[np.ndarray, " jets"]
    m: Float[np.ndarray, " jets"]


def jet_momenta(jets: Jets) -> Momenta:
    """Each jet's summed four-momentum in float64; zeros for an empty jet."""
    pt, phi = jets.pt.astype(np.float64), jets.phi.astype(np.float64)
    boost = np.exp(jets.eta, dtype=np.float64)
    px, py = jets.sum(pt * np.cos(phi)), jets.sum(pt * np.sin(phi))
    # Light-cone components: E² − p_z² is their product, which does not cancel at large η.
    plus, minus = jets.sum(pt * boost), jets.sum(pt / boost)
    jet_pt = np.hypot(px, py)
    eta = np.arcsinh((plus - minus) / (2 * np.where(jet_pt > 0, jet_pt, 1)))
    mass_squared = np.where(jets.counts > 1, np.maximum(plus * minus - jet_pt**2, 0), 0)
    return Momenta(jet_pt, eta, np.arctan2(py, px), np.sqrt(mass_squared))
