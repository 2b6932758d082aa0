"""The inputs that several stages take from a level's jets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from jaxunfold.physics import coordinates
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import Momenta, jet_momenta


@dataclass(frozen=True)
class Observed:
    """Jets with their constituents by falling pT, and their momenta."""

    unordered: Jets

    @cached_property
    def jets(self) -> Jets:
        return self.unordered.by_falling_pt()

    @cached_property
    def momenta(self) -> Momenta:
        return jet_momenta(self.jets)

    @property
    def counts(self) -> np.ndarray:
        return self.unordered.counts


def kinematics(jet: Momenta) -> Float[np.ndarray, "jets 5"]:
    """(log pT, η, cos φ, sin φ, log m²)."""
    log_pt, log_mass = coordinates.log_pt(jet.pt), coordinates.log_mass_squared(jet.m)
    return np.stack([log_pt, jet.eta, np.cos(jet.phi), np.sin(jet.phi), log_mass], 1)


def log_counts(*counts: np.ndarray) -> Float[np.ndarray, "jets levels"]:
    return np.log(np.stack(counts, 1))
