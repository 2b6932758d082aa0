"""Delphes output. A jet refers to its constituents by ids that are unique within the event."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from jaxunfold.data.events import LEVELS
from jaxunfold.data.layouts.base import Layout, Recipe
from jaxunfold.data.nested import Nested
from jaxunfold.data.options import ColumnMap, Options
from jaxunfold.data.tables.base import Chunk, Table
from jaxunfold.errors import InputError

# Delphes does not store the radius. These are the stock CMS card's.
_RADII = {"Jet": 0.5, "FatJet": 0.8}
_CANDIDATES = {
    "part": ("Particle",),
    "reco": ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron", "Tower", "Track", "Muon"),
}
_FEATURES = {"pt": "PT", "eta": "Eta", "phi": "Phi", "m": "Mass"}
_OBJECT_BITS = 24  # The rest of a ROOT unique id numbers the process.


def layout(table: Table, options: Options) -> Layout | None:
    names = set(table.names)
    if not any(name.endswith(".fUniqueID") for name in names):
        return None
    if len(options.jets) == 1:
        branches = {"reco": options.jets[0]}
    else:
        branches = dict(zip(LEVELS, options.jets or ("GenJet", "Jet"), strict=True))
        if not options.jets:
            branches = {k: v for k, v in branches.items() if f"{v}.PT" in names} or branches
    columns: ColumnMap = {"weights": ("Event.Weight[0]",)} if "Event.Weight" in names else {}
    recipes = {}
    for level, jets in branches.items():
        stored = [name for name in _CANDIDATES[level] if f"{name}.fUniqueID" in names]
        if options.constituents and stored:
            columns |= {f"{level}/axis/{k}": (f"{jets}.{_FEATURES[k]}",) for k in ("eta", "phi")}
            fields = [
                [f"{name}.{field}" for field in ("fUniqueID", momentum, "Eta", "Phi")]
                for name in stored
                for momentum in ["PT" if f"{name}.PT" in names else "ET"]
            ]
            needed = [f"{jets}.Constituents.refs", *(name for group in fields for name in group)]
            recipes[level] = Recipe(needed, partial(_constituents, jets, fields))
        else:
            columns |= {f"{level}/features/{k}": (f"{jets}.{v}",) for k, v in _FEATURES.items()}
    return Layout(columns, recipes, _RADII.get(branches.get("reco", "Jet")), most_rows=1000)


def _constituents(jets: str, fields: Sequence[Sequence[str]], chunk: Chunk) -> dict[str, Nested]:
    references = Nested.of(chunk[f"{jets}.Constituents.refs"])
    sizes, counts = references.counts
    wanted = _keys(np.repeat(np.repeat(np.arange(len(sizes)), sizes), counts), references.values)
    values = np.zeros((3, len(wanted)), np.float32)
    lacking = np.arange(len(wanted))
    for unique_id, *momentum in fields:
        ids = Nested.of(chunk[unique_id])
        if not len(lacking) or not len(ids.values):
            continue
        keys = _keys(np.repeat(np.arange(len(sizes)), ids.counts[0]), ids.values)
        order = np.argsort(keys, kind="stable")
        nearest = order[np.searchsorted(keys[order], wanted[lacking]).clip(max=len(keys) - 1)]
        found = keys[nearest] == wanted[lacking]
        for row, name in zip(values, momentum, strict=True):
            row[lacking[found]] = Nested.of(chunk[name]).values[nearest[found]]
        lacking = lacking[~found]
    if len(lacking):
        raise InputError(
            f"{jets}.Constituents refers to objects that the file does not store. Add their "
            "branches to the card's TreeWriter, or set constituents = false."
        )
    return {k: references.holding(v) for k, v in zip(("pt", "eta", "phi"), values, strict=True)}


def _keys(events: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return (events << _OBJECT_BITS) | (ids & ((1 << _OBJECT_BITS) - 1))
