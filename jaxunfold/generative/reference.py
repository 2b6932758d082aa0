"""What a model keeps of its simulation and background, to compare measured events with."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxunfold.files import atomic
from jaxunfold.generative.basis import Table


class Sample(NamedTuple):
    """Simulated events in summary, in the order matched, fakes, misses.

    `drawn` is the model's own unfolding of each detector-level event. In a background every
    event counts as a fake.
    """

    weights: Float[np.ndarray, " events"]
    reco: Table
    drawn: Table
    part: Table
    purity: Float[np.ndarray, " seen"]
    drawn_efficiency: Float[np.ndarray, " seen"]
    efficiency: Float[np.ndarray, " true"]

    @property
    def seen(self) -> int:
        return len(self.purity)

    @property
    def matched(self) -> int:
        return self.seen + len(self.efficiency) - len(self.weights)


class Reference(NamedTuple):
    simulation: Sample
    background: Sample | None = None


# The nominal reference is the one member of this family.
NOMINAL = ""
References = Mapping[str, Sequence[Reference]]
Index = dict[str, list[list[list[int] | None]]]


def write(path: Path, references: References) -> Index:
    """Store each array once, however many variations share it. `read` needs the index."""
    arrays: dict[int, tuple[int, np.ndarray]] = {}

    def numbers(sample: Sample | None) -> list[int] | None:
        if sample is None:
            return None
        return [arrays.setdefault(id(array), (len(arrays), array))[0] for array in sample]

    index = {
        family: [[numbers(sample) for sample in member] for member in members]
        for family, members in references.items()
    }
    with atomic(path) as scratch:
        np.savez(scratch, *(array for _, array in arrays.values()))
    return index


def read(path: Path, index: Index) -> References:
    with np.load(path) as stored:
        arrays = [stored[f"arr_{number}"] for number in range(len(stored))]

    def reference(member: list[list[int] | None]) -> Reference:
        simulation, *background = (Sample(*(arrays[n] for n in each)) for each in member if each)
        return Reference(simulation, *background)

    return {family: [*map(reference, members)] for family, members in index.items()}
