"""Which particle-level row belongs to each detector-level row. −1 stands for none."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxunfold.errors import InputError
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
        closest = [np.unique(jets, return_index=True)[1] for jets in (recos, parts)]
        best = np.intersect1d(closest[0], closest[1])
        match[recos[best]], taken[parts[best]] = parts[best], True
        free = (match[recos] < 0) & ~taken[parts]
        recos, parts = recos[free], parts[free]
    return match


def by_index(
    part_sizes: Int[np.ndarray, " events"],
    reco_sizes: Int[np.ndarray, " events"],
    index: Int[np.ndarray, " reco_jets"],
) -> Int[np.ndarray, " reco_jets"]:
    """From indices within each event. One that is negative or past the end is unmatched."""
    index = np.where(np.isnan(index), -1, index) if index.dtype.kind == "f" else index
    if (index != np.floor(index)).any():
        raise InputError("match must hold integers. Use -1 for a jet without a match.")
    found = (index >= 0) & (index < np.repeat(part_sizes, reco_sizes))
    first = np.repeat(np.cumsum(part_sizes) - part_sizes, reco_sizes)
    match = np.where(found, first + np.where(found, index, 0).astype(np.int64), -1)
    uses = np.bincount(match[found], minlength=1)
    if uses.max() > 1:
        raise InputError(
            f"match points to particle-level row {uses.argmax()} more than once, "
            "which would count it twice. Keep the best match and set the others to -1."
        )
    return match


def by_id(
    part: Int[np.ndarray, "fields part_rows"], reco: Int[np.ndarray, "fields reco_rows"]
) -> Int[np.ndarray, " reco_rows"]:
    """Pair rows with equal ids. An id may have several fields, such as run and event."""
    if len(part) != len(reco):
        raise InputError(f"the id has {len(part)} and {len(reco)} columns. Map the same in both.")
    ids = np.hstack([part, reco])
    order = np.lexsort(ids)  # Stable, so a particle-level row comes right before its partner.
    equal = np.flatnonzero((np.diff(ids[:, order]) == 0).all(0))
    before, after = order[equal], order[equal + 1] - part.shape[1]
    if (twice := (before >= part.shape[1]) | (after < 0)).any():
        raise InputError(
            f"the event id {', '.join(map(str, ids[:, before[twice.argmax()]]))} occurs twice in "
            "one table. Map id to columns that tell events apart, such as ['run', 'event']."
        )
    if not len(equal):
        raise InputError("the tables have no event id in common. Give those of one simulation.")
    match = np.full(reco.shape[1], -1)
    match[after] = before
    return match
