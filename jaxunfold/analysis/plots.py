"""Distributions with a ratio panel, and the uncertainties behind them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from jaxunfold.analysis import labels, style
from jaxunfold.analysis.histograms import SQUARED_WEIGHTS, Histogram
from jaxunfold.errors import InputError

Role = Literal["result", "truth", "detector", "prior"]
_LOOKS: dict[str, dict[str, Any]] = {
    "truth": {"color": "black", "linewidth": 1.6},
    "detector": {"color": "#ffa90e", "linewidth": 1.8, "linestyle": (0, (4, 1.5))},
    "prior": {"color": style.GREY, "linewidth": 1.8, "linestyle": (0, (1, 1.2))},
}
_RATIO_REACHES = (0.06, 0.12, 0.25, 0.5, 1.0)


class Curve(NamedTuple):
    """`label` is plain text. Results take the style's colours in turn, unless given `colour`."""

    label: str
    histogram: Histogram
    role: Role = "result"
    colour: str | None = None


class _Line(NamedTuple):
    curve: Curve
    heights: np.ndarray
    errors: np.ndarray
    look: dict[str, Any]


def _lines(curves: Sequence[Curve], widths: np.ndarray, normalised: bool) -> list[_Line]:
    lines, results = [], 0
    for curve in curves:
        histogram = curve.histogram
        if normalised and not histogram.normalised:
            # By all the weight, so that what is missing from the range shows in the ratio.
            histogram = histogram.normalise(within_bins=False)
        colour = curve.colour or style.COLOURS[results % len(style.COLOURS)]
        look = _LOOKS.get(curve.role, {"color": colour, "linewidth": 2.2, "zorder": 3})
        results += curve.role == "result"
        lines.append(_Line(curve, histogram.values / widths, histogram.errors / widths, look))
    return lines


def steps(axes: Axes, edges: np.ndarray, heights: np.ndarray, **look: Any) -> Any:
    """A histogram's outline, broken at bins that are NaN."""
    return axes.plot(np.repeat(edges, 2)[1:-1], np.repeat(heights, 2), **look)[0]


def _draw(axes: Axes, edges: np.ndarray, line: _Line, scale: np.ndarray | float = 1) -> Any:
    heights, errors = line.heights / scale, line.errors / scale
    if line.curve.role in ("result", "truth"):
        low, high = (np.repeat(heights + sign * errors, 2) for sign in (-1, 1))
        colour = line.look["color"]
        axes.fill_between(np.repeat(edges, 2)[1:-1], low, high, color=colour, alpha=0.18, lw=0)
    return steps(axes, edges, heights, **line.look)


def _scale_heights(axes: Axes, lines: Sequence[_Line], log: bool | None) -> None:
    heights = np.concatenate([line.heights for line in lines])
    if not (heights > 0).any():
        return
    peak = heights.max()
    if log is None:
        faint = (lines[0].heights > 0) & (lines[0].heights < peak / 25)
        log = bool(heights.min() >= 0 and faint.mean() > 0.35)
    if log:
        axes.set_yscale("log")
        axes.set_ylim(min(max(heights[heights > 0].min() / 2, peak * 1e-5), peak / 60), peak * 2)
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(min(0, 1.1 * heights.min()), 1.12 * peak)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], prune="lower"))


def _draw_ratios(
    axes: Axes, edges: np.ndarray, centres: np.ndarray, lines: Sequence[_Line], reference: _Line
) -> None:
    scale = np.where(reference.heights > 0, reference.heights, np.nan)
    results = [line for line in lines if line.curve.role == "result"]
    spans = np.array([(np.abs(line.heights - scale) + line.errors) / scale for line in results])
    needed = np.quantile(spans[np.isfinite(spans)], 0.9) if np.isfinite(spans).any() else 1
    reach = next((reach for reach in _RATIO_REACHES if reach >= needed), _RATIO_REACHES[-1])
    for line in lines:
        # A detector level or prior far off the panel would only rule lines across it.
        off = (line.curve.role != "result") & (np.abs(line.heights / scale - 1) > reach)
        _draw(axes, edges, line, np.where(off, np.nan, scale))
    for line in results:
        offset = line.heights / scale - 1
        for sign, marker in ((1, "^"), (-1, "v")):
            if len(beyond := centres[sign * offset > reach]):
                rim = np.full(len(beyond), 1 + 0.9 * sign * reach)
                axes.plot(beyond, rim, marker, color=line.look["color"], markersize=6)
    axes.set_ylim(1 - reach, 1 + reach)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], prune="both"))


def _height_label(name: str, normalised: bool, log_x: bool) -> str:
    _, unit = labels.describe(name) or ("", "")
    if log_x:
        return f"{'Share' if normalised else 'Weight'} per decade"
    if normalised:
        return f"Normalised density [1/{unit}]" if unit else "Normalised density"
    return f"Events / {unit or 'unit'}"


@style.styled()
def draw_distribution(
    figure: Figure,
    place: SubplotSpec,
    curves: Sequence[Curve],
    *,
    normalised: bool = True,
    log: bool | None = None,
    caption: str = "",
    reference_name: str = "",
) -> dict[str, Any]:
    """Draw one-dimensional curves at `place`, and return each label's legend handle.

    A panel below gives the ratio to the truth; without one, to the prior, the detector level or
    the first curve. Triangles mark results that leave it. `log=None` chooses the y scale.
    """
    first = curves[0].histogram
    if len(first.axes) != 1:
        raise InputError("only one-dimensional histograms can be plotted. Use .to_hist().plot().")
    (name,), (edges,) = first.names, first.axes
    if not np.isfinite(edges).all():
        raise InputError("an infinite bin cannot be plotted. Give finite edges.")
    log_x = bool(name == "eec" and edges[0] > 0)
    lines = _lines(curves, np.diff(np.log10(edges) if log_x else edges), normalised)
    if len(lines) == 1:
        main = lowest = figure.add_subplot(place)
    else:
        places = place.subgridspec(2, 1, height_ratios=(2.6, 1), hspace=0.04)
        main = figure.add_subplot(places[0])
        lowest = figure.add_subplot(places[1], sharex=main)
        main.tick_params(labelbottom=False)
        order = ("truth", "prior", "detector", "result")
        reference = min(lines, key=lambda line: order.index(line.curve.role))
        centres = np.sqrt(edges[1:] * edges[:-1]) if log_x else (edges[1:] + edges[:-1]) / 2
        _draw_ratios(lowest, edges, centres, lines, reference)
        role = "first" if reference.curve.role == "result" else reference.curve.role
        lowest.set_ylabel(f"Ratio to {reference_name or role}", loc="center", fontsize=16)
    handles = {line.curve.label: _draw(main, edges, line) for line in lines}
    _scale_heights(main, lines, log)
    if log_x:
        main.set_xscale("log")
        main.xaxis.set_minor_locator(NullLocator())
    else:
        main.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    main.set_xlim(edges[0], edges[-1])
    main.set_ylabel(_height_label(name, normalised or first.normalised, log_x))
    caption_above(
        main, "\n".join(filter(None, (caption, _left_out(curves, reference_name or "truth"))))
    )
    lowest.set_xlabel(style.axis_label(name))
    return handles


def caption_above(axes: Axes, text: str, size: float = 14) -> None:
    # A fixed y spares matplotlib a costly search for the title's place.
    axes.set_title(style.plain(text), loc="right", y=1, fontsize=size)


def _left_out(curves: Sequence[Curve], reference_name: str) -> str:
    shares: dict[str, list[str]] = {"unfolded": [], "truth": []}
    for curve in curves:
        if curve.role in ("result", "truth"):
            share = curve.histogram.outside + curve.histogram.undefined
            shares["truth" if curve.role == "truth" else "unfolded"].append(f"{share:.1%}")
    if all(share == "0.0%" for found in shares.values() for share in found):
        return ""
    unfolded, truth = (", ".join(found) for found in shares.values())
    return f"Not shown: {unfolded}" + (f" ({reference_name} {truth})" if truth else "")


@style.styled()
def distribution(
    curves: Sequence[Curve],
    *,
    title: str = "",
    normalised: bool = True,
    log: bool | None = None,
    caption: str = "",
) -> Figure:
    """A figure of one distribution with its ratio panel."""
    figure, top = style.page(title, (9, 9)), 0.85 if title else 0.2
    place = style.grid(figure, 1, 1, top + 1.25)[0]
    handles = draw_distribution(
        figure, place, curves, normalised=normalised, log=log, caption=caption
    )
    style.legend_above(figure, list(handles.values()), list(handles), top)
    return figure


@style.styled()
def draw_uncertainties(figure: Figure, place: SubplotSpec, histogram: Histogram) -> None:
    """Each family's uncertainty relative to the bin's content, and their total."""
    axes, (edges,) = figure.add_subplot(place), histogram.axes
    content = np.where(histogram.values != 0, np.abs(histogram.values), np.nan) / 100
    handles, names = [], [*histogram.variances, "total"]
    for number, (family, variance) in enumerate(histogram.variances.items()):
        colour = style.COLOURS[(number + 1) % len(style.COLOURS)]
        dashes = "--" if family.startswith(SQUARED_WEIGHTS) else "-"
        handles.append(steps(axes, edges, np.sqrt(variance) / content, color=colour, ls=dashes))
    handles.append(steps(axes, edges, histogram.errors / content, color="black", lw=3, zorder=1))
    shown = np.concatenate([handle.get_ydata() for handle in handles])
    if len(shown := shown[shown > 0]):
        # The legend takes the room above the highest curve.
        low = max(shown.min(), shown.max() * 1e-4) / 1.5
        span = max(1.2 * shown.max() / low, 10)
        rows = -(-len(names) // 2)
        axes.set(yscale="log", ylim=(low, low * span ** (1 / max(0.94 - 0.06 * rows, 0.4))))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(NullLocator())
    style.legend(axes, handles, names, loc="upper center", ncols=2, fontsize=15)
    axes.set(xlim=(edges[0], edges[-1]), xlabel=style.axis_label(histogram.names[0]))
    axes.set_ylabel("Relative uncertainty [%]")
