"""Join a table of particle-level events with a table of detector-level events."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
from jaxtyping import Bool, Int

from jaxunfold.data import matching
from jaxunfold.data.batch import Batch
from jaxunfold.data.streams import evenly, joined
from jaxunfold.errors import InputError

Stream = Callable[[], Iterator[Batch]]  # Each call reads the table again.


def join(part: Stream, reco: Stream, pair: str | None, rows: int | None) -> Iterator[Batch]:
    parts, recos = part(), reco()
    first_part, first_reco = next(parts), next(recos)
    parts, recos = chain([first_part], parts), chain([first_reco], recos)
    jets = first_reco.collections["reco"]
    if jets.one_per_row and (pair == "index" or (pair is None and "match" in jets.hints)):
        if "match" not in jets.hints:
            raise InputError("pairing by index needs the column reco/match. Map it.")
        index = np.concatenate([batch.collections["reco"].hints["match"] for batch in recos])
        size = sum(map(len, parts))
        match = matching.by_index(np.array([size]), np.array([len(index)]), index)
        return _by_match(part, reco, match, size)
    if pair == "id":
        if "id" not in first_part.columns or "id" not in first_reco.columns:
            raise InputError("pairing by id needs an event id in both tables. Map the column id.")
        ids = [np.hstack([batch.columns["id"] for batch in side]) for side in (parts, recos)]
        return _by_match(part, reco, matching.by_id(*ids), ids[0].shape[1])
    if rows is None:
        return _by_row(iter([joined(list(parts))]), iter([joined(list(recos))]))
    return _by_row(evenly(parts, rows), evenly(recos, rows))


def _by_row(parts: Iterator[Batch], recos: Iterator[Batch]) -> Iterator[Batch]:
    done = 0
    for part, reco in zip_longest(parts, recos, fillvalue=()):
        if not isinstance(part, Batch) or not isinstance(reco, Batch) or len(part) != len(reco):
            sizes = [done + len(a) + sum(map(len, b)) for a, b in ((part, parts), (reco, recos))]
            raise InputError(
                f"part has {sizes[0]} rows and reco has {sizes[1]}. To pair by row, keep a row for "
                "each missing jet; or pair by id or index."
            )
        if "id" in part.columns and "id" in reco.columns:
            both = _has_jets(part) & _has_jets(reco)
            if (differ := (part.columns["id"] != reco.columns["id"]).any(0) & both).any():
                raise InputError(
                    f"the event ids differ in row {done + differ.argmax()}, so the tables do not "
                    "pair by row. Set pair = 'id'."
                )
        done += len(part)
        yield _merged(part, reco)


def _by_match(
    part: Stream, reco: Stream, match: Int[np.ndarray, " reco_rows"], size: int
) -> Iterator[Batch]:
    """Detector-level rows in their order, then the misses.

    Only rows whose partner is still to come are held, so tables in one order take flat memory.
    """
    wanted = np.zeros(size, bool)
    wanted[match[match >= 0]] = True
    parts = part()
    held, held_rows, read, done = [next(part())[:0]], np.zeros(0, int), 0, 0
    for batch in reco():
        rows = match[done : done + len(batch)]
        done += len(batch)
        while read <= rows.max():
            more = next(parts)
            kept = np.flatnonzero(wanted[read : read + len(more)])
            held.append(more.take(kept))
            held_rows, read = np.append(held_rows, read + kept), read + len(more)
        pool, places = joined(held), np.searchsorted(held_rows, rows)
        if (rows < 0).any():
            _refuse_unweighted(batch, pool, "part")
        yield _merged(pool.take(np.where(rows >= 0, places, -1)), batch)
        left = np.delete(np.arange(len(pool)), places[rows >= 0])
        held, held_rows = [pool.take(left)], held_rows[left]
    read = 0
    for more in part() if not wanted.all() else ():
        missed = np.flatnonzero(~wanted[read : read + len(more)])
        read += len(more)
        if len(missed):
            _refuse_unweighted(more, batch, "reco")
            yield _merged(more.take(missed), batch.take(np.full(len(missed), -1)))


def _refuse_unweighted(unmatched: Batch, other: Batch, level: str) -> None:
    if lacking := set(other.columns) - set(unmatched.columns) - {"id"}:
        raise InputError(
            f"only the {level} table has {min(lacking)}, which leaves none for the events that it "
            "lacks. Give the other table that column too."
        )


def _has_jets(batch: Batch) -> Bool[np.ndarray, " events"]:
    (jets,) = batch.collections.values()
    events = np.repeat(np.arange(len(batch)), jets.sizes)
    return np.bincount(events[jets.level.passed], minlength=len(batch)) > 0


def _merged(part: Batch, reco: Batch) -> Batch:
    """Where both tables have a weight, the detector level's holds for the events that pass it."""
    if None not in (part.radius, reco.radius) and part.radius != reco.radius:
        raise InputError(f"the jet radii are {part.radius} and {reco.radius}. Give jets of one.")
    columns = {**part.columns, **reco.columns}
    columns.pop("id", None)
    for name in columns:
        if name in part.columns and name in reco.columns:
            columns[name] = np.where(_has_jets(reco), reco.columns[name], part.columns[name])
        else:
            side = reco if name in reco.columns else part
            marked = columns[name] == side.sentinel
            if marked.any() and (marked & ~_has_jets(side)).any():
                raise InputError(
                    f"{name} is {side.sentinel:g} where a jet is missing, which leaves the event "
                    "without. Give the other table that column too."
                )
    collections = {**part.collections, **reco.collections}
    if collections["reco"].one_per_row:  # Its match index has been used.
        collections["reco"] = replace(collections["reco"], hints={})
    return Batch(collections, columns, reco.radius or part.radius)
