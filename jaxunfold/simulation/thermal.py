"""The underlying event of a central PbPb collision, as uncorrelated pions and photons."""

import numpy as np
from jaxtyping import Float

from jaxunfold.physics.kinematics import wrap
from jaxunfold.simulation.particles import PARTICLE

PARTICLES = 12_000
RAPIDITY_MAX = 3.0
TEMPERATURE = 0.35  # GeV
PT_MIN = 0.2
_SPECIES = (22, 211, -211)
_PION_MASS = 0.13957


def background(rng: np.random.Generator) -> np.ndarray:
    """Uniform in rapidity and φ, with pT from x·exp(−x / TEMPERATURE) above PT_MIN."""
    particles = np.zeros(PARTICLES, PARTICLE)
    particles["final"], particles["id"] = True, rng.choice(_SPECIES, PARTICLES)
    particles["m"] = np.where(particles["id"] == 22, 0, _PION_MASS)
    # Above a threshold a, the density (u + a)·exp(−u) mixes Gamma(2) and Gamma(1) as 1 : a.
    shape = 1 + (rng.random(PARTICLES) < TEMPERATURE / (TEMPERATURE + PT_MIN))
    pt = PT_MIN + rng.gamma(shape, TEMPERATURE)
    rapidity = rng.uniform(-RAPIDITY_MAX, RAPIDITY_MAX, PARTICLES)
    phi = rng.uniform(-np.pi, np.pi, PARTICLES)
    transverse = np.hypot(pt, particles["m"])
    particles["px"], particles["py"] = pt * np.cos(phi), pt * np.sin(phi)
    particles["pz"], particles["e"] = transverse * np.sinh(rapidity), transverse * np.cosh(rapidity)
    return particles


def near(
    particles: np.ndarray,
    eta: Float[np.ndarray, " axes"],
    phi: Float[np.ndarray, " axes"],
    reach: float,
) -> np.ndarray:
    """The particles within `reach` of any of the axes, in rapidity and φ."""
    rapidity = np.arctanh(particles["pz"] / particles["e"])
    azimuth = np.arctan2(particles["py"], particles["px"])
    distance = np.hypot(rapidity - eta[:, None], wrap(azimuth - phi[:, None]))
    return particles[(distance < reach).any(0)]
