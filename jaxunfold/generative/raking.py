"""Raking: the factor exp(c · f) that gives weighted rows the wanted sums of the functions f.

The first axis of weights, sums and coefficients holds the members: the nominal, then replicas
that are close enough to it to share its curvature. Everything is linear in the rows' weights,
so these may be negative.
"""

import numpy as np
from jaxtyping import Float

from jaxunfold.generative.basis import Design

Weights = Float[np.ndarray, "members rows"]
Vectors = Float[np.ndarray, "members functions"]
Matrix = Float[np.ndarray, "functions functions"]

LOG_LIMIT = 8.0
_STALE = 0.4
_LONGEST_STEP = 2.0
_RIDGE_EVENTS = 3.0
_MOST_STEPS = 30
_BLOCK = 16_384


def factors(logs: Weights) -> Weights:
    return np.exp(np.clip(logs, -LOG_LIMIT, LOG_LIMIT))


def is_stale(logs: np.ndarray, then: np.ndarray | None) -> bool:
    """Whether rows' log weights have moved too far for the curvature that was computed `then`."""
    return then is None or bool(np.mean(abs(logs - then) > _STALE) > 1e-3)


def gram(design: Design, weights: Float[np.ndarray, " rows"]) -> Matrix:
    """Σ w f fᵀ."""
    total = np.zeros((len(design), len(design)))
    for start in range(0, len(weights), _BLOCK):
        some = weights[start : start + _BLOCK]
        # A matrix times its own transpose takes half the time of any other product.
        scaled = design[:, start : start + _BLOCK] * np.sqrt(abs(some), dtype=np.float32)
        negative = scaled[:, some < 0]
        total += scaled @ scaled.T - 2 * negative @ negative.T
    return total


def event_weight(
    design: Design, weights: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " functions"]:
    """The weight of one effective event where each function is large. A ridge in this unit
    treats the tail of a sample in pT slices, with its many light events, like its core."""
    unit = abs(weights).max()
    sizes = (abs(weights) / unit).astype(np.float32)
    first, second = np.array([np.stack([sizes, sizes**2]) @ row**2 for row in design], float).T
    return unit * np.divide(second, first, out=np.ones(len(design)), where=second > 0)


def inverse(curvature: Matrix, ridge: Float[np.ndarray, " functions"]) -> Matrix:
    """Of curvature + ridge. Directions that negative weights turn over are turned back."""
    scale = np.outer(ridge, ridge) ** -0.5
    values, vectors = np.linalg.eigh(curvature * scale)
    # The last term keeps the rounding of float32 sums from being amplified.
    return (vectors / (abs(values) + 1 + 1e-7 * values[-1])) @ vectors.T * scale


def bounded(step: Vectors, design: Design) -> tuple[Vectors, Weights]:
    """A step in the coefficients, shortened if need be, and its change of each log weight."""
    change = step.astype(np.float32) @ design
    longest = np.maximum(change.max(1), -change.min(1) / 2)
    share = (_LONGEST_STEP / np.maximum(longest, _LONGEST_STEP))[:, None]
    change *= share
    return step * share, change


def rake(
    design: Design, weights: Weights, wanted: Vectors, centre: Vectors, guess: Vectors
) -> Vectors:
    """The shift from `centre` of the c with Σ w exp(c · f) f = `wanted`. It stays small where rows
    are few. `guess` is one for the nominal, and only saves steps."""
    unit = event_weight(design, weights[0] * factors(centre[0].astype(np.float32) @ design))
    ridge, matrix = _RIDGE_EVENTS * unit, np.zeros(0)

    def solve(members: slice, shift: Vectors, refresh: bool) -> Vectors:
        nonlocal matrix
        logs = (centre[members] + shift).astype(np.float32) @ design
        then, pace, before = None, np.ones((len(logs), 1)), np.inf
        for _ in range(_MOST_STEPS):
            raked = weights[members] * factors(logs)
            if refresh and is_stale(logs[0], then):
                matrix, then = inverse(gram(design, raked[0]), ridge), logs[0]
            lacking = wanted[members] - raked @ design.T - ridge * shift
            step = lacking @ matrix
            # In units of χ², so a small part of the statistical error is left.
            distance = np.sum(step * lacking, 1, keepdims=True) / unit[0]
            if distance.max() < 0.02:
                break
            pace = np.where(distance > before, pace / 2, np.minimum(1.2 * pace, 1))
            step, change = bounded(pace * step, design)
            shift, logs, before = shift + step, logs + change, distance
        return np.broadcast_to(shift, wanted[members].shape)

    shift = solve(slice(1), guess, refresh=True)
    if len(centre) > 1:
        shift = np.concatenate([shift, solve(slice(1, None), shift, refresh=False)])
    return shift
