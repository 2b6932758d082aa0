"""Loss curves, a panel for each stage of training."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxunfold.analysis import plots, style

Curves = Mapping[str, Sequence[Mapping[str, float | None]]]

_PANELS = 3
_KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "loss": ("training", {"alpha": 0.55}),
    "validation_loss": ("validation", {"linestyle": "--", "marker": "o", "markersize": 5}),
}


def _draw(axes: Axes, stage: str, runs: Mapping[str, Curves]) -> dict[str, Any]:
    handles, settled = {}, []
    for position, (label, curves) in enumerate(runs.items()):
        for key, (kind, look) in _KINDS.items():
            records = [(record["step"], record.get(key)) for record in curves.get(stage, ())]
            points = np.array(records, float).reshape(-1, 2)
            steps, loss = points[np.isfinite(points[:, 1])].T
            if len(steps):
                look = {"marker": "." if len(steps) == 1 else "", **look}
                colour = style.COLOURS[position % len(style.COLOURS)]
                (handles[f"{label}, {kind}"],) = axes.plot(steps, loss, color=colour, **look)
                settled.extend(loss[len(loss) // 20 :])
    # The fall of the first steps would flatten all the rest.
    if settled and (span := np.ptp(settled)) > 0:
        axes.set_ylim(min(settled) - 0.08 * span, max(settled) + 0.2 * span)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="Step", ylabel="Loss")
    plots.caption_above(axes, stage, size=19)
    return handles


@style.styled()
def _page(stages: Sequence[str], runs: Mapping[str, Curves]) -> Figure:
    figure = style.page("Training")
    handles: dict[str, Any] = {}
    places = style.grid(figure, 1, len(stages))
    for column, stage in enumerate(stages):
        handles |= _draw(figure.add_subplot(places[column]), stage, runs)
    style.legend_above(figure, list(handles.values()), list(handles))
    return figure


def pages(metadata: Mapping[str, Mapping[str, Any]]) -> Iterator[Figure]:
    runs = {label: each.get("loss_curves", {}) for label, each in metadata.items()}
    stages = list({stage: None for run in runs.values() for stage in run if run[stage]})
    for start in range(0, len(stages), _PANELS):
        yield _page(stages[start : start + _PANELS], runs)
