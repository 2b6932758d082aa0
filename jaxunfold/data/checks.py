"""Checks of users' arrays. Each error names the column and the row."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxunfold.data import labels
from jaxunfold.errors import InputError
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import jet_momenta, wrap

if TYPE_CHECKING:
    from jaxunfold.data.events import Level

# Wide enough for any real constituent and either φ convention; -7, -99 and -999 fall outside.
_CONSTITUENT_RANGES = {"pt": (0, np.inf), "eta": (-20, 20), "phi": (-2 * np.pi - 1e-3, 4 * np.pi)}
_NEVER_NEGATIVE = re.compile(r"(pt|m|n)(_r?sd)?|z_sd|(z|theta|kt)_dyg|tau\d+")
_SAMPLE = 300  # Jets that settle a unit or a radius.
_HIGHEST_PT = 7000  # GeV: the beam energy of the LHC.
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
        if len(values) and not (values.min() > low and values.max() < high):
            index = ((values > low) & (values < high)).argmin()
            row = first_row + np.searchsorted(jets.starts, index, side="right") - 1
            raise InputError(
                f"{level}/{key} is {values[index]:g} in row {row}; it must lie between {low:.3g} "
                f"and {high:.3g} (GeV and radians, no padding). {_MARK_MISSING}"
            )


def sentinel_rows(
    columns: Mapping[str, np.ndarray], sentinel: float, first_row: int = 0
) -> Bool[np.ndarray, " rows"]:
    """The rows filled with `sentinel`. One that is only partly filled is an error."""
    marked = {
        key: np.isnan(values) if np.isnan(sentinel) else values == sentinel
        for key, values in columns.items()
    }
    if not any(rows.any() for rows in marked.values()):
        return next(iter(marked.values()))
    missing = np.all([*marked.values()], axis=0)
    remedy = "That marks a missing event, but other columns have values. Mark all or none."
    for key, values in columns.items():
        _refuse(key, values, marked[key] & ~missing, first_row, remedy)
    return missing


def _typical_energies(level: "Level") -> dict[str, float]:
    """The median size of each momentum, mass and energy."""
    passed = np.flatnonzero(level.passed)
    sample = level[passed[:: 1 + len(passed) // _SAMPLE]]
    columns = {key: values for key, values in sample.features.items() if labels.is_energy(key)}
    if sample.jets is not None:
        columns.setdefault("pt", jet_momenta(sample.jets).pt)
    return {key: float(np.median(np.abs(values))) for key, values in columns.items() if len(sample)}


def same_units(simulation: "Level", other: "Level") -> None:
    expected, found = _typical_energies(simulation), _typical_energies(other)
    for key in (key for key in found if found[key] and expected.get(key)):
        if not 0.01 < found[key] / expected[key] < 100:
            raise InputError(
                f"the median {key} is {found[key]:.4g} and the simulation's is "
                f"{expected[key]:.4g}. Give both in GeV, or convert one with --unit MeV."
            )


def in_gev(label: str, level: "Level") -> None:
    if (pt := _typical_energies(level).get("pt", 0)) > _HIGHEST_PT:
        raise InputError(
            f"the median jet pT at {label} level is {pt:.4g}, too high for GeV. Set the unit: "
            "--unit MeV for convert, or unit = 'MeV' (or 'GeV', if it is right)."
        )


def within_radius(label: str, level: "Level", radius: float) -> None:
    """Refuse an assumed radius that the constituents contradict."""
    if level.jets is None or np.count_nonzero(level.jets.counts[:_SAMPLE]) < 10:
        return
    jets = level.jets[:_SAMPLE]
    axes = jet_momenta(jets)
    distance = np.hypot(jets.eta - jets.spread(axes.eta), wrap(jets.phi - jets.spread(axes.phi)))
    if np.mean(distance > 1.25 * radius) > 0.15:
        raise InputError(
            f"{label}-level constituents reach ΔR = {np.quantile(distance, 0.95):.2g} from their "
            f"jet, but the radius is taken to be {radius:g}. Set it (--radius for convert); or, "
            "if these lists are the jets of an event, map them as features."
        )
