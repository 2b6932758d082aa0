"""The coordinates in which jets and constituents are generated, and the way back."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import Momenta, jet_momenta, wrap

Column = Float[np.ndarray, " n"]

# Below these scales (GeV) a logarithm only makes outliers: generators emit photons of 1e-14 GeV,
# and a jet of one constituent has no mass.
_SOFTEST = 1e-3
_LIGHTEST = 0.1
_MOST_STRETCH = 3.0


def log_pt(pt: Column) -> Column:
    return np.log(np.maximum(pt, _SOFTEST))


def log_mass_squared(mass: Column) -> Column:
    return np.log(mass**2 + _LIGHTEST**2)


def mass_from_log(coordinate: Column) -> Column:
    return np.sqrt(np.maximum(np.exp(coordinate) - _LIGHTEST**2, 0))


@dataclass(frozen=True)
class PtMap:
    """log(pT − offset) for a sample with a threshold there, or arcsinh((pT − offset) / scale)."""

    offset: float
    scale: float | None = None

    def forward(self, pt: Column) -> Column:
        shifted = pt - self.offset
        return log_pt(shifted) if self.scale is None else np.arcsinh(shifted / self.scale)

    def inverse(self, coordinate: Column) -> Column:
        shifted = np.exp(coordinate) if self.scale is None else self.scale * np.sinh(coordinate)
        return np.maximum(self.offset + shifted, _SOFTEST)


def offsets(
    eta: Column, phi: Column, axis_eta: Column, axis_phi: Column, core: float | None
) -> tuple[Column, Column]:
    """(Δη, Δφ) from an axis. With a `core`, the distance r becomes arcsinh(r / core)."""
    d_eta, d_phi = eta - axis_eta, wrap(phi - axis_phi)
    if core is None:
        return d_eta, d_phi
    distance = np.maximum(np.hypot(d_eta, d_phi), 1e-12)
    stretch = np.arcsinh(distance / core) / distance
    return d_eta * stretch, d_phi * stretch


def directions(
    d_eta: Column, d_phi: Column, axis_eta: Column, axis_phi: Column, core: float | None
) -> tuple[Column, Column]:
    """The inverse of `offsets`: absolute (η, φ)."""
    if core is not None:
        distance = np.maximum(np.hypot(d_eta, d_phi), 1e-12)
        stretch = core * np.sinh(distance) / distance
        d_eta, d_phi = d_eta * stretch, d_phi * stretch
    return axis_eta + d_eta, wrap(axis_phi + d_phi)


def relative(jets: Jets, frame: Momenta, core: float | None) -> Float[np.ndarray, "constituents 3"]:
    """(log pT − log pT_jet, Δη, Δφ) of each constituent."""
    angles = offsets(jets.eta, jets.phi, jets.spread(frame.eta), jets.spread(frame.phi), core)
    return np.stack([log_pt(jets.pt) - jets.spread(log_pt(frame.pt)), *angles], 1)


def absolute(
    values: Float[np.ndarray, "constituents 3"],
    counts: np.ndarray,
    frame: Momenta,
    core: float | None,
) -> Jets:
    """The inverse of `relative`."""
    pt, eta, phi = (np.repeat(component, counts) for component in frame[:3])
    log_share, d_eta, d_phi = values.T
    return Jets(counts, pt * np.exp(log_share), *directions(d_eta, d_phi, eta, phi, core))


def cartesian(jets: Jets) -> Float[np.ndarray, "constituents 4"]:
    """(E, p_x, p_y, p_z) of each constituent."""
    unit = [np.cosh(jets.eta), np.cos(jets.phi), np.sin(jets.phi), np.sinh(jets.eta)]
    return jets.pt[:, None] * np.stack(unit, 1)


def summing_to(jets: Jets, target: Momenta) -> Jets:
    """Shift, stretch and scale each jet's constituents so that they add up to `target`.

    The mass follows from stretching the angles about the axis, by a factor of 3 at most.
    """
    stretched = np.ones(len(jets))
    for _ in range(7):
        now = jet_momenta(jets)
        wanted = (target.m / target.pt) / np.maximum(now.m / now.pt, 1e-12)
        total = np.clip(stretched * wanted, 1 / _MOST_STRETCH, _MOST_STRETCH)
        stretch, stretched = jets.spread(total / stretched), total
        d_eta, d_phi = offsets(jets.eta, jets.phi, jets.spread(now.eta), jets.spread(now.phi), None)
        axis = jets.spread(target.eta), jets.spread(target.phi)
        jets = Jets(
            jets.counts, jets.pt, *directions(d_eta * stretch, d_phi * stretch, *axis, None)
        )
    scale = jets.spread(target.pt / jet_momenta(jets).pt)
    return Jets(jets.counts, jets.pt * scale, jets.eta, jets.phi)
