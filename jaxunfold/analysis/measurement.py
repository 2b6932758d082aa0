"""What a job hands to its report: the result, its inputs, and a way to unfold pseudo-data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from jaxunfold.analysis.report import write_report
from jaxunfold.analysis.result import Result
from jaxunfold.data.events import Events

# Unfolds fixed pseudo-data under the given event weights, without replicas and always into the
# same rows. Toy 0 is the nominal method; each other toy also redraws the method's own randomness.
Trial = Callable[[Float[np.ndarray, " events"], int], Result]


@dataclass(frozen=True, eq=False)
class Measurement:
    """`measured` is the whole file that was unfolded, with or without a particle level.

    A generative method adds `pseudo_data`, simulated pairs that it did not train on, and
    `rehearse`, which prepares to unfold such events many times.
    """

    result: Result
    simulation: Events
    measured: Events
    background: Events | None = None
    pseudo_data: Events | None = None
    rehearse: Callable[[Events], Trial] | None = None


Reporter = Callable[[Measurement, Path, Iterable[Figure]], object]


def plain_report(measurement: Measurement, folder: Path, pages: Iterable[Figure] = ()) -> None:
    """The report without validation."""
    write_report({"Unfolded": measurement.result}, measurement.measured, folder, pages)
