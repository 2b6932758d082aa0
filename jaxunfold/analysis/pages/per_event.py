"""Pages that hold each event's samples against its truth."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxunfold.analysis import plots, style
from jaxunfold.analysis.metrics import Finding
from jaxunfold.analysis.pages.table import number, p_text
from jaxunfold.analysis.posterior import MIN_PULL_SAMPLES

_PREFERRED = ("n", "pt", "m", "width", "tau21", "z_sd")


def _response(axes: Axes, finding: Finding) -> str:
    assert finding.posterior is not None
    posterior, (edges,) = finding.posterior, finding.histograms["result"].axes
    weights = np.histogram2d(
        posterior.samples, posterior.truth, (edges, edges), weights=posterior.weights
    )[0]
    norm = PowerNorm(0.5, vmin=0, vmax=weights.max() or 1)
    # The bins are even, so one image does the work of hundreds of rectangles.
    extent = (edges[0], edges[-1], edges[0], edges[-1])
    axes.imshow(
        weights, "Blues", norm, aspect="auto", interpolation="none", origin="lower", extent=extent
    )
    axes.plot(edges[[0, -1]], edges[[0, -1]], color="black", linewidth=1, linestyle="--")
    axes.set(xlabel="Truth", ylabel="Unfolded")
    unfolded, detector = (finding.numbers[k] for k in ("correlation", "detector_correlation"))
    return f"r = {number(unfolded, 3)} (detector {number(detector, 3)})"


def _ranks(axes: Axes, finding: Finding) -> str:
    assert finding.ranks is not None
    density, error, p_value = finding.ranks
    axes.axhspan(1 - error, 1 + error, color="black", alpha=0.18, linewidth=0)
    axes.axhline(1, color="black", linewidth=1)
    plots.steps(axes, np.linspace(0, 1, len(density) + 1), density)
    reach = max(1.25 * np.abs(density - 1).max(), 4 * error, 0.1)
    axes.set(xlim=(0, 1), ylim=(max(0, 1 - reach), 1 + reach), ylabel="Density")
    axes.set_xlabel("Rank of the truth, from 0 to 1")
    return f"χ² test: {p_text(p_value)}"


def _pulls(axes: Axes, finding: Finding) -> str:
    assert finding.pulls is not None
    values, weights, mean, width = finding.pulls
    edges, fine = np.linspace(-4, 4, 25), np.linspace(-4, 4, 100)
    density, _ = np.histogram(np.clip(values, -4, 4), edges, weights=weights, density=True)
    axes.plot(fine, np.exp(-(fine**2) / 2) / np.sqrt(2 * np.pi), color="black", linewidth=1.4)
    plots.steps(axes, edges, density)
    axes.set(xlim=(-4, 4), ylim=(0, 1.15 * max(density.max(), 0.4)))
    axes.set(xlabel="Pull of the truth", ylabel="Density")
    return f"mean {mean:.2f}, width {width:.2f}"


@style.styled()
def _page(
    title: str,
    explanation: str,
    panels: Sequence[tuple[str, Finding]],
    draw: Callable[[Axes, Finding], str],
) -> Figure:
    figure = style.page(title, explanation=explanation)
    places = style.grid(figure, 1 + (len(panels) > 3), min(len(panels), 3))
    for position, (name, finding) in enumerate(panels):
        axes = figure.add_subplot(places[position])
        plots.caption_above(axes, draw(axes, finding))
        axes.set_title(style.axis_label(name, 12), loc="left", y=1, fontsize=17)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.label.set_fontsize(16)
    return figure


def pages(label: str, findings: Mapping[str, Finding]) -> Iterator[Figure]:
    checked = {name: each for name, each in findings.items() if each.ranks is not None}
    names = [name for name in dict.fromkeys((*_PREFERRED, *checked)) if name in checked]
    panels = [(name, checked[name]) for name in names[: len(_PREFERRED)]]
    if not panels:
        return
    yield _page(
        f"Each sample against its event's truth: {style.short(label)}",
        "Darker is more events. A sample scatters about the truth by √2 times the posterior's "
        "width, so r may lie below the detector level's.\n"
        "A model that ignored the detector level would give r = 0.",
        panels,
        _response,
    )
    pulled = [(name, finding) for name, finding in panels if finding.pulls is not None]
    explanation = (
        "Flat within the band for a right posterior. A slope shows a bias, a valley too narrow a "
        "posterior and a hill too wide a one."
    )
    if all(finding.ranks and len(finding.ranks.density) == 2 for _, finding in panels):
        explanation = (
            "With one sample an event, the rank shows only a bias: the truth should lie above its "
            "sample as often as below. Two samples would test the width."
        )
    if not pulled:
        explanation += f"\nPulls need {MIN_PULL_SAMPLES} samples an event."
    yield _page(
        f"Rank of the truth among the samples: {style.short(label)}", explanation, panels, _ranks
    )
    if pulled:
        yield _page(
            f"Pulls: {style.short(label)}",
            "(truth − mean) / spread of each event's samples, corrected for their number. The "
            "outer bins hold the overflow.\nThe black unit Gaussian is expected only where the "
            "posterior is Gaussian; the ranks hold for any shape.",
            pulled,
            _pulls,
        )
