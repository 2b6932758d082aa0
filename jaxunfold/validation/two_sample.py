"""The classifier two-sample test: can a network tell two weighted samples apart?"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxunfold.analysis.result import Result
from jaxunfold.reweighting.ratio import Ratio
from jaxunfold.validation.observables import difference

FEWEST_EVENTS = 100
_MOST_ROWS = 400_000

Rows = Float[np.ndarray, " rows"]


class Separation(NamedTuple):
    """On the held-out half. `first` and `second` give each row's share of its sample, or 0."""

    auc: float
    error: float
    p_value: float
    log_ratios: Rows
    first: Rows
    second: Rows

    def numbers(self) -> dict[str, float]:
        return {"auc": self.auc, "error": self.error, "p_value": self.p_value}


def separate(first: Result, second: Result, seed: int = 0) -> Separation | None:
    """Train on half of the source events and test on the rest. None if there are too few."""
    (level,), both = first.levels(), difference(first, second)
    if min(first.effective_size(level), second.effective_size(level)) < FEWEST_EVENTS:
        return None
    rng, passed = np.random.default_rng(seed), both.level(level).passed
    in_first = np.arange(len(both)) < len(first)
    weights = np.stack([both.weights * in_first, -both.weights * ~in_first])
    draws = rng.random(len(both))[both.source_index]
    # Each sample is thinned by itself, so that a small one stays whole.
    used = np.where(in_first, *(min(1, _MOST_ROWS / 2 / len(each)) for each in (first, second)))
    halves = draws < used / 2, draws >= 1 - used / 2
    training, held_out = (np.flatnonzero(passed & half) for half in halves)
    if min(weights[:, rows].sum(1).min() for rows in (training, held_out)) <= 0:
        return None

    def shares(rows: np.ndarray) -> tuple[Rows, Rows]:
        above, below = weights[:, rows]
        return above / above.sum(), below / below.sum()

    ratio = Ratio.fit(both.level(level)[training].features, *shares(training), seed=rng)
    scores = np.log(ratio(both.level(level)[held_out].features))
    area, error = auc(scores, *shares(held_out), both.source_index[held_out])
    p_value = special.ndtr((0.5 - area) / error) if error > 1e-12 else float(area < 0.5 + 1e-9)
    return Separation(area, error, float(p_value), scores, *shares(held_out))


def auc(scores: Rows, first: Rows, second: Rows, events: np.ndarray) -> tuple[float, float]:
    """The chance that the first sample scores higher, and its error from independent events."""
    rank = np.unique(scores, return_inverse=True)[1]

    def share_below(shares: Rows) -> Rows:
        at = np.bincount(rank, shares)
        return (np.cumsum(at) - at / 2)[rank]

    beaten, beating = share_below(second), 1 - share_below(first)
    area = float(first @ beaten)
    influence = first * (beaten - area) + second * (beating - area)
    return area, float(np.linalg.norm(np.bincount(events, influence)))
