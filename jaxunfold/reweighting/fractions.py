"""The share of fakes or misses in each bin of an observable."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.binning import DEFAULT_BINS
from jaxunfold.analysis.result import Observable, Result
from jaxunfold.data.events import Events


class Fraction(NamedTuple):
    """NaN where a bin is empty. `errors` come from the total covariance."""

    edges: Float[np.ndarray, " edges"]
    values: Float[np.ndarray, " bins"]
    errors: Float[np.ndarray, " bins"]


def fake_fraction(events: Events, observable: Observable, bins: Any = DEFAULT_BINS) -> Fraction:
    """Of the weight in each detector-level bin, the share without a particle level."""
    return _fraction(events, observable, bins, "reco", "part")


def miss_fraction(events: Events, observable: Observable, bins: Any = DEFAULT_BINS) -> Fraction:
    """Of the weight in each particle-level bin, the share without a detector level."""
    return _fraction(events, observable, bins, "part", "reco")


def _fraction(
    events: Events, observable: Observable, bins: Any, level: str, other: str
) -> Fraction:
    histogram = Result.from_events(events).histogram(
        (observable, lambda each: 1.0 * ~each.level(other).passed), (bins, [0, 0.5, 1]), level=level
    )
    paired, alone = histogram.values.T
    total = np.where(paired + alone != 0, paired + alone, np.nan)
    slopes = np.stack([-alone, paired], axis=1) / total[:, None] ** 2
    covariance = histogram.covariance.reshape(len(total), 2, len(total), 2)
    variance = np.einsum("bi,bibj,bj->b", slopes, covariance, slopes)
    return Fraction(histogram.axes[0], alone / total, np.sqrt(np.maximum(variance, 0)))
