"""The observables that are checked, and samples reduced to tables of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.binning import default_edges, table_edges
from jaxunfold.analysis.export.names import published
from jaxunfold.analysis.result import Result
from jaxunfold.data.events import LEVELS, Events, Level
from jaxunfold.physics.observables import NAMES

OF_JETS = ("pt", "m", "n", "width", "tau21", "tau32", "z_sd", "ln_rho")
MOST_TEST_BINS = 8
_EVENTS_A_BIN = 50  # So that a bin's content is near enough Gaussian.

Edges = Float[np.ndarray, " edges"]


class Observables:
    """Those that were unfolded or, of constituents, a few; the most telling come first."""

    def __init__(self, result: Result, simulation: Result, observed: Sequence[Result]) -> None:
        """`observed` are the data and any background."""
        self.names: dict[str, list[str]] = {}
        self._lowest: dict[str, dict[str, float]] = {}
        self._unfolded_in: Mapping[str, Mapping[str, list]] = result.metadata.get("bins", {})
        chosen = result.metadata.get("config", {}).get("features", ())
        for level in LEVELS:
            known, stored = simulation.names(level), simulation.level(level).features
            usual = list(stored) if simulation.level(level).jets is None else [*OF_JETS, *stored]
            names = [
                name for name in self._unfolded_in.get(level, chosen) if name in known
            ] or usual
            if level == "part":
                names = [name for name in names if name in result.names()] or published(result)
            else:
                names = [n for n in names if all(n in each.names(level) for each in observed)]
            order = (*OF_JETS, *NAMES, *names)
            table = simulation.table(sorted(set(names) & set(known), key=order.index), level)
            self._lowest[level] = {
                name: float(values[np.isfinite(values)].min())
                for name, values in table.items()
                if np.isfinite(values).any()
            }
            self.names[level] = list(self._lowest[level])

    def table(self, events: Events, level: str) -> Result:
        """One level, with those of the observables that it has. What is undefined ranks lowest."""
        events = Result.from_events(events)
        found = events.table([n for n in self.names[level] if n in events.names(level)], level)
        filled = {
            name: np.where(np.isfinite(values), values, self._lowest[level][name])
            for name, values in found.items()
        }
        reduced = Level(None, filled, events.level(level).passed)
        return Result(
            **_at(level, reduced),
            weights=events.weights,
            source=events.source,
            replicas=events.replicas,
            variations={
                family: tuple(self.table(member, level) for member in members)
                for family, members in events.variations.items()
            },
            metadata=events.metadata,
        )

    def covers(self, events: Result | None, level: str) -> bool:
        return events is not None and bool(set(self.names[level]) & set(events.names(level)))

    def plot_edges(self, table: Result, name: str, level: str = "part") -> Edges:
        if len(own := self._own_edges(name, level)) > 1:
            return own
        values = table.values(name, level)
        if table.effective_size(level) < 100 * _EVENTS_A_BIN:
            return default_edges(values, 12, table.weights)
        return table_edges(name, values, table.weights)

    def test_edges(
        self, table: Result, name: str, level: str = "part", bins: int = MOST_TEST_BINS
    ) -> Edges:
        """A few bins of equal weight that hold every event; for IBU, unions of its own."""
        bins = int(np.clip(table.effective_size(level) // _EVENTS_A_BIN, 1, bins))
        passed = table.level(level).passed
        values, sizes = table.values(name, level)[passed], np.abs(table.weights[passed])
        inner = np.quantile(values, np.arange(1, bins) / bins, weights=sizes, method="inverted_cdf")
        if len(own := self._own_edges(name, level)):
            inner = own[np.abs(own - inner[:, None]).argmin(1)]
        return np.concatenate([[-np.inf], np.unique(inner[inner > values.min()]), [np.inf]])

    def _own_edges(self, name: str, level: str) -> Edges:
        edges = self._unfolded_in.get(level, {}).get(name, ())
        return np.array([edge for edge in edges if edge is not None], np.float64)


def _at(level: str, content: Level) -> dict[str, Any]:
    return {level: content}


def difference(first: Result, second: Result) -> Result:
    """The rows of both tables, the second's with their signs reversed. Equal sources stay one."""
    (level,) = first.levels()
    names = [name for name in first.names(level) if name in second.names(level)]
    sides = [
        Level(None, each.table(names, level), each.level(level).passed) for each in (first, second)
    ]
    sources = [each.source for each in (first, second) if each.source is not None]
    if len(sources) < 2:
        sources = [first.source_index, len(first) + second.source_index]
    return Result(
        **_at(level, Level.concatenate(sides)),
        weights=np.concatenate([first.weights, -second.weights]),
        source=np.concatenate(sources),
    )


def reweighted(table: Result, weights: np.ndarray, **replicas: np.ndarray) -> Result:
    """The same rows under other weights, without the table's own uncertainties."""
    return Result(table.part, table.reco, weights, source=table.source, replicas=replicas)
