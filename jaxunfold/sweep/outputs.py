"""What a sweep leaves: a table, a plot and the best config."""

import csv
import pprint
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from jaxunfold.analysis import style
from jaxunfold.files import atomic
from jaxunfold.sweep.trials import DONE, Record, Trial

Ranked = Sequence[tuple[Trial, Record]]

_SCORES = {"loss": "Validation loss", "delta": "Mean Δ of unfolded pseudo-data"}
_BEST_CONFIG = '''"""The best of {count} trials, with a {metric} of {score:.6g}."""

from ml_collections import ConfigDict

SETTINGS = {settings}


def get_config() -> ConfigDict:
    return ConfigDict(SETTINGS)
'''


def write(ranked: Ranked, metric: str, workdir: Path) -> None:
    """`ranked` has the best trial first, and those without a score last."""
    write_table(ranked, workdir)
    trial, record = ranked[0]
    if record.status != DONE:
        for name in ("results.pdf", "best_config.py"):  # Those of an earlier sweep would mislead.
            (workdir / name).unlink(missing_ok=True)
        return
    _write_plot(ranked, metric, workdir / "results.pdf")
    settings = pprint.pformat(trial.config.model_dump(), sort_dicts=False)
    text = _BEST_CONFIG.format(
        count=len(ranked), metric=metric, score=record.score, settings=settings
    )
    with atomic(workdir / "best_config.py") as scratch:
        scratch.write_text(text, "utf-8")


def write_table(ranked: Ranked, workdir: Path) -> None:
    rows = [
        {
            "rank": rank if record.status == DONE else None,
            "trial": trial.name,
            "status": record.status,
            "score": record.score,
            **{key: _cell(value) for key, value in trial.changes.items()},
            **record.details,
            "message": _cell(record.message),
        }
        for rank, (trial, record) in enumerate(ranked, 1)
    ]
    with (
        atomic(workdir / "results.csv") as scratch,
        scratch.open("w", newline="", encoding="utf-8") as file,
    ):
        table = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        table.writeheader()
        table.writerows(rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return "None" if value is None else value


@style.styled()
def _write_plot(ranked: Ranked, metric: str, path: Path) -> None:
    keys = list(ranked[0][0].changes)
    columns = min(len(keys), 3)
    rows = -(-len(keys) // columns)
    figure = style.page(
        _SCORES[metric],
        (16, max(9, 2 + 4 * rows)),
        "Lower is better. The star is the best trial; crosses at the top failed or diverged.",
    )
    grid = style.grid(figure, rows, columns, top=1.6)
    for number, key in enumerate(keys):
        axes = figure.add_subplot(grid[number])
        _panel(axes, [t.changes[key] for t, _ in ranked], [record.score for _, record in ranked])
        axes.set_xlabel(style.plain(key), size=15)
    with atomic(path) as scratch:
        figure.savefig(scratch, format="pdf")


def _panel(axes: Axes, values: list[Any], scores: list[Any]) -> None:
    if not all(type(value) in (int, float) for value in values):
        labels = sorted(set(map(str, values)))
        values = [labels.index(str(value)) for value in values]
        axes.set_xticks(range(len(labels)), [style.plain(style.short(n, 16)) for n in labels])
    elif 0 < 10 * min(values) <= max(values):
        axes.set_xscale("log")
    count = sum(score is not None for score in scores)
    axes.plot(values[1:count], scores[1:count], "o", color=style.COLOURS[1], markersize=9)
    axes.plot(values[0], scores[0], "*", color=style.COLOURS[0], markersize=20)
    top, failed = axes.get_xaxis_transform(), values[count:]
    axes.plot(failed, [0.97] * len(failed), "x", color=style.GREY, markersize=10, transform=top)
    axes.margins(0.1)
