"""The validation's slides."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from jaxunfold.analysis import plots, style
from jaxunfold.analysis.pages import table
from jaxunfold.analysis.pages.table import Text, number, p_text
from jaxunfold.analysis.result import Result
from jaxunfold.reweighting.iteration import SUPPORT_RATIO
from jaxunfold.validation.checks import Checks
from jaxunfold.validation.findings import SIGNIFICANCE, Numbers, findings, is_small
from jaxunfold.validation.support import FEW_EVENTS
from jaxunfold.validation.two_sample import Separation

_PANELS = 3
_TESTS = {"truth": "Truth p", "pseudo_data": "Closure p", "refolded": "Refolded p"}
_CONTESTANTS = {
    "prior": ("Data", "Prior"),
    "refolded": ("Data", "Refolded"),
    "truth": ("Truth", "Unfolded"),
}
_TARGETS = {"truth": "to the truth", "data": "refolded, to the data", "result": "to the result"}

# A panel's observable, its curves as (label, table, role), and its caption.
Panel = tuple[str, Sequence[tuple[str, Result, plots.Role]], str]


def _overview(numbers: Numbers) -> list[Figure]:
    columns = {}
    for key, header in _TESTS.items():
        found = (numbers[key] or {}).get("observables", {})
        p_values = {k: v["p_value"] for k, v in found.items() if v.get("p_value") is not None}
        if p_values:
            columns[header] = {
                name: Text(p_text(p, ""), is_small(p, len(p_values)))
                for name, p in p_values.items()
            }
    sizes = numbers["effective_sizes"]
    columns["Events"] = {name: Text(f"{v['smallest']:,.0f}") for name, v in sizes.items()}
    sentences = [Text(f"{each.check}. {each.text}", each.is_warning) for each in findings(numbers)]
    footnote = (
        "p: χ² test with the full covariance, in at most 8 bins of equal weight; red if under "
        f"{SIGNIFICANCE} over the number of observables. Events: the effective size of the "
        "thinnest filled bin."
    )
    return table.pages("Validation", sentences, columns, footnote)


def _caption(found: Numbers) -> str:
    distances = f"Δ = {number(found['delta'])} (floor {number(found['floor'])}"
    distances += f", prior {number(found['prior_delta'])})" if "prior_delta" in found else ")"
    if found.get("p_value") is None:
        return distances
    return (
        f"χ² = {number(found['chi2'], 1)} / {found['ndf']}, {p_text(found['p_value'])}\n{distances}"
    )


@style.styled()
def _distributions(
    title: str, explanation: str, checks: Checks, level: str, panels: Sequence[Panel]
) -> Figure:
    figure = style.page(title, explanation=explanation)
    places = style.grid(figure, 1, len(panels), top=2.85)
    handles: dict[str, Any] = {}
    for column, (name, tables, caption) in enumerate(panels):
        edges = checks.observables.plot_edges(tables[0][1], name, level)
        curves = [
            plots.Curve(label, events.histogram(name, edges, level=level), role)
            for label, events, role in tables
        ]
        reference = "data" if level == "reco" else ""
        handles |= plots.draw_distribution(
            figure,
            places[column],
            curves,
            normalised=False,
            caption=caption,
            reference_name=reference,
        )
    style.legend_above(figure, list(handles.values()), list(handles), top=1.3)
    return figure


def _telling(found: Numbers, tables: Sequence[Any]) -> list[Panel]:
    """The leading observables, and the one that agrees least."""
    results = found["observables"]

    def agreement(name: str) -> tuple[float, float]:
        p_value = results[name].get("p_value")
        return 1 if p_value is None else p_value, -(results[name]["delta"] or 0)

    names = list(results)
    shown = names[: _PANELS - 1] + sorted(names[_PANELS - 1 :], key=agreement)[:1]
    return [(name, tables, _caption(results[name])) for name in shown]


def _closures(checks: Checks, numbers: Numbers) -> Iterator[tuple[str, Figure]]:
    if (pseudo := checks.pseudo_data) is None:
        return
    tables = [
        ("Truth", pseudo.closure.truth, "truth"),
        ("Unfolded", pseudo.closure.result, "result"),
    ]
    explanation = (
        f"{numbers['pseudo_data']['events']:,} simulated events that the unfolding did not learn "
        "from stand in for the data. The last panel shows the observable that agrees least."
    )
    panels = _telling(numbers["pseudo_data"], tables)
    yield (
        "pseudo_data",
        _distributions("Closure on pseudo-data", explanation, checks, "part", panels),
    )
    panels = [
        (
            name,
            [
                ("Reweighted truth", closure.truth, "truth"),
                ("Truth before", pseudo.closure.truth, "prior"),
                ("Unfolded", closure.result, "result"),
            ],
            f"{shape.capitalize()}: {number(100 * (found['recovered'] or 0), 0)}% recovered; "
            + _caption(found),
        )
        for (name, shape, closure), found in zip(pseudo.stresses, numbers["stresses"], strict=True)
    ]
    explanation = (
        "The pseudo-data are reweighted by their truth, and unfolded with the same simulation. "
        "What is not recovered is the pull of the prior."
    )
    for start in range(0, len(panels), _PANELS):
        shown = panels[start : start + _PANELS]
        key = f"stresses_{start // _PANELS + 1}" if start else "stresses"
        yield key, _distributions("Stress tests", explanation, checks, "part", shown)


def _refolded(checks: Checks, numbers: Numbers) -> Figure:
    folded = checks.refolding
    data = "Data" if checks.measurement.background is None else "Data − background"
    tables = [
        (data, folded.data, "truth"),
        ("Prior", folded.prior, "prior"),
        ("Refolded", folded.refolded, "result"),
    ]
    explanation = (
        "The simulation, weighted to the result, at detector level. It was fitted to these data, "
        "so the p-values are generous. The last panel agrees least."
    )
    panels = _telling(numbers["refolded"], tables)
    return _distributions(
        "The refolded result against the data", explanation, checks, "reco", panels
    )


def _log_y(axes: Axes) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())


def _scores(axes: Axes, scored: Separation, names: Sequence[str], edges: np.ndarray) -> None:
    clipped, handles = np.clip(scored.log_ratios, edges[0], edges[-1]), []
    for shares, colour in ((scored.first, "black"), (scored.second, style.COLOURS[0])):
        heights = np.histogram(clipped, edges, weights=shares)[0]
        handles.append(plots.steps(axes, edges, heights, color=colour))
    axes.set(xlim=edges[[0, -1]], ylabel="Share of the sample")
    axes.set_xlabel(f"ln ({names[0].lower()} / {names[1].lower()}), by the classifier")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    style.legend(axes, handles, names, loc="upper center", ncols=2, fontsize=15)


@style.styled()
def _two_sample(separations: Mapping[str, Separation]) -> Figure:
    explanation = (
        "A network learns to tell two samples apart by all the observables at once, and is tested "
        "on events that it has not seen.\nAn area under the ROC curve (AUC) of 0.5 means that it "
        "cannot. The prior shows how much there was to find."
    )
    figure = style.page("Classifier two-sample test", explanation=explanation)
    places = style.grid(figure, 1, len(separations), top=2.3)
    for column, (key, scored) in enumerate(separations.items()):
        axes = figure.add_subplot(places[column])
        reach = max(float(np.quantile(np.abs(scored.log_ratios), 0.99)), 1e-3)
        _scores(axes, scored, _CONTESTANTS[key], np.linspace(-reach, reach, 26))
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        caption = f"AUC = {scored.auc:.3f} ± {scored.error:.3f}, {p_text(scored.p_value)}"
        plots.caption_above(axes, caption, 16)
    return figure


@style.styled()
def _effective_sizes(found: Numbers) -> Figure:
    explanation = (
        "(Σw)² / Σw² of the unfolded events in each bin; the samples of one event count as one. "
        f"Below the dashed line, at {FEW_EVENTS}, a few events decide a bin."
    )
    figure = style.page("Effective sample size", explanation=explanation)
    names = list(found)
    thinnest = sorted(names[_PANELS:], key=lambda name: -(found[name]["thin_share"] or 0))
    names = names[:_PANELS] + thinnest[:_PANELS]
    places = style.grid(figure, 1 + (len(names) > _PANELS), min(len(names), _PANELS), top=1.7)
    for position, name in enumerate(names):
        axes, edges = figure.add_subplot(places[position]), np.array(found[name]["edges"])
        sizes = np.array(found[name]["sizes"])
        plots.steps(axes, edges, np.maximum(sizes, 0.1))
        axes.axhline(FEW_EVENTS, color="black", linewidth=1, linestyle="--")
        axes.set(yscale="log", ylim=(0.7, 3 * max(sizes.max(), FEW_EVENTS)), xlim=edges[[0, -1]])
        axes.set(xlabel=style.axis_label(name, 30), ylabel="Effective events")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_minor_locator(NullLocator())
    return figure


@style.styled()
def _support(found: Numbers, scored: Separation | None) -> Figure:
    explanation = "No method can unfold data where there is no simulation. " + (
        f"Gaps in the simulation hold {found['share']:.2%} of the data."
        if found["regions"]
        else "No gap in it holds more data than chance allows."
    )
    figure = style.page("Support", explanation=explanation)
    places = style.grid(figure, 1, 1 + (scored is not None), top=2)
    places.update(left=0.13)
    axes, shares = figure.add_subplot(places[0]), found["beyond_range"]
    names = sorted(shares, key=lambda name: -shares[name])[:12]
    heights = [100 * shares[name] for name in names]
    expected = 100 * found["expected_beyond_range"]
    axes.barh(range(len(names)), heights, 0.6, color=style.COLOURS[1])
    axes.axvline(expected, color="black", linewidth=1, linestyle="--")
    axes.set_yticks(range(len(names)), [style.plain(style.short(name, 16)) for name in names])
    axes.set(ylim=(max(len(names), 4) - 0.4, -0.6), xlim=(0, 1.1 * max(*heights, 2 * expected)))
    axes.set_xlabel("Data beyond the simulated range [%]")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    plots.caption_above(axes, "Dashed: expected if the simulation is right")
    if scored is not None:
        axes, limit = figure.add_subplot(places[1]), np.log(SUPPORT_RATIO)
        _scores(axes, scored, _CONTESTANTS["prior"], np.linspace(-6, 6, 49))
        axes.axvspan(limit, 6, color="black", alpha=0.12, linewidth=0)
        axes.set(yscale="log", ylim=(0.3 / len(scored.first), 5))
        axes.yaxis.set_minor_locator(NullLocator())
        share = found["classifier_share"]
        plots.caption_above(
            axes, f"Shaded: over {SUPPORT_RATIO:g} times the prior, {share:.2%} of the data"
        )
    return figure


@style.styled()
def _iterations(found: Numbers, chosen: int | None) -> Figure:
    choice, numbers = found["choice"], found["numbers"]
    deltas = {_TARGETS[key]: ([0, *numbers], values) for key, values in found["delta"].items()}
    if len(deltas) > 1:
        del deltas[_TARGETS["result"]]
    panels = {"Δ, mean of the observables": deltas}
    if found["uncertainty"]:
        panels["Uncertainty of a bin [%]"] = {
            family: (numbers[: len(values)], 100 * np.array(values[: len(numbers)], float))
            for family, values in found["uncertainty"].items()
        }
    if choice and choice["values"]:
        steps = choice.get("iterations", range(1, len(choice["values"]) + 1))
        panels[style.plain(choice["label"])] = {"criterion": (steps, choice["values"])}
    explanation = "The config sets the number of iterations."
    if choice:
        explanation = textwrap.fill(f"Chosen without the truth. {choice['rule']}", 150)
    figure = style.page("Along the iterations", explanation=explanation)
    places = style.grid(figure, 1, len(panels), top=2)
    for column, (label, curves) in enumerate(panels.items()):
        axes = figure.add_subplot(places[column])
        handles = [
            axes.plot(x, np.array(y, float), marker="o", ms=5)[0] for x, y in curves.values()
        ]
        names = list(curves)
        if names == ["criterion"] and choice["threshold"] is not None:
            handles.append(axes.axhline(choice["threshold"], color="black", lw=1, linestyle="--"))
            names.append("threshold")
        if chosen:
            axes.axvline(chosen, color=style.GREY, linewidth=6, alpha=0.3, zorder=0)
        heights = np.concatenate([handle.get_ydata() for handle in handles])
        if np.all(heights > 0) and heights.max() > 8 * heights.min():
            axes.set_ylim(
                heights.min() / 1.5, heights.max() * (heights.max() / heights.min()) ** 0.25
            )
            _log_y(axes)
        else:
            axes.set_ylim(0, 1.3 * np.nanmax(heights, initial=0) or 1)
        axes.set(xlabel="Iteration", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        style.legend(axes, handles, names, loc="upper left", fontsize=15)
    return figure


def pages(checks: Checks, numbers: Numbers) -> Iterator[tuple[str, Figure]]:
    """Each under the key of the numbers that it shows."""
    for position, figure in enumerate(_overview(numbers), 1):
        yield f"overview_{position}" if position > 1 else "overview", figure
    yield from _closures(checks, numbers)
    yield "refolded", _refolded(checks, numbers)
    if checks.separations:
        yield "two_sample", _two_sample(checks.separations)
    yield "effective_sizes", _effective_sizes(numbers["effective_sizes"])
    yield "support", _support(numbers["support"], checks.separations.get("prior"))
    if numbers["iterations"]:
        chosen = checks.measurement.result.metadata.get("iterations")
        yield "iterations", _iterations(numbers["iterations"], chosen)
