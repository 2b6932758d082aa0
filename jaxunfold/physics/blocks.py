"""Work on jets in blocks of bounded size, on several cores where that pays."""

import math
from collections.abc import Callable, Iterator

import joblib
import numpy as np
from jaxtyping import Int

from jaxunfold.errors import InputError
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import wrap

# Far beyond any physical value. Within these, no squared momentum overflows or vanishes.
_LIMITS = {"pt": (1e-60, 1e60), "eta": (-100, 100), "phi": (-1e60, 1e60)}


# Fewer constituents than this take less time than it takes to start a worker.
_CONSTITUENTS_A_WORKER = 250_000
_MOST_WORKERS = 16
_IDLE_SECONDS = 20


def map_blocks[Values](
    function: Callable[[Jets], Values], jets: Jets, constituents: int, costly: bool = True
) -> Iterator[tuple[Int[np.ndarray, " rows"], Values]]:
    """The rows of each of the `checked_blocks`, and `function` of it `in_float64`.

    A `costly` function of many jets goes to workers. They are processes, since FastJet holds the
    interpreter lock. joblib starts them without forking, which is unsafe beside JAX, and without
    running the user's script again.
    """
    total = len(jets.pt)
    worthwhile = min(total // _CONSTITUENTS_A_WORKER, _MOST_WORKERS) if costly else 1
    if worthwhile < 2 or (workers := min(worthwhile, joblib.cpu_count())) < 2:
        return (_with_rows(function, *block) for block in checked_blocks(jets, constituents))
    # Equal shares, so that no worker waits for another's last block.
    rounds = math.ceil(total / (workers * constituents))
    blocks = checked_blocks(jets, math.ceil(total / (workers * rounds)))
    parallel = joblib.Parallel(
        workers,
        return_as="generator",
        batch_size=1,
        max_nbytes=None,
        idle_worker_timeout=_IDLE_SECONDS,
    )
    return parallel(joblib.delayed(_with_rows)(function, *block) for block in blocks)


def _with_rows[Values](
    function: Callable[[Jets], Values], rows: Int[np.ndarray, " rows"], block: Jets
) -> tuple[Int[np.ndarray, " rows"], Values]:
    return rows, function(in_float64(block))


def in_float64(jets: Jets) -> Jets:
    """The same jets in float64, with φ in [−π, π]."""
    pt, eta, phi = (values.astype(np.float64) for values in (jets.pt, jets.eta, jets.phi))
    outside = np.abs(phi) > np.pi
    phi[outside] = wrap(phi[outside])
    return Jets(jets.counts, pt, eta, phi)


def checked_blocks(
    jets: Jets, constituents: int
) -> Iterator[tuple[Int[np.ndarray, " rows"], Jets]]:
    """The jets that are not empty, about `constituents` at a time, each block with its rows."""
    first = 0
    while first < len(jets):
        start = jets.starts[first]
        last = int(np.searchsorted(jets.starts, start + constituents))
        rows = first + np.flatnonzero(jets.counts[first:last])
        first = last
        if len(rows):
            counts = jets.counts[rows]
            span = slice(start, start + counts.sum())
            yield rows, Jets(counts, *(_checked(jets, name, span) for name in _LIMITS))


def _checked(jets: Jets, name: str, span: slice) -> np.ndarray:
    """FastJet can crash on a NaN, and it leaves a constituent without pT out of the tree."""
    values = getattr(jets, name)[span]
    low, high = np.array(_LIMITS[name])  # As float64: float32 cannot hold them.
    if not (low <= values.min() and values.max() <= high):
        index = int(np.argmin((low <= values) & (values <= high)))
        row = np.searchsorted(jets.starts, span.start + index, side="right") - 1
        raise InputError(
            f"the jet in row {row} has a constituent with {name} = {values[index]:g}. Give finite "
            "values with pt > 0 and |eta| ≤ 100, and leave padding out (see Jets.from_padded)."
        )
    return values
