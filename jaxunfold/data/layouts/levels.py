"""One level's jets from its columns: padding, coordinates, and jets that are missing."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool

from jaxunfold.data import checks, labels
from jaxunfold.data.batch import Collection
from jaxunfold.data.events import Level
from jaxunfold.data.nested import Nested
from jaxunfold.errors import InputError
from jaxunfold.physics.jets import Jets, checked_counts, ranks_within

_POLAR, _CARTESIAN = ("pt", "eta", "phi"), ("px", "py", "pz")
_MOMENTUM = (*_POLAR, *_CARTESIAN, "e", "m")
_HINTS = ("match", "axis/eta", "axis/phi")
OMNIFOLD_HI_MISSING = -7


def collection(fields: Mapping[str, Nested], missing: float | None, first_row: int) -> Collection:
    """`fields` has the keys of the column map, without the level."""
    momentum = {key: fields[key] for key in _MOMENTUM if key in fields}
    of_jets = {key: c for key, c in fields.items() if key not in (*momentum, "counts", "mask")}
    jets = None
    if any(column.depth for column in momentum.values()):
        jets, shape = _constituents(momentum, fields.get("counts"), fields.get("mask"), first_row)
    else:
        of_jets |= {f"features/{key}": column for key, column in momentum.items()}
        shape = max(of_jets.values(), key=lambda column: column.depth)
    if shape.depth > 1:
        raise InputError("its lists are nested too deeply. Map one entry, such as 'NAME[0]'.")

    values = {}
    for key, column in of_jets.items():
        if column.depth == 0 and shape.depth == 1:  # It holds for every jet of the event.
            values[key] = np.repeat(column.values, shape.counts[0])
        elif column.is_shaped_like(shape):
            values[key] = column.values
        else:
            raise InputError(f"{key} does not have one value for each jet. Map a column that does.")
    features = {
        key.removeprefix("features/"): column.astype(np.result_type(column, np.float32), copy=False)
        for key, column in values.items()
        if key.startswith("features/")
    }
    size = len(shape.values)
    flags = [checks.mask(v, size) for key, v in values.items() if key.startswith("passed/")]
    if features and (missing is not None or not flags):
        flags.append(~_is_missing(features, missing, first_row))
    if jets is None and shape.padded and shape.depth and "pt" in features:
        flags.append(features["pt"] != 0)
    level = Level(jets, _polar_features(features), np.all([np.ones(size, bool), *flags], axis=0))
    hints = {k.removeprefix("axis/"): values[k] for k in _HINTS if k in values}
    if shape.depth:
        return Collection(level, np.asarray(shape.counts[0]), hints)
    return Collection.of_rows(level, hints)


def _constituents(
    momentum: Mapping[str, Nested], counts: Nested | None, mask: Nested | None, first_row: int
) -> tuple[Jets, Nested]:
    """The jets, and a column shaped like their features."""
    names = max((_POLAR, _CARTESIAN), key=lambda names: sum(name in momentum for name in names))
    if lacking := [name for name in names if name not in momentum]:
        raise InputError(
            f"there is no column for {lacking[0]}. Constituents need pt, eta and phi, or px, py "
            "and pz: map it."
        )
    columns = {name: momentum[name] for name in names} | ({} if mask is None else {"mask": mask})
    first = columns[names[0]]
    for name, column in columns.items():
        if not column.is_shaped_like(first):
            raise InputError(
                f"{name} and {names[0]} differ in the lengths of their lists. "
                "Map columns of the same constituents."
            )
    values = [columns[name].values for name in names]
    pt = values[0] if names is _POLAR else np.hypot(values[0], values[1])
    slots = first.counts[-1]
    if mask is not None:
        real = mask.values.astype(bool)
    elif counts is not None:
        real = _counted(checked_counts(counts.values), first, first_row)
    else:
        real = _filled(pt, first)
    if not real.all():
        values, pt = [column[real] for column in values], pt[real]
        slots = np.diff(np.searchsorted(np.flatnonzero(real), np.cumsum(slots)), prepend=0)
    eta, phi = values[1:] if names is _POLAR else _direction(pt, *values)
    jets = Jets(np.array(slots), pt, eta, phi)
    return jets, Nested(jets.counts, first.counts[:-1])


def _filled(pt: np.ndarray, shape: Nested) -> Bool[np.ndarray, " slots"]:
    """pT = 0 is padding; so are NaN and negative pT after the last constituent of a padded row."""
    real = pt != 0
    if shape.padded and len(pt) and not pt.min() >= 0:
        slots, places = shape.counts[-1], np.where(pt > 0, np.arange(len(pt)), len(pt))
        next_real = np.minimum.accumulate(places[::-1])[::-1]
        real &= next_real < np.repeat(np.cumsum(slots), slots)
    return real


def _counted(counts: np.ndarray, shape: Nested, first_row: int) -> np.ndarray:
    slots = shape.counts[-1]
    if len(counts) != len(slots):
        raise InputError("counts does not have one value for each jet. Map a column that does.")
    if (wrong := counts > slots if shape.padded else counts != slots).any():
        raise InputError(
            f"counts is {counts[wrong][0]} in row {first_row + wrong.argmax()}, where pt has "
            f"{slots[wrong][0]} values. Give the counts of these constituents."
        )
    if not shape.padded:
        return np.ones(len(shape.values), bool)
    return ranks_within(slots) < np.repeat(counts, slots)


def _direction(
    pt: np.ndarray, px: np.ndarray, py: np.ndarray, pz: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(all="ignore"):  # What is not finite is reported with its row.
        return np.arcsinh(pz / pt), np.arctan2(py, px)


def _polar_features(features: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if not set(_CARTESIAN) <= set(features) or set(_POLAR) & set(features):
        return features
    px, py, pz = (features.pop(name).astype(np.float64) for name in _CARTESIAN)
    pt = np.hypot(px, py)
    polar = dict(zip(_POLAR, (pt, *_direction(pt, px, py, pz)), strict=True))
    if "e" in features:
        squared = features.pop("e").astype(np.float64) ** 2 - pt**2 - pz**2
        polar["m"] = np.sqrt(np.maximum(squared, 0))
    return polar | features


def _is_missing(
    features: Mapping[str, np.ndarray], missing: float | None, first_row: int
) -> Bool[np.ndarray, " jets"]:
    """Rows full of NaN, or of the sentinel. The default sentinel suits the standard observables."""
    if missing is None:
        standard = {name: values for name, values in features.items() if name in labels.STANDARD}
        marked = standard if set(standard) - {"eta", "phi"} else {}
        rows = checks.sentinel_rows(marked, OMNIFOLD_HI_MISSING, first_row) if marked else False
    else:
        rows = checks.sentinel_rows(features, missing, first_row)
    first, *others = features.values()
    empty = np.isnan(first)
    if not others and missing is None:
        empty[:] = False  # A lone NaN may as well be a failed calculation.
    for values in others if empty.any() else ():
        empty &= np.isnan(values)
    return rows | empty
