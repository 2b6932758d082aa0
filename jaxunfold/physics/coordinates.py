"""The coordinates in which jets and constituents are generated, and the way back.

The maps between columns take NumPy and JAX arrays alike, so that a flow can differentiate them.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import Momenta, wrap

Column = Float[np.ndarray, " n"]

# Below these scales (GeV) a logarithm only makes outliers: generators emit photons of 1e-14 GeV,
# and a jet of one constituent has no mass.
_SOFTEST = 1e-3
_LIGHTEST = 0.1


def log_pt(pt: Column) -> Column:
    return np.log(np.maximum(pt, _SOFTEST))


def log_mass_squared(mass: Column) -> Column:
    return np.log(mass**2 + _LIGHTEST**2)


def mass_from_log(coordinate: Column) -> Column:
    xp = coordinate.__array_namespace__()
    return xp.sqrt(xp.maximum(xp.exp(coordinate) - _LIGHTEST**2, 0))


@dataclass(frozen=True)
class PtMap:
    """log(pT − offset) for a sample with a threshold there, or arcsinh((pT − offset) / scale)."""

    offset: float
    scale: float | None = None

    def forward(self, pt: Column) -> Column:
        shifted = pt - self.offset
        return log_pt(shifted) if self.scale is None else np.arcsinh(shifted / self.scale)

    def inverse(self, coordinate: Column) -> Column:
        xp = coordinate.__array_namespace__()
        shifted = xp.exp(coordinate) if self.scale is None else self.scale * xp.sinh(coordinate)
        return xp.maximum(self.offset + shifted, _SOFTEST)


def _distance(d_eta: Column, d_phi: Column) -> Column:
    """Never zero, where it would have no derivative."""
    return (d_eta**2 + d_phi**2 + 1e-20) ** 0.5


def offsets(
    eta: Column, phi: Column, axis_eta: Column, axis_phi: Column, core: float | None
) -> tuple[Column, Column]:
    """(Δη, Δφ) from an axis. With a `core`, the distance r becomes arcsinh(r / core)."""
    d_eta, d_phi = eta - axis_eta, wrap(phi - axis_phi)
    if core is None:
        return d_eta, d_phi
    distance = _distance(d_eta, d_phi)
    stretch = distance.__array_namespace__().arcsinh(distance / core) / distance
    return d_eta * stretch, d_phi * stretch


def directions(
    d_eta: Column, d_phi: Column, axis_eta: Column, axis_phi: Column, core: float | None
) -> tuple[Column, Column]:
    """The inverse of `offsets`: absolute (η, φ)."""
    if core is not None:
        distance = _distance(d_eta, d_phi)
        stretch = core * distance.__array_namespace__().sinh(distance) / distance
        d_eta, d_phi = d_eta * stretch, d_phi * stretch
    return axis_eta + d_eta, wrap(axis_phi + d_phi)


def relative(jets: Jets, frame: Momenta, core: float | None) -> Float[np.ndarray, "constituents 3"]:
    """(log pT − log pT_jet, Δη, Δφ) of each constituent."""
    angles = offsets(jets.eta, jets.phi, jets.spread(frame.eta), jets.spread(frame.phi), core)
    return np.stack([log_pt(jets.pt) - jets.spread(log_pt(frame.pt)), *angles], 1)


def in_frame(
    values: Float[np.ndarray, "n 3"], frame: Momenta, core: float | None
) -> tuple[Column, Column, Column]:
    """(pT, η, φ) from `relative` coordinates, given a frame for each row."""
    log_share, d_eta, d_phi = values.T
    pt = frame.pt * values.__array_namespace__().exp(log_share)
    return pt, *directions(d_eta, d_phi, frame.eta, frame.phi, core)


def absolute(
    values: Float[np.ndarray, "constituents 3"],
    counts: np.ndarray,
    frame: Momenta,
    core: float | None,
) -> Jets:
    """The inverse of `relative`."""
    frames = Momenta(*(np.repeat(component, counts) for component in frame))
    return Jets(counts, *in_frame(values, frames, core))


def cartesian(
    pt: Column, eta: Column, phi: Column, m: Column | float = 0.0
) -> Float[np.ndarray, "n 4"]:
    """(E, p_x, p_y, p_z)."""
    xp = pt.__array_namespace__()
    energy = xp.hypot(pt * xp.cosh(eta), m)
    return xp.stack([energy, pt * xp.cos(phi), pt * xp.sin(phi), pt * xp.sinh(eta)], 1)


def direction(momenta: Float[np.ndarray, "n 4"]) -> tuple[Column, Column]:
    """(η, φ) of `cartesian` momenta."""
    xp, (_, px, py, pz) = momenta.__array_namespace__(), momenta.T
    return xp.arcsinh(pz / xp.hypot(px, py)), xp.arctan2(py, px)
