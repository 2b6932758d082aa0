"""The two choices of prior removal, both made without any truth of the data."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from jaxunfold.generative import raking
from jaxunfold.generative.prior import Expansion, Inputs, Removal, Rule, State

# The iterations whose state is kept. Each from the fourth on has its half among them.
LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_FEWEST_ITERATIONS = 6
# A prior that differs from nature also differs in what the summaries leave out, and the result
# drifts for ever to make up for that. Changes below this share of the whole move are such drift.
_DRIFT = 0.03
_TRIAL_ITERATIONS = 24
# Where the detector level explains less of which events are fakes, they are signal by any look.
_ALIKE = 0.01
_REJECTION = 12.0  # In χ².


class Course(NamedTuple):
    states: dict[int, State]  # By iteration; the last is the result's.
    choice: dict[str, Any] | None  # How that one was chosen, for the metadata.
    moving: bool  # It was chosen although it still changes by more than its noise.


def _unrest(
    first: State, earlier: State, later: State, bootstraps: Sequence[slice]
) -> tuple[float, float]:
    """The change over what is allowed: for a moment's error and noise, and for drift."""

    def variance(values: np.ndarray) -> np.ndarray:
        return np.sum([values[rows].var(0, ddof=1, dtype=float) for rows in bootstraps], 0)

    change = later.moments - earlier.moments
    threshold = 1.5 + 0.4 * np.log(change.shape[1])  # More moments give a larger outlier.
    allowed = np.sqrt(variance(later.moments) / 4 + threshold**2 * variance(change))
    drift = _DRIFT * np.linalg.norm((later.moments - first.moments)[0])
    largest = np.max(abs(change[0]) / np.maximum(allowed, 1e-6))
    return float(largest), float(np.linalg.norm(change[0]) / max(drift, 1e-6))


def iterate(removal: Removal, iterations: int | None, bootstraps: Sequence[slice] = ()) -> Course:
    """Run `iterations`, or else until the `bootstraps` among the members show it has settled."""
    states: dict[int, State] = {}
    unrest: dict[int, float] = {}
    last, moving = LADDER[-1] if iterations is None else iterations, False
    for number, state in enumerate(islice(removal.states(), last + 1)):
        if number == 0:
            first = state
        if number in LADDER or number == last:
            states[number] = state
            if iterations is None and number % 2 == 0:
                ratios = _unrest(first, states[number // 2], state, bootstraps)
                unrest[number], moving = min(ratios), ratios[0] > 1
                if number >= _FEWEST_ITERATIONS and unrest[number] <= 1:
                    break
    choice = {
        "rule": f"The first iteration from {_FEWEST_ITERATIONS} on at which the yield and each "
        "observable's location and width differ from those at half as many iterations by no "
        "more than half their error and the noise of that difference, or together by no more "
        f"than {_DRIFT:.0%} of their move from the prior.",
        "label": "Change / allowed",
        "iterations": [*unrest],
        "values": [*unrest.values()],
        "threshold": 1,
    }
    return Course(states, choice if unrest else None, moving)


def _fakes_look_like_signal(removal: Removal) -> bool:
    expansion = removal.expansion
    design, weights = expansion.reco[:, : expansion.seen], removal.prior[0, : expansion.seen]
    weights = weights / weights.sum()
    is_fake = np.arange(len(weights)) >= expansion.matched
    share = weights @ is_fake
    slopes = design @ (weights * (is_fake - share))
    unit = raking.event_weight(design, weights)
    explained = slopes @ raking.inverse(raking.gram(design, weights), unit) @ slopes
    by_chance = len(design) * (weights @ weights)
    return bool(explained < (_ALIKE + 1.5 * by_chance) * share * (1 - share))


def fake_rules(expansion: Expansion, nominal: Inputs, given: Rule | None) -> Iterable[Rule]:
    """The rule to use, then another one if the data cannot exclude it.

    Fakes are taken as simulated until the data object, unless they look just like signal.
    """
    if expansion.seen == expansion.matched:
        return ["fixed"]
    if given is not None:
        return [given, "shared" if given == "purity" else "purity"]
    if _fakes_look_like_signal(Removal(expansion, nominal, "fixed")):
        return ["purity", "shared"]
    misfit: dict[Rule, float] = {}
    for rule in ("fixed", "shared", "purity"):
        removal = Removal(expansion, nominal, rule)
        misfit[rule] = removal.chi_squared(next(islice(removal.states(), _TRIAL_ITERATIONS, None)))
    # A misfit that all rules share makes their differences less certain too.
    limit = 1.2 * min(misfit.values()) + _REJECTION
    allowed = [rule for rule, value in misfit.items() if value <= limit]
    return dict.fromkeys([allowed[0], allowed[-1]])
