"""The inputs that several stages take from a level's jets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from jaxunfold.physics import coordinates
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import Momenta, jet_momenta

_CROWDED = 0.015  # The distance within which constituents count as neighbours.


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


def leading(
    observed: Observed, count: int, core: float | None
) -> Float[np.ndarray, "jets count+1 4"]:
    """The hardest constituents, then their crowded centre: √(pT share), crowding, Δη and Δφ.

    A jet's true axis lies in a core of tracks, and coarse cells pull the measured axis away.
    """
    jets, axis = observed.jets, observed.momenta
    present = np.arange(count) < jets.counts[:, None]
    rows = (jets.starts[:, None] + np.arange(count)) * present
    root = present * np.sqrt(jets.pt[rows] / jets.sum(jets.pt)[:, None])
    centre = axis.eta[:, None], axis.phi[:, None]
    offsets = coordinates.offsets(jets.eta[rows], jets.phi[rows], *centre, None)
    crowd = np.zeros(root.shape)
    for other in range(count):
        squares = sum(np.square(each - each[:, other, None]) for each in offsets)
        crowd += root[:, other, None] / (1 + squares / _CROWDED**2)
    table = np.stack([root, crowd, *offsets], 2) * present[..., None]
    weights = np.broadcast_to(table[..., 1:2] ** 4, table.shape)
    table = np.hstack([table, np.average(table, 1, weights, keepdims=True)])
    zero = np.zeros(1)
    table[..., 2], table[..., 3] = coordinates.offsets(
        table[..., 2], table[..., 3], zero, zero, core
    )
    return table
