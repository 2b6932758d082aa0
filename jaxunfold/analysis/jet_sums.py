"""Distributions that a jet fills many times: of its constituents, and of their pairs."""

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxunfold.analysis.binning import default_edges
from jaxunfold.analysis.histograms import OUTSIDE, count_cells, find_cells
from jaxunfold.physics.eec import eec
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import jet_momenta, wrap

CONSTITUENT_NAMES = ("constituent_ln_pt", "constituent_phi", "constituent_eta")
NAMES = ("eec", *CONSTITUENT_NAMES)


def _relative_to_jet(name: str, jets: Jets) -> Float[np.ndarray, " constituents"]:
    momenta = jet_momenta(jets)
    if name == "constituent_ln_pt":
        return np.log(jets.pt / jets.spread(np.where(momenta.pt > 0, momenta.pt, np.nan)))
    if name == "constituent_phi":
        return wrap(jets.phi - jets.spread(momenta.phi))
    return jets.eta - jets.spread(momenta.eta)


def edges(name: str, jets: Jets, radius: float, bins: int) -> Float[np.ndarray, " edges"]:
    if name == "eec":
        # z ≈ θ² / 4, from well below a detector's resolution to nearly across the jet.
        return np.geomspace(min(1e-5 * radius**2, 1e-6), min(0.6 * radius**2, 1), bins + 1)
    if name == "constituent_ln_pt":
        return default_edges(_relative_to_jet(name, jets), bins)
    return np.linspace(-radius, radius, bins + 1)


def fill(name: str, jets: Jets, edges: np.ndarray) -> sparse.csr_array:
    """What each jet adds to each cell, [jets, cells]."""
    shape = (len(jets), count_cells([edges]))
    if name == "eec":
        sums = np.zeros(shape)
        sums[:, :OUTSIDE] = eec(jets, edges)
        fractions = jets.pt / jets.spread(jets.sum(jets.pt))
        all_pairs = (jets.counts > 1) * (1 - jets.sum(fractions**2))
        left = all_pairs - sums.sum(1)
        sums[:, OUTSIDE] = np.where(left > 1e-12, left, 0)
        return sparse.csr_array(sums)
    cells = find_cells([_relative_to_jet(name, jets)], [edges])
    ends = np.append(jets.starts, len(cells))
    return sparse.csr_array((np.ones(len(cells)), cells, ends), shape)
