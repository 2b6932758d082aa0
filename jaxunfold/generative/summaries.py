"""The observables of a jet in which the prior is compared with the data."""

import numpy as np

from jaxunfold.generative.basis import Table
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.observables import observables

OBSERVABLES = (
    *("pt", "eta", "phi", "m", "n"),
    *("tau1", "tau2", "tau3", "tau21", "tau32", "tau43", "tau54"),
    *("tau21_wta", "tau32_wta", "tau43_wta", "tau54_wta"),
    *("z_sd", "m_sd", "n_rsd", "theta_dyg", "kt_dyg"),
)
_SOFT_SHARE = 0.005  # Of the jet's pT: about 1 GeV, below which a detector loses most particles.


def summarise(jets: Jets, radius: float) -> Table:
    """`OBSERVABLES` (0 where undefined), the pT dispersion, and the number of soft constituents."""
    shares = jets.pt / jets.spread(jets.sum(jets.pt))
    columns = [*observables(jets, radius, OBSERVABLES).values()]
    columns += [np.sqrt(jets.sum(shares**2)), jets.sum(shares < _SOFT_SHARE)]
    return np.nan_to_num(np.stack(columns))
