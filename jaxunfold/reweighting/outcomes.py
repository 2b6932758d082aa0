"""What one member of a campaign found, and how it is kept on disk."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float

from jaxunfold.files import atomic


class Outcome(NamedTuple):
    # The factors on the scaled simulation. Only seeds keep more than the last iteration's.
    ratios: Float[np.ndarray, "iterations events"]
    histograms: Float[np.ndarray, "iterations bins"]
    details: dict[str, Any]  # The method's own arrays, in nested dicts.

    def save(self, path: Path) -> None:
        with atomic(path) as scratch:
            np.savez(scratch, **flatten_dict(self._asdict(), sep="/"))

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        with np.load(path) as stored:
            return cls(**unflatten_dict(dict(stored), sep="/"))
