"""Jets in blocks of bounded size, checked and in float64."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxunfold.errors import InputError
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import wrap

# Far beyond any physical value. Within these, no squared momentum overflows or vanishes.
_LIMITS = {"pt": (1e-60, 1e60), "eta": (-100, 100), "phi": (-1e60, 1e60)}


def checked_blocks(
    jets: Jets, constituents: int
) -> Iterator[tuple[Int[np.ndarray, " rows"], Jets]]:
    """The jets that are not empty, about `constituents` at a time, each block with its rows.

    φ comes out in [−π, π].
    """
    first = 0
    while first < len(jets):
        start = jets.starts[first]
        last = int(np.searchsorted(jets.starts, start + constituents))
        rows = first + np.flatnonzero(jets.counts[first:last])
        first = last
        if len(rows):
            counts = jets.counts[rows]
            span = slice(start, start + counts.sum())
            pt, eta, phi = (_checked(jets, name, span) for name in _LIMITS)
            outside = np.abs(phi) > np.pi
            phi[outside] = wrap(phi[outside])
            yield rows, Jets(counts, pt, eta, phi)


def _checked(jets: Jets, name: str, span: slice) -> np.ndarray:
    """FastJet can crash on a NaN, and it leaves a constituent without pT out of the tree."""
    values = getattr(jets, name)[span].astype(np.float64)
    low, high = _LIMITS[name]
    if not (low <= values.min() and values.max() <= high):
        index = int(np.argmin((low <= values) & (values <= high)))
        row = np.searchsorted(jets.starts, span.start + index, side="right") - 1
        raise InputError(
            f"the jet in row {row} has a constituent with {name} = {values[index]:g}. Give finite "
            "values with pt > 0 and |eta| ≤ 100, and leave padding out (see Jets.from_padded)."
        )
    return values
