"""Which particle-level row belongs to each detector-level row. −1 stands for none."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxunfold.physics.jets import ranks_within
from jaxunfold.physics.kinematics import wrap


class Axes(NamedTuple):
    """The directions of jets, event after event."""

    sizes: Int[np.ndarray, " events"]  # Jets in each event.
    eta: Float[np.ndarray, " jets"]
    phi: Float[np.ndarray, " jets"]


def by_delta_r(part: Axes, reco: Axes, max_delta_r: float) -> Int[np.ndarray, " reco_jets"]:
    """Pair jets of the same event one to one, the closest first. A NaN direction pairs with none.

    The indices count all particle-level jets, as `Events.pair` and `Level.take` expect.
    """
    rivals = np.repeat(part.sizes, reco.sizes)
    first = np.repeat(np.cumsum(part.sizes) - part.sizes, reco.sizes)
    recos = np.repeat(np.arange(len(rivals)), rivals)
    parts = np.repeat(first, rivals) + ranks_within(rivals)
    distance = np.hypot(reco.eta[recos] - part.eta[parts], wrap(reco.phi[recos] - part.phi[parts]))
    close = np.flatnonzero(distance < max_delta_r)
    close = close[np.argsort(distance[close], kind="stable")]
    recos, parts = recos[close], parts[close]

    match, taken = np.full(len(rivals), -1), np.zeros(len(part.eta), bool)
    while len(recos):
        # A pair that is the closest left for both its jets is one that closest-first takes.
        best = np.intersect1d(*(np.unique(jets, return_index=True)[1] for jets in (recos, parts)))
        match[recos[best]], taken[parts[best]] = parts[best], True
        free = (match[recos] < 0) & ~taken[parts]
        recos, parts = recos[free], parts[free]
    return match
