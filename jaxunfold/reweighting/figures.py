"""Slides of reweighted results: comparisons, fake and miss fractions, and response matrices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import MaxNLocator

from jaxunfold.analysis import plots, style
from jaxunfold.analysis.binning import table_edges
from jaxunfold.analysis.histograms import OUTSIDE, find_cells
from jaxunfold.analysis.result import Result
from jaxunfold.reweighting import fake_rules
from jaxunfold.reweighting.fractions import fake_fraction, miss_fraction

Results = Callable[[str], Mapping[str, Result]]  # For an observable, the results by label.
_PANELS = 3
_PREFERRED = ("pt", "kt_dyg", "tau2")


def edges_of(events: Result, name: str, level: str = "part") -> np.ndarray:
    return table_edges(name, events.values(name, level))


@style.styled()
def distributions(
    title: str,
    names: Sequence[str],
    curves: Callable[[str], Sequence[plots.Curve]],
    captions: Mapping[str, str] | None = None,
    normalised: bool = False,
) -> Figure:
    figure = style.page(title)
    handles: dict[str, Any] = {}
    for place, name in zip(style.grid(figure, 1, len(names)), names, strict=True):  # type: ignore[call-overload]
        caption = (captions or {}).get(name, "")
        handles |= plots.draw_distribution(
            figure, place, curves(name), normalised=normalised, caption=caption
        )
    style.legend_above(figure, list(handles.values()), list(handles))
    return figure


@style.styled()
def fractions(title: str, names: Sequence[str], results: Results, truth: Result | None) -> Figure:
    """Fakes against detector-level observables, and misses against particle-level ones."""
    figure = style.page(title)
    places = style.grid(figure, 2, len(names), top=1.6)
    handles: dict[str, Any] = {}
    kinds = (("Fakes", fake_fraction, "reco"), ("Misses", miss_fraction, "part"))
    for row, (kind, fraction, level) in enumerate(kinds):
        for column, name in enumerate(names):
            shown = dict(results(name))
            colours = dict(zip(shown, style.COLOURS, strict=False)) | {"Truth": "black"}
            edges = edges_of(next(iter(shown.values())), name, level)
            if truth is not None and len(truth.levels()) == 2 and name in truth.names(level):
                shown = {"Truth": truth, **shown}
            axes = figure.add_subplot(places[row, column])
            for label, events in shown.items():
                _, values, errors = fraction(events, name, edges)
                low, high = (np.repeat(100 * (values + s * errors), 2) for s in (-1, 1))
                corners = np.repeat(edges, 2)[1:-1]
                axes.fill_between(corners, low, high, color=colours[label], alpha=0.18, lw=0)
                handles[label] = plots.steps(axes, edges, 100 * values, color=colours[label])
            axes.set(xlim=edges[[0, -1]], ylim=(0, min(axes.get_ylim()[1] * 1.05, 105)))
            axes.set(xlabel=_level_label(name, level), ylabel=f"{kind} [%]")
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], prune="lower"))
    style.legend_above(figure, list(handles.values()), list(handles))
    return figure


def _level_label(name: str, level: str, gap: str = " ") -> str:
    return f"{style.axis_label(name)},{gap}{'true' if level == 'part' else 'reco'}"


def response_matrix(
    simulation: Result, cause: str, effect: str
) -> tuple[list[np.ndarray], np.ndarray]:
    """Edges, and the weight in [causes + 1, effects + 1] bins; the last are fakes and misses."""
    places = ((cause, "part"), (effect, "reco"))
    edges = [edges_of(simulation, *place) for place in places]
    index = [
        np.minimum(find_cells([simulation.values(*place)], [axis]), len(axis) + 1 + OUTSIDE)
        for place, axis in zip(places, edges, strict=True)
    ]
    counts = np.zeros([len(axis) for axis in edges])
    np.add.at(counts, tuple(index), simulation.weights)
    return edges, counts


def _draw_response(
    figure: Figure, place: SubplotSpec, simulation: Result, cause: str, effect: str
) -> tuple[Any, Any, Any]:
    (across, up), counts = response_matrix(simulation, cause, effect)
    with np.errstate(invalid="ignore", divide="ignore"):
        given_cause = counts[:-1] / counts[:-1].sum(1, keepdims=True)
        fakes = counts[-1, :-1] / counts[:, :-1].sum(0)
    parts = place.subgridspec(
        2, 2, width_ratios=(11, 1), height_ratios=(1, 8), wspace=0.04, hspace=0.05
    )
    main, top, side = (figure.add_subplot(parts[at]) for at in ((1, 0), (0, 0), (1, 1)))
    look: Any = {"norm": LogNorm(1e-3, 1), "cmap": "viridis", "rasterized": True}
    mesh = main.pcolormesh(across, up, given_cause[:, :-1].T, **look)
    top.pcolormesh(across, [0, 1], given_cause[None, :, -1], **look)
    side.pcolormesh([0, 1], up, fakes[:, None], **look)
    top.set(xticks=[], yticks=[0.5], yticklabels=["Miss"])
    side.set(yticks=[], xticks=[])
    side.set_title("Fake", y=1, fontsize=14, loc="left")
    top.tick_params(length=0, labelsize=14)
    for axis in (main.xaxis, main.yaxis):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], prune="upper"))
    return main, top, mesh


@style.styled()
def responses(title: str, simulation: Result, pairs: Sequence[Sequence[tuple[str, str]]]) -> Figure:
    """Rows of (cause, effect) matrices. Values outside the bins count as fakes or misses."""
    rows, columns = len(pairs), len(pairs[0])
    height = 4.1 * rows + 1.2
    figure = style.page(title, (5.3 * columns + 1.5, height))
    width = figure.get_size_inches()[0]
    places = style.grid(figure, rows, columns, top=1.1)
    places.update(right=1 - 2 / width, hspace=0.32)
    for row, line in enumerate(pairs):
        for column, (cause, effect) in enumerate(line):
            main, _, mesh = _draw_response(figure, places[row, column], simulation, cause, effect)
            main.set_xlabel(_level_label(cause, "part"), fontsize=15)
            main.set_ylabel(_level_label(effect, "reco", "\n"), fontsize=15, loc="center")
    bar = figure.add_axes((1 - 1.45 / width, 0.95 / height, 0.25 / width, 1 - 2.05 / height))
    figure.colorbar(mesh, cax=bar).set_label(
        "P(reco or miss | true), P(fake | reco)", loc="center", fontsize=15
    )
    return figure


def report_pages(result: Result, inputs: Result) -> Iterator[Figure]:
    """What the report adds for a reweighted result. `inputs` is the measured file."""
    both = [name for name in result.level("part").features if name in result.level("reco").features]
    names = sorted(both, key=lambda name: (*_PREFERRED, name).index(name))[:_PANELS]
    if names:
        shown = {"Unfolded": result, "Prior": result.with_weights(result.extras["prior_weights"])}
        yield fractions("Fakes and misses", names, lambda _: shown, inputs)
    about = result.metadata.get("fake_rules")
    if about and about["deltas"]:
        other = result.with_weights(result.extras[fake_rules.WEIGHTS])
        rules = {about["rule"]: result, about["other_rule"]: other}
        widest = sorted(about["deltas"], key=about["deltas"].get, reverse=True)[:_PANELS]

        def curves(name: str) -> list[plots.Curve]:
            edges = edges_of(result, name)
            return [
                plots.Curve(fake_rules.LABELS[rule], events.histogram(name, edges))
                for rule, events in rules.items()
            ]

        captions = {name: f"Δ between the rules: {about['deltas'][name]:.2f}" for name in widest}
        title = f"The two rules for fakes: the yields differ by {about['yield_ratio'] - 1:+.1%}"
        yield distributions(title, widest, curves, captions)
