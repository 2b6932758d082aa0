"""The column map of a table whose labels say what they hold."""

import difflib
import re
from collections.abc import Mapping

from jaxunfold.data import labels
from jaxunfold.data.events import LEVELS
from jaxunfold.data.options import CONSTITUENT_KEYS, ColumnMap
from jaxunfold.errors import InputError

_WEIGHT = re.compile(r"((event|evt|mc|gen|total)_?)?(weights?|wgt|w)(_nominal)?")
_VARIED_WEIGHT = re.compile(r"(?:weight|wgt|w)_(.+[_\d](?:up|down|dn))")
_EVENT_ID = re.compile(r"(event|evt)(_?(id|number|no|nr|num|index))?|id")
_RUN_ID = re.compile(r"run(_?(id|number))?|lumi(nosity)?(_?block)?")
_ROW_NUMBER = re.compile(r"index|idx|row|entry")
_MATCH = re.compile(r"match(_?(index|idx))?")


def _unlevelled(label: str) -> str:
    return "_".join(labels.level_of(label)[1])


def event_columns(depths: Mapping[str, int], level: str | None) -> ColumnMap:
    """The weights and ids among the columns. `level` is the one that the table holds, if one."""
    own = [name for name in depths if level is None or labels.level_of(name)[0] in (None, level)]
    names = {label: _unlevelled(label) for label in own if not depths[label]}
    columns: ColumnMap = {}
    weights = tuple(label for label, name in names.items() if _WEIGHT.fullmatch(name))
    if weights:
        columns["weights"] = weights
    for label, name in names.items():
        if varied := _VARIED_WEIGHT.fullmatch(name):
            columns[f"replicas/{varied[1]}"] = (label,)
        elif "weights_nominal" in weights and label.startswith("weights_") and label not in weights:
            columns[f"replicas/{label.removeprefix('weights_')}"] = (label,)
    events = [label for label, name in names.items() if _EVENT_ID.fullmatch(name)]
    if events:
        runs = [label for label, name in names.items() if _RUN_ID.fullmatch(name)]
        columns["id"] = (*sorted(runs, key=names.__getitem__), events[0])
    return columns


def refuse_unclear_weights(depths: Mapping[str, int], columns: ColumnMap) -> None:
    """A column such as `weight_pileup` may be a factor, a variation, or the weight misspelt."""
    used = {label for names in columns.values() for label in names}
    unclear = [label for label in depths if _is_like_weight(label) and label not in used]
    weights = columns.get("weights", ())
    if unclear or len(weights) > 1 or (not weights and any("replicas/" in k for k in columns)):
        found = [label for label in depths if _is_like_weight(label)]
        raise InputError(
            f"cannot tell the event weight from {', '.join(map(repr, found))}. Map the column "
            "`weights` to its name, to a list of factors, or to [] for none."
        )


def _is_like_weight(label: str) -> bool:
    name = _unlevelled(label)
    misspelt = name[:1] == "w" and difflib.get_close_matches(name, ["weight"], cutoff=0.8)
    return bool("weight" in name or _WEIGHT.fullmatch(name) or misspelt)


def level_columns(depths: Mapping[str, int], level: str | None, default: str) -> ColumnMap:
    """Constituents and features. Labels without a level belong to `level`, or else to `default`."""
    stated = {
        label: labels.level_of(label)[0]
        for label in depths
        if not _is_like_weight(label)
        and not any(p.fullmatch(_unlevelled(label)) for p in (_EVENT_ID, _RUN_ID, _ROW_NUMBER))
        and not _VARIED_WEIGHT.fullmatch(_unlevelled(label))
    }
    found: dict[str, list[str]] = {k: [n for n in stated if stated[n] == k] for k in LEVELS}
    plain = [label for label in stated if stated[label] is None]
    named = [name for name in LEVELS if found[name]]
    if level is not None or not named:
        found = {level or default: found[level or default] + plain}
    elif len(named) == 1:
        # `pt` beside `gen_pt` is the other level's.
        (other,) = set(LEVELS) - set(named)
        twins = {labels.quantity(label) for label in found[named[0]]}
        found[other if twins & set(map(labels.quantity, plain)) else named[0]] += plain
    else:
        found["reco"] += [label for label in plain if _MATCH.fullmatch(_unlevelled(label))]
    columns: ColumnMap = {}
    for name, own in found.items():
        for key, label in _keys({label: depths[label] for label in own}):
            if f"{name}/{key}" in columns:
                raise InputError(
                    f"{columns[f'{name}/{key}'][0]!r} and {label!r} both read as {name}/{key}. "
                    "Rename one, or map the columns."
                )
            columns[f"{name}/{key}"] = (label,)
    return columns


def _keys(depths: Mapping[str, int]) -> list[tuple[str, str]]:
    """Lists called pt, eta and phi are constituents; lists called jet_pt are an event's jets."""
    names = {label: _without_holder(labels.quantity(label), depths[label]) for label in depths}
    flat = "counts" in names.values()
    constituents = {
        label: depth + (flat and not depth)
        for label, depth in depths.items()
        if names[label] in CONSTITUENT_KEYS
        and (depth or flat)
        and (depth > 1 or not _is_of_jets(label))
    }
    lists_of_jets = any(depth == 1 and _is_of_jets(label) for label, depth in depths.items())
    jet_depth = max(constituents.values()) - 1 if constituents else int(lists_of_jets)
    keys = []
    for label, name in names.items():
        if (
            label in constituents
            or name in ("counts", "passed")
            or (name == "mask" and depths[label] > jet_depth and constituents)
        ):
            keys.append((name, label))
        elif _MATCH.fullmatch(name):
            keys.append(("match", label))
        elif name and depths[label] <= jet_depth and not (flat and name in ("e", "m")):
            keys.append((f"features/{name}", label))
    return keys


def _without_holder(name: str, depth: int) -> str:
    holder = r"(const(it(uents?)?)?|particles?|tracks?|trk|cands?)_"
    return labels.quantity(re.sub(f"^{holder}", "", name)) if depth else name


def _is_of_jets(label: str) -> bool:
    rest = labels.level_of(label)[1]
    holds = _without_holder(labels.quantity(label), 1) != labels.quantity(label)
    return bool({"jet", "jets"} & set(rest)) and not holds
