"""The look of every figure: slides in mplhep's style, without touching global settings."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib as mpl
import mplhep
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.rcsetup import cycler

from jaxunfold.analysis import labels

SLIDE = (16, 9)
# Petroff's scheme, which stays distinct under colour-vision deficiency.
COLOURS = ("#bd1f01", "#3f90da", "#832db6", "#e76300", "#a96b59", "#b9ac70", "#92dadd")
GREY = "#717581"
_FALLBACK_FONT = "DejaVu Sans"
_SETTINGS: Any = {
    **mplhep.style.ROOT,
    "font.family": ["TeX Gyre Heros", _FALLBACK_FONT],
    "font.size": 17,
    "axes.labelsize": 19,
    "axes.titlesize": 15,
    "axes.linewidth": 1.2,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "legend.fontsize": 18,
    "lines.linewidth": 2,
    "savefig.bbox": "standard",
    "text.usetex": False,
    **{f"{axis}tick.labelsize": 16 for axis in "xy"},
    **{f"{axis}tick.major.size": 8 for axis in "xy"},
    **{f"{axis}tick.minor.size": 4 for axis in "xy"},
    # Minor ticks on linear axes would double the time that a report takes.
    **{f"{axis}tick.minor.visible": False for axis in "xy"},
}


@contextmanager
def styled() -> Iterator[None]:
    """Build figures inside this block, or in a function decorated with `@styled()`."""
    with mpl.rc_context(_SETTINGS):
        yield


class _StyledFigure(Figure):
    """Ticks and formulae read their settings when drawn, which may be long after building."""

    def draw(self, renderer: Any) -> None:
        with styled():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        """Show in a notebook that has not imported pyplot."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


@cache
def _glyphs() -> frozenset[int]:
    font = font_manager.get_font(font_manager.findfont(_FALLBACK_FONT))
    return frozenset([*font.get_charmap(), ord("\n")])


def printable(text: object) -> str:
    """The text, with characters that the fonts lack spelt as escapes."""
    return "".join(c if ord(c) in _glyphs() else ascii(c)[1:-1] for c in str(text))


def short(text: str, length: int = 36) -> str:
    """The text, without its middle if it is too long."""
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def plain(text: object) -> str:
    """Users' text as matplotlib must be given it to print it unparsed."""
    return printable(text).replace("$", r"\$")


def axis_label(name: str, length: int = 48) -> str:
    return labels.axis_title(name if labels.describe(name) else printable(short(name, length)))


@styled()
def page(title: str = "", size: tuple[float, float] = SLIDE, explanation: str = "") -> Figure:
    """An empty slide. `title` and the `explanation` below it are plain text."""
    figure = _StyledFigure(size)
    figure.text(0.5 / size[0], 1 - 0.35 / size[1], plain(title), size=26, weight="bold", va="top")
    figure.text(0.5 / size[0], 1 - 0.95 / size[1], plain(explanation), size=15, va="top")
    return figure


def grid(figure: Figure, rows: int, columns: int, top: float = 2.1) -> GridSpec:
    """Places for panels, `top` inches below the page's edge to leave room for the legend."""
    width, height = figure.get_size_inches()
    left, right, bottom, across, down = 1.3, 0.4, 0.95, 1.25, 1.3
    panel_width = (width - left - right - across * (columns - 1)) / columns
    panel_height = (height - top - bottom - down * (rows - 1)) / rows
    return figure.add_gridspec(
        rows,
        columns,
        left=left / width,
        right=1 - right / width,
        bottom=bottom / height,
        top=1 - top / height,
        wspace=across / panel_width,
        hspace=down / panel_height,
    )


def legend(
    parent: Figure | Axes, handles: Sequence[Any], names: Sequence[str], **options: Any
) -> None:
    """A legend of plain-text names; matplotlib's own would drop those that start with `_`."""
    box = parent.legend(handles, ["-"] * len(names), frameon=False, **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(plain(short(name)))


def legend_above(
    figure: Figure, handles: Sequence[Any], names: Sequence[str], top: float = 0.85
) -> None:
    """A legend across the page, `top` inches below its edge, where it can cover no data."""
    width, height = figure.get_size_inches()
    longest = max((len(short(name)) for name in names), default=0)
    columns = max(1, min(len(names), int((width - 1) / (0.9 + 0.115 * longest))))
    rows = -(-len(names) // columns)
    legend(
        figure,
        handles,
        names,
        loc="upper center",
        bbox_to_anchor=(0.5, 1 - top / height),
        ncols=columns,
        fontsize=18 if rows == 1 else min(14, 34 / rows),
        borderpad=0,
        borderaxespad=0.2,
        labelspacing=0.2,
        columnspacing=1.4,
    )
