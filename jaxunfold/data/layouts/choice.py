"""The layout of a table: a known one, the user's column map, or what its labels say."""

import re
from dataclasses import replace
from pathlib import Path

from jaxunfold.data import labels
from jaxunfold.data.events import LEVELS
from jaxunfold.data.layouts import delphes, nanoaod, papers, plain
from jaxunfold.data.layouts.base import Layout
from jaxunfold.data.nested import Nested
from jaxunfold.data.options import CONSTITUENT_KEYS, EVENT_KEYS, ColumnMap, Options, split_key
from jaxunfold.data.tables.base import Table
from jaxunfold.errors import InputError

_KNOWN = (delphes.layout, nanoaod.layout, papers.energyflow, papers.top)


def is_of_event(name: str) -> bool:
    return name in EVENT_KEYS or name.startswith(("replicas/", "factors/"))


def split_component(label: str) -> tuple[str, int | None]:
    """`particles[2]` is entry 2 of the last axis of `particles`."""
    found = re.fullmatch(r"(.+)\[(\d+)\]", label)
    return (found[1], int(found[2])) if found else (label, None)


def choose(table: Table, options: Options, level: str | None, source: object) -> Layout:
    """With every label as the table spells it. `level` is the one to read, if only one."""
    default = labels.level_of(source.stem)[0] if isinstance(source, Path) else None
    given = _own_keys(options.columns, level, "reco")
    layouts = (known(table, options) for known in _KNOWN)
    kinematics = any(split_key(key)[1] in (*CONSTITUENT_KEYS, "features/pt") for key in given)
    layout = next(filter(None, layouts), None)
    if layout is None:
        layout = Layout(_by_labels(table, given, level, default or "reco"))
    elif kinematics:
        weights = {key: names for key, names in layout.columns.items() if key == "weights"}
        layout = Layout(weights, most_rows=layout.most_rows)
    columns = _own_keys(layout.columns, level, "reco") | given
    recipes = {name: made for name, made in layout.recipes.items() if level in (None, name)}
    for name in (name for recipe in recipes.values() for name in recipe.names):
        labels.find(name, table.names)
    if not recipes and not any(split_key(key)[0] for key in columns):
        raise InputError(
            f"cannot tell what its columns hold ({', '.join(table.names[:8]) or 'there are none'}"
            f"{', …' * (len(table.names) > 8)}). Map them, as in reco/features/pt = NAME."
        )
    columns = {key: tuple(_spelt(name, table) for name in names) for key, names in columns.items()}
    return replace(layout, columns=columns, recipes=recipes)


def _own_keys(columns: ColumnMap, level: str | None, default: str) -> ColumnMap:
    """Keys of events without a level, all others with one, and none of another table's level."""
    own = {}
    for key in sorted(columns, key=lambda key: key.startswith(LEVELS)):  # The specific one wins.
        stated, name = split_key(key)
        if level is None or stated in (None, level):
            own[name if is_of_event(name) else f"{stated or level or default}/{name}"] = columns[
                key
            ]
    return own


def _by_labels(table: Table, given: ColumnMap, level: str | None, default: str) -> ColumnMap:
    nested = {name: Nested.of(column) for name, column in table.empty().items()}
    depths = {name: column.depth for name, column in nested.items() if column.is_numeric}
    events = plain.event_columns(depths, level)
    names = [split_key(key)[1] for key in given]
    mapped = any(name in CONSTITUENT_KEYS or name.startswith("features/") for name in names)
    if "weights" in given or mapped:
        events = {key: value for key, value in events.items() if not key.startswith("replicas/")}
    used = {_spelt(name, table) for listed in given.values() for name in listed}
    depths = {name: depth for name, depth in depths.items() if name not in used}
    if "weights" not in given:
        own = {
            k: v for k, v in depths.items() if labels.level_of(k)[0] in (None, level) or not level
        }
        plain.refuse_unclear_weights(own, events)
    if level is None:
        events.pop("id", None)
    if mapped:
        return events
    if "jet" in given or "counts" in names:  # Flat columns of momenta hold constituents.
        depths |= {name: 1 for name in depths if labels.quantity(name) in CONSTITUENT_KEYS}
    return events | plain.level_columns(depths, level, default)


def _spelt(label: str, table: Table) -> str:
    name, index = split_component(label)
    if label in table.names or index is None:
        return labels.find(label, table.names)
    return f"{labels.find(name, table.names)}[{index}]"
