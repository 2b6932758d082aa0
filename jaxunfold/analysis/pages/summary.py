"""The first page: yields, notes and the table of Δ."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxunfold.analysis import provenance, style

_COLUMNS = {
    "delta": "Δ",
    "floor": "Floor",
    "prior_delta": "Prior Δ",
    "detector_delta": "Detector Δ",
    "correlation": "Correlation",
    "prior_shift": "To prior",
    "detector_shift": "To detector",
}
_LINE = 0.0305  # Of the page's height.
_TOP, _BOTTOM = 0.895, 0.07
_FOOTNOTE = (
    "Δ = 1000 · ½ Σ (p − q)² / (p + q) against the truth, with the weight outside the range as a "
    "bin of its own. The floor is Δ between two independent samples of these sizes."
)
_FOOTNOTE_WITHOUT_TRUTH = (
    "Δ = 1000 · ½ Σ (p − q)² / (p + q) from the result to the detector level or prior: how far "
    "the unfolding moved a distribution, which says nothing of its accuracy."
)


def number(value: float | None, decimals: int | None = None) -> str:
    """By default to two or three figures; a dash if there is no value."""
    if value is None or value != value:
        return "–"
    if decimals is None:
        decimals = 2 if abs(value) < 0.995 else 1 if abs(value) < 99.95 else 0
    return f"{value:.{decimals}f}"


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _sentences(summary: Mapping[str, Any]) -> list[str]:
    facts = (
        f"Method: {summary['method']}. {summary['rows']:,} rows from {summary['events']:,} events. "
        f"Yield {_amount(summary['yield'])} ± {_amount(summary['yield_error'])}"
    )
    if true_yield := summary["true_yield"]:
        facts += f"; true yield {_amount(true_yield)} (ratio {summary['yield'] / true_yield:.3f})"
    texts = [f"{facts}.", *summary["notes"]]
    if summary["provenance"]["corrections"] is not None:
        texts.insert(1, provenance.describe_corrections(summary["provenance"]))
    return [line for text in texts for line in textwrap.wrap(text, 140)]


def _table(
    figure: Figure, left: float, top: float, rows: Sequence[tuple[str, Any]], keys: Sequence[str]
) -> None:
    def write(x: float, row: int, text: str, **look: Any) -> None:
        figure.text(x, top - _LINE * (row + 0.2 * (row > 0)), text, size=14, **look)

    write(left, 0, "Observable", weight="bold")
    for row, (name, _) in enumerate(rows, 1):
        write(left, row, style.plain(style.short(name, 22)))
    for column, key in enumerate(reversed(keys)):
        right = left + 0.44 - 0.078 * column
        write(right, 0, _COLUMNS[key], weight="bold", ha="right")
        for row, (_, numbers) in enumerate(rows, 1):
            write(
                right,
                row,
                number(numbers.get(key), 3 if key == "correlation" else None),
                ha="right",
            )
    figure.add_artist(Line2D([left, left + 0.44], [top - 0.3 * _LINE] * 2, color="black", lw=1))


@style.styled()
def _pages_of(label: str, summary: Mapping[str, Any]) -> list[Figure]:
    rows = list(summary["observables"].items())
    keys = [key for key in _COLUMNS if any(numbers.get(key) is not None for _, numbers in rows)]
    sentences, rows, figures = _sentences(summary), rows if keys else [], []
    room = int((_TOP - _BOTTOM) / _LINE)
    while sentences or rows:
        figures.append(figure := style.page(f"Summary: {style.short(label, 60)}"))
        written, sentences = sentences[:room], sentences[room:]
        for line, sentence in enumerate(written):
            figure.text(0.031, _TOP - _LINE * line, style.plain(sentence), size=15)
        length = min(room - len(written) - 1, -(-len(rows) // 2))
        if length > 0:
            top = _TOP - _LINE * (len(written) + 0.6)
            for left in (0.031, 0.529):
                if rows:
                    _table(figure, left, top, rows[:length], keys)
                rows = rows[length:]
            footnote = _FOOTNOTE if "delta" in keys else _FOOTNOTE_WITHOUT_TRUTH
            figure.text(0.031, 0.025, footnote, size=13, color=style.GREY)
    return figures


def pages(summaries: Mapping[str, Mapping[str, Any]]) -> Iterator[Figure]:
    for label, summary in summaries.items():
        yield from _pages_of(label, summary)
