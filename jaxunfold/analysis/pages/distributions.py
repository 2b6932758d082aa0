"""Pages of distributions: the generative paper's figures for jets, a page a feature for tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from jaxunfold.analysis import jet_sums, plots, style
from jaxunfold.analysis.labels import STAGE
from jaxunfold.analysis.metrics import Finding
from jaxunfold.analysis.pages.table import number
from jaxunfold.physics.observables import NAMES

Findings = Mapping[str, Mapping[str, Finding]]

_JET_PAGES = {
    "Constituents relative to their jet": jet_sums.CONSTITUENT_NAMES,
    "Multiplicity and jet stages": ("n", "stage_pt", "stage_m"),
    "Jet kinematics from the constituents": ("pt", "m", "eta"),
    "Soft drop and the energy correlator": ("z_sd", "ln_rho", "eec"),
    "Width and two-prong structure": ("tau1_wta", "tau2_wta", "tau21_wta"),
    "Three- and four-prong structure": ("tau3_wta", "tau32_wta", "tau43_wta"),
}
_REFERENCES: dict[plots.Role, str] = {
    "truth": "Truth",
    "detector": "Detector level",
    "prior": "Prior",
}


def _draw(figure: Figure, place: Any, findings: Findings, name: str) -> dict[str, Any]:
    found = {label: each[name] for label, each in findings.items() if name in each}
    first = next(iter(found.values()))
    curves = [
        plots.Curve(label, first.histograms[role], role)
        for role, label in _REFERENCES.items()
        if role in first.histograms
    ]
    for position, label in enumerate(findings):
        if label in found:
            colour = style.COLOURS[position % len(style.COLOURS)]
            shown = f"{label} (result)" if label in _REFERENCES.values() else label
            curves.append(plots.Curve(shown, found[label].histograms["result"], colour=colour))
    caption = ""
    if "truth" in first.histograms:
        deltas = ", ".join(number(finding.numbers["delta"]) for finding in found.values())
        role = "prior" if "prior" in first.histograms else "detector"
        yardsticks = f"floor {number(first.numbers['floor'])}"
        if role in first.histograms and len(found) < 4:
            yardsticks += f", {role} {number(first.numbers[f'{role}_delta'])}"
        caption = f"Δ = {deltas} ({yardsticks})"
    return plots.draw_distribution(figure, place, curves, caption=caption)


@style.styled()
def _jet_page(title: str, names: Sequence[str], findings: Findings) -> Figure:
    figure = style.page(title)
    handles: dict[str, Any] = {}
    places = style.grid(figure, 1, len(names))
    for column, name in enumerate(names):
        handles |= _draw(figure, places[column], findings, name)
    style.legend_above(figure, list(handles.values()), list(handles))
    return figure


@style.styled()
def _feature_page(name: str, findings: Findings) -> Figure:
    figure = style.page(style.short(name, 60))
    places = style.grid(figure, 1, 2)
    handles = _draw(figure, places[0], findings, name)
    style.legend_above(figure, list(handles.values()), list(handles))
    label = next(label for label, found in findings.items() if name in found)
    plots.draw_uncertainties(figure, places[1], findings[label][name].histograms["result"])
    plots.caption_above(figure.axes[-1], f"{style.short(label)}: uncertainty of each bin's yield")
    return figure


def pages(findings: Findings, constituents: bool) -> Iterator[Figure]:
    names = list(dict.fromkeys(name for found in findings.values() for name in found))
    if constituents:
        for title, wanted in _JET_PAGES.items():
            yield _jet_page(title, [name for name in wanted if name in names], findings)
        names = [n for n in names if n.removeprefix(STAGE) not in (*NAMES, *jet_sums.NAMES)]
    for name in names:
        yield _feature_page(name, findings)
