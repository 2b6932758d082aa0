"""Small changes that make a jet's constituents add up to a given four-momentum."""

import numpy as np

from jaxunfold.physics.coordinates import Column, directions, offsets
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import Momenta, jet_momenta

_MOST_STRETCH = 3.0
_MOST_TILT = 0.5  # Of a log pT, in one step.
_LEAST_LEVER = 0.1  # Where a tilt changes the mass less than this, stretching takes over.
_MOST_OUTSIDE = 5e-4
_TILTS, _FOLDS, _STRETCHES = 2, 3, 8


def has_edge(jets: Jets, axis: Momenta, radius: float) -> bool:
    """Whether these jets end at their radius in φ, as anti-kT jets do."""
    return bool(np.mean(abs(_from_axis(jets, axis)[1]) > radius) < _MOST_OUTSIDE)


def _mass_factor(now: Momenta, target: Momenta) -> Column:
    return np.maximum(target.m / target.pt, 1e-12) / np.maximum(now.m / now.pt, 1e-12)


def _from_axis(jets: Jets, axis: Momenta) -> tuple[Column, Column]:
    return offsets(jets.eta, jets.phi, jets.spread(axis.eta), jets.spread(axis.phi), None)


def _tilted(jets: Jets, target: Momenta) -> Jets:
    """A Newton step towards the mass that moves pT between core and outskirts, and no angle."""
    now = jet_momenta(jets)
    squares = np.square(_from_axis(jets, now)).sum(0)
    shares = jets.pt / jets.spread(jets.sum(jets.pt))
    girth = jets.spread(jets.sum(shares * squares)) + 1e-18
    outer = squares / (squares + 4 * girth)
    lever = jets.sum(shares * outer * (squares / girth - 1)) / 2
    step = np.log(_mass_factor(now, target)) * lever / (lever**2 + _LEAST_LEVER**2)
    tilt = jets.spread(step.clip(-_MOST_TILT, _MOST_TILT)) * outer
    return Jets(jets.counts, jets.pt * np.exp(tilt), jets.eta, jets.phi)


def summing_to(jets: Jets, target: Momenta, edge: float = np.inf) -> Jets:
    """Tilt, shift, stretch and scale each jet's constituents so that they add up to `target`.

    What lies further than `edge` from the axis in φ is mirrored back.
    """
    for _ in range(_TILTS):
        jets = _tilted(jets, target)
    stretched, axis = np.ones(len(jets)), (jets.spread(target.eta), jets.spread(target.phi))
    for step in range(_STRETCHES):
        now = jet_momenta(jets)
        total = np.clip(stretched * _mass_factor(now, target), 1 / _MOST_STRETCH, _MOST_STRETCH)
        stretch, stretched = jets.spread(total / stretched), total
        d_eta, d_phi = (offset * stretch for offset in _from_axis(jets, now))
        if step < _FOLDS:
            d_phi = 2 * d_phi.clip(-edge, edge) - d_phi
        jets = Jets(jets.counts, jets.pt, *directions(d_eta, d_phi, *axis, None))
    scale = jets.spread(target.pt / jet_momenta(jets).pt)
    return Jets(jets.counts, jets.pt * scale, jets.eta, jets.phi)
