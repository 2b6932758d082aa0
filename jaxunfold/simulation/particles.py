"""Generated events, in the one form that every source gives and Delphes is fed from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import wrap

MOMENTUM = ("px", "py", "pz", "e")
VERTEX = ("x", "y", "z", "t")
# GeV and mm. `prompt` marks an electron or muon that comes from no hadron or τ decay.
PARTICLE = np.dtype(
    [("id", "i4"), ("final", "?"), ("prompt", "?"), *((n, "f8") for n in (*MOMENTUM, "m", *VERTEX))]
)
CHARGED_LEPTONS = (11, 13)
HEAVY_QUARKS = (4, 5)
_NEUTRINOS = (12, 14, 16)
_ETA_MAX = 5.0  # The end of the CMS calorimeter.
_ISOLATION_CONE, _ISOLATION_PT_MIN = 0.5, 0.5
_ISOLATION_LIMITS = {11: 0.12, 13: 0.25}  # On the pT in the cone, over the lepton's.


@dataclass(frozen=True, eq=False)
class Objects(Jets):
    """Particles or reconstructed objects, with a row for each event."""

    m: Float[np.ndarray, " constituents"]


class Generated(NamedTuple):
    particles: list[np.ndarray]  # Of each event: the final state, and c and b quarks for tagging.
    weights: Float[np.ndarray, " events"]
    cross_section: float | None  # The generator's estimate in pb.


def visible(events: Sequence[np.ndarray]) -> Objects:
    """What particle-level jets are made of."""
    return _directions([p[p["final"] & ~np.isin(abs(p["id"]), _NEUTRINOS)] for p in events])


def prompt_leptons(events: Sequence[np.ndarray]) -> Objects:
    return _directions([particles[particles["prompt"]] for particles in events])


def isolated_leptons(events: Sequence[np.ndarray]) -> Objects:
    """The prompt leptons that meet the CMS card's isolation, so that both levels cut alike."""
    isolated = []
    for particles in events:
        others = visible([particles[~np.isin(abs(particles["id"]), CHARGED_LEPTONS)]])
        leptons = particles[particles["prompt"]]
        pt, phi = np.hypot(leptons["px"], leptons["py"]), np.arctan2(leptons["py"], leptons["px"])
        eta = np.arcsinh(leptons["pz"] / pt)
        distance = np.hypot(others.eta - eta[:, None], wrap(others.phi - phi[:, None]))
        around = ((distance < _ISOLATION_CONE) & (others.pt > _ISOLATION_PT_MIN)) @ others.pt
        limit = np.array([_ISOLATION_LIMITS[abs(kind)] for kind in leptons["id"]])
        isolated.append(leptons[around < limit * pt])
    return _directions(isolated)


def _directions(events: Sequence[np.ndarray]) -> Objects:
    particles = np.concatenate(events)
    event = np.repeat(np.arange(len(events)), [len(p) for p in events])
    pt = np.hypot(particles["px"], particles["py"])
    inside = np.abs(particles["pz"]) < pt * np.sinh(_ETA_MAX)
    pt, px, py, pz = pt[inside], *(particles[name][inside] for name in MOMENTUM[:3])
    counts = np.bincount(event[inside], minlength=len(events))
    return Objects(counts, pt, np.arcsinh(pz / pt), np.arctan2(py, px), particles["m"][inside])
