"""Slides of a few sentences above a table with a row for each observable."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxunfold.analysis import style

_LINE = 0.0305  # Of the page's height.
_TOP, _BOTTOM = 0.895, 0.07
_WIDTH = 0.44
_ALERT: dict[str, Any] = {"color": style.COLOURS[0], "weight": "bold"}


class Text(NamedTuple):
    """Plain text."""

    words: str
    is_alert: bool = False


def number(value: float | None, decimals: int | None = None) -> str:
    """By default to two or three figures; a dash if there is no value."""
    if value is None or value != value:
        return "–"
    if decimals is None:
        decimals = 2 if abs(value) < 0.995 else 1 if abs(value) < 99.95 else 0
    return f"{value:.{decimals}f}"


def p_text(value: float, prefix: str = "p ") -> str:
    if value < 1e-3:
        return f"{prefix}< 0.001"
    return f"{prefix}{'= ' * bool(prefix)}{value:.{2 if value >= 0.1 else 3}f}"


def _write(figure: Figure, x: float, y: float, text: Text, **look: Any) -> None:
    figure.text(x, y, style.plain(text.words), **look | (_ALERT if text.is_alert else {}))


def _table(
    figure: Figure, left: float, top: float, headers: Sequence[str], rows: Sequence[Sequence[Text]]
) -> None:
    for row, (name, *cells) in enumerate([[*map(Text, ("Observable", *headers))], *rows]):
        y = top - _LINE * (row + 0.2 * (row > 0))
        look: dict[str, Any] = {"size": 14, "weight": "normal" if row else "bold"}
        _write(figure, left, y, name, **look)
        for column, cell in enumerate(reversed(cells)):
            _write(figure, left + _WIDTH - 0.078 * column, y, cell, ha="right", **look)
    figure.add_artist(Line2D([left, left + _WIDTH], [top - 0.3 * _LINE] * 2, color="black", lw=1))


@style.styled()
def pages(
    title: str,
    sentences: Sequence[Text],
    columns: Mapping[str, Mapping[str, Text]],
    footnote: str,
) -> list[Figure]:
    """`columns` gives, under each header, the observables' cells."""
    names = dict.fromkeys(name for cells in columns.values() for name in cells)
    rows = [
        [Text(style.short(name, 22)), *(cells.get(name, Text("–")) for cells in columns.values())]
        for name in names
    ]
    lines = [Text(line, alert) for words, alert in sentences for line in textwrap.wrap(words, 140)]
    room, figures = int((_TOP - _BOTTOM) / _LINE), []
    while lines or rows:
        figures.append(figure := style.page(title))
        written, lines = lines[:room], lines[room:]
        for place, line in enumerate(written):
            _write(figure, 0.031, _TOP - _LINE * place, line, size=15)
        length = min(room - len(written) - 1, -(-len(rows) // 2))
        if length > 0:
            top = _TOP - _LINE * (len(written) + 0.6)
            for left in (0.031, 0.529):
                if rows:
                    _table(figure, left, top, list(columns), rows[:length])
                rows = rows[length:]
            figure.text(0.031, 0.025, footnote, size=13, color=style.GREY)
    return figures
