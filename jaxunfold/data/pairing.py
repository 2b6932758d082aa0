"""Pair the jets within events, and lay them out as rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from jaxunfold.data import matching
from jaxunfold.data.batch import Batch, Collection
from jaxunfold.data.events import Events, Level
from jaxunfold.data.options import Options
from jaxunfold.errors import InputError
from jaxunfold.physics.jets import ranks_within

DEFAULT_RADIUS = 0.4


def to_events(batch: Batch, options: Options, levels: Sequence[str], first_row: int) -> Events:
    """An event's rows are its detector-level jets, then its misses, whichever `levels` are kept."""
    if not set(levels) & set(batch.collections):
        raise InputError(
            f"there is no {' or '.join(levels)} level, only {', '.join(batch.collections)}. "
            f"Map the columns of {levels[0]}, or name this file as `{levels[0]}`."
        )
    radius = options.radius or batch.radius or DEFAULT_RADIUS
    collections = batch.collections
    rule = _rule(batch, options.pair)
    aligned = all(jets.one_per_row and jets.sizes.all() for jets in collections.values())
    if aligned and (rule == "row" or len(collections) == 1):
        found, columns = {name: jets.level for name, jets in collections.items()}, batch.columns
    else:
        if options.leading:
            collections = {k: _leading(jets, options.leading) for k, jets in collections.items()}
        events, rows = _rows(collections, rule, options.max_delta_r or radius / 2)
        if options.leading:
            kept = np.any([_passes(collections[k].level, rows[k]) for k in rows], axis=0)
            events, rows = events[kept], {name: index[kept] for name, index in rows.items()}
        found = {k: jets.level.take(rows[k]) for k, jets in collections.items() if k in levels}
        columns = {name: values[..., events] for name, values in batch.columns.items()}
    return Events(
        **{name: level for name, level in found.items() if name in levels},  # type: ignore[arg-type]
        weights=columns.get("weights"),  # type: ignore[arg-type]
        radius=radius,
        replicas={k.removeprefix("replicas/"): v for k, v in columns.items() if "/" in k},
        first_row=first_row,
    )


def _rule(batch: Batch, asked: str | None) -> str:
    """How jets pair within an event. An id, or an index into a table of jets, joined the events."""
    by_row = all(jets.one_per_row for jets in batch.collections.values())
    if asked in ("row", "delta_r") or (asked == "index" and not by_row):
        return asked
    has_match = "reco" in batch.collections and "match" in batch.collections["reco"].hints
    if by_row and has_match and len(batch.collections) == 2:
        raise InputError(
            "each row holds both levels, and also a match index. Set pair = 'row' to ignore the "
            "index, or name the file as both part and reco to follow it."
        )
    return "row" if by_row else "index" if has_match else "delta_r"


def _leading(jets: Collection, count: int) -> Collection:
    first = ranks_within(jets.sizes) < count
    return replace(jets, level=replace(jets.level, passed=jets.level.passed & first))


def _passes(level: Level, index: Int[np.ndarray, " rows"]) -> np.ndarray:
    return np.append(level.passed, False)[index]


def _rows(
    collections: Mapping[str, Collection], rule: str, max_delta_r: float
) -> tuple[Int[np.ndarray, " rows"], dict[str, Int[np.ndarray, " rows"]]]:
    """Each row's event, and its jet at each level."""
    event = {k: np.repeat(np.arange(len(c.sizes)), c.sizes) for k, c in collections.items()}
    if len(event) == 1:
        ((name, events),) = event.items()
        return events, {name: np.arange(len(events))}
    part, reco = collections["part"], collections["reco"]
    if rule == "delta_r":
        match = matching.by_delta_r(part.axes, reco.axes, max_delta_r)
    elif rule == "row":
        match = matching.by_index(part.sizes, reco.sizes, ranks_within(reco.sizes))
    elif "match" in reco.hints:
        match = matching.by_index(part.sizes, reco.sizes, reco.hints["match"])
    else:
        raise InputError("pairing by index needs the column reco/match. Map it, or pair by ΔR.")
    missed = np.delete(np.arange(len(part.level)), match[match >= 0])
    events = np.concatenate([event["reco"], event["part"][missed]])
    order = np.argsort(events, kind="stable")
    rows = {
        "part": np.concatenate([match, missed]),
        "reco": np.concatenate([np.arange(len(match)), np.full(len(missed), -1)]),
    }
    return events[order], {name: index[order] for name, index in rows.items()}
