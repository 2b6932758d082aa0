"""Checks of users' arrays. Each error names the column and the row."""

import re
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxunfold.errors import InputError
from jaxunfold.physics.jets import Jets

# Wide enough for any real constituent and either φ convention; -7, -99 and -999 fall outside.
_CONSTITUENT_RANGES = {"pt": (0, np.inf), "eta": (-20, 20), "phi": (-2 * np.pi - 1e-3, 4 * np.pi)}
_NEVER_NEGATIVE = re.compile(r"(pt|m|n)(_r?sd)?|z_sd|(z|theta|kt)_dyg|tau\d+")
_MARK_MISSING = "Fix the value, or mark the event as missing in `passed`."


def name(text: str) -> str:
    if not isinstance(text, str) or text in ("", ".") or "/" in text:
        raise InputError(f"{text!r} cannot name a column. Use text without '/'.")
    return text


def column(label: str, values: ArrayLike, size: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != (size,) or array.dtype.kind not in "biuf":
        raise InputError(
            f"{label} holds {array.dtype} of shape {array.shape}. "
            f"Give one number for each of the {size} events."
        )
    return array


def mask(values: ArrayLike, size: int) -> Bool[np.ndarray, " events"]:
    array = column("passed", values, size)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError("passed holds values other than 0 and 1. Give true or false.")
    return array.astype(bool, copy=False)


def _refuse(label: str, values: np.ndarray, bad: np.ndarray, first_row: int, remedy: str) -> None:
    if bad.any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        raise InputError(f"{label} is {values[place]:g} in row {first_row + place[-1]}. {remedy}")


def weights(label: str, values: np.ndarray, size: int, first_row: int) -> None:
    if np.shape(values)[-1:] != (size,):
        raise InputError(f"{label} has shape {np.shape(values)}; it needs {size} weights a row.")
    _refuse(label, values, ~np.isfinite(values), first_row, "Every weight must be finite.")


def features(
    level: str, columns: Mapping[str, np.ndarray], passed: np.ndarray, first_row: int
) -> None:
    for key, values in columns.items():
        bad = ~np.isfinite(values)
        if _NEVER_NEGATIVE.fullmatch(key):
            bad |= values <= -1  # A sentinel; rounding can leave a mass just below zero.
        _refuse(f"{level}/features/{key}", values, bad & passed, first_row, _MARK_MISSING)


def constituents(level: str, jets: Jets, first_row: int) -> None:
    for key, (low, high) in _CONSTITUENT_RANGES.items():
        values = getattr(jets, key)
        good = (values > low) & (values < high)
        if not good.all():
            index = good.argmin()
            row = first_row + np.searchsorted(jets.starts, index, side="right") - 1
            raise InputError(
                f"{level}/{key} is {values[index]:g} in row {row}; it must lie between {low:.3g} "
                f"and {high:.3g} (GeV and radians, no padding). {_MARK_MISSING}"
            )


def sentinel_rows(columns: Mapping[str, np.ndarray], sentinel: float) -> Bool[np.ndarray, " rows"]:
    """The rows filled with `sentinel`. One that is only partly filled is an error."""
    marked = {
        key: np.isnan(values) if np.isnan(sentinel) else values == sentinel
        for key, values in columns.items()
    }
    missing = np.all([*marked.values()], axis=0)
    remedy = "That marks a missing event, but other columns have values. Mark all or none."
    for key, values in columns.items():
        _refuse(key, values, marked[key] & ~missing, 0, remedy)
    return missing
