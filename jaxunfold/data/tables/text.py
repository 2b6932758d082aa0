"""Text tables as people save them. `csv` finds the delimiter and pandas parses the rows."""

import csv
import gzip
import io
import re
import statistics
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from jaxunfold.data import labels
from jaxunfold.data.tables.base import Chunk, Table, reading_as
from jaxunfold.errors import InputError

_HEAD_BYTES = 1 << 16
_HEAD_ROWS = 40  # Lines with numbers, titles included, from which the layout is taken.
_DELIMITERS = [";", "\t", "|", ","]  # The comma last: beside any other it is a decimal mark.
_NUMBER = re.compile(r"[-+]?(\d[\d,.]*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf|nan|true|false", re.IGNORECASE)
_WORDS = {"true": 1, "false": 0}
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)(e[-+]?\d+)?", re.I)
# A spreadsheet's #N/A is a cell, not a comment: it must not hide its row.
_COMMENT = re.compile(r"(?:^[ \t]*|[ \t]+)(?:#(?!N/A|[A-Z/0]+[!?])|```).*", re.MULTILINE)
_SPACED_LABEL = re.compile(r'"[^"]*"|[^\s,\[(]+(?:\s*[\[(][^\])]*[\])])*')


class _WithoutComments(io.TextIOBase):
    def __init__(self, file: IO[str]) -> None:
        self.file = file

    def read(self, size: int | None = -1) -> str:
        lines = self.file.read(size or -1) + self.file.readline()
        return (_COMMENT.sub("", lines) or "\n") if "#" in lines or "`" in lines else lines


class Text(Table):
    kind = "a text table"

    def __init__(self, path: Path, keep_empty_rows: bool) -> None:
        self.path, self.keep_empty_rows = path, keep_empty_rows
        self.open: Any = gzip.open if path.suffix == ".gz" else open
        with reading_as(self.kind), self.open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
        # Only labels and comments can suffer from another 8-bit encoding.
        self.encoding = "utf-16" if head[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        text = head.decode(self.encoding, errors="replace")
        if "\0" in text:
            raise InputError("is not HDF5, ROOT, parquet, npz, npy or text. Save it as one.")
        lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        self._find_layout(lines[:-1] if len(head) == _HEAD_BYTES else lines)
        self.names = list(self.places)
        self.preamble = "\n".join(lines[: self.header_line + 1])

    def _find_layout(self, lines: list[str]) -> None:
        bare = (_COMMENT.sub("", line) for line in lines)
        body = dict(islice(((n, x) for n, x in enumerate(bare) if _holds_numbers(x)), _HEAD_ROWS))
        if not body:
            raise InputError("there are no rows of numbers. Give a table with at least one event.")
        self.delimiter = statistics.mode(map(_sniff, list(body.values())[:-6:-1]))
        rows = {n: _split(line, self.delimiter) for n, line in body.items()}
        numbers = {n: sum(map(_is_number, row)) for n, row in rows.items()}
        usual = statistics.median_high(numbers.values())
        if not usual:
            raise InputError(
                f"cannot tell the columns apart in line {max(body) + 1}. Give every row the same "
                "number of values, separated by commas, semicolons, tabs or spaces."
            )
        rows = {n: row for n, row in rows.items() if 2 * numbers[n] > usual}
        self.width = statistics.mode(map(len, rows.values()))
        rows = {n: row for n, row in rows.items() if len(row) == self.width}
        cells = list(zip(*rows.values(), strict=True))
        needed = max(place for place, column in enumerate(cells) if any(column)) + 1
        self.header_line, header = _header(lines[: min(rows)], self.delimiter, needed, self.width)
        below = _split(_COMMENT.sub("", lines[self.header_line + 1]), self.delimiter)
        if _is_row_of_units(below, len(header)):
            self.header_line += 1
            units = zip(header, map(labels.unit_of, below), strict=False)
            header = [f"{label} [{unit}]" if unit else label for label, unit in units]
        self.places: dict[str, int] = {}
        self.text = set()
        for place, (label, column) in enumerate(zip(header, cells, strict=False)):
            if label in self.places:
                raise InputError(f"two columns are called {label!r}. Rename one.")
            if label and not re.fullmatch(r"Unnamed: \d+", label):
                self.places[label] = place
            if any(column) and not any(re.match(r"\W*\d", c) or _is_number(c) for c in column):
                self.text.add(label)
        commas = any(_DECIMAL_COMMA.fullmatch(cell) for column in cells for cell in column)
        self.decimal = "," if commas else "."

    def empty(self) -> Chunk:
        return {name: np.empty(0) for name in self.names if name not in self.text}

    def chunks(
        self, names: Sequence[str], rows: int | None, counted: Mapping[str, str]
    ) -> Iterator[Chunk]:
        parse = partial(
            pd.read_csv,
            sep=self.delimiter or r"\s+",
            decimal=self.decimal,
            skipinitialspace=True,
            names=range(self.width + 1),  # The spare column shows a row that is too long.
        )
        with reading_as(self.kind):
            if rows is None and self._is_plain():  # Given a path, pandas parses on several cores.
                given = {"skiprows": self.header_line + 1, "encoding_errors": "replace"}
                yield self._numbers(_quietly(parse, self.path, compression=None, **given), names)
                return
            with self.open(self.path, "rt", encoding=self.encoding, errors="replace") as file:
                for _ in range(self.header_line + 1):
                    file.readline()
                frames = parse(_WithoutComments(file), chunksize=rows or 1 << 16)
                while (frame := _quietly(next, frames, None)) is not None:
                    yield self._numbers(frame, names)

    def _is_plain(self) -> bool:
        """No comment among the rows, and no quote above them that would make pandas skip more."""
        if self.path.suffix == ".gz" or self.encoding == "utf-16" or '"' in self.preamble:
            return False
        with self.path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
            return all(data.find(mark, len(self.preamble)) < 0 for mark in (b"#", b"`"))

    def _numbers(self, frame: pd.DataFrame, names: Sequence[str]) -> Chunk:
        too_long = frame[self.width].notna()
        if too_long.any() or not isinstance(frame.index, pd.RangeIndex):
            row = too_long.idxmax() if isinstance(frame.index, pd.RangeIndex) else 0
            raise InputError(
                f"row {row} has more than the {self.width} values of the others. Fix that row."
            )
        if not self.keep_empty_rows and frame[0].hasnans:
            frame = frame.dropna(how="all")
        return {name: self._column(name, frame[self.places[name]]) for name in names}

    def _column(self, name: str, cells: pd.Series) -> np.ndarray:
        if cells.dtype.kind in "biuf":
            return cells.to_numpy()
        # Beside decimal commas, a point may group thousands: it becomes a comma, and is refused.
        marks = str.maketrans("−.,", "-,." if self.decimal == "," else "-.,")
        plain = cells.map(lambda c: c.strip().lower().translate(marks) if isinstance(c, str) else c)
        values = pd.to_numeric(plain.map(lambda c: _WORDS.get(c, c)), errors="coerce")
        if (bad := values.isna() & plain.notna() & ~plain.isin(("", "nan"))).any():
            raise InputError(
                f"{name!r} is {cells[bad.idxmax()]!r} in row {bad.idxmax()}. Give a plain number "
                "such as 1234.5, start a comment with #, or map the other columns alone."
            )
        return values.to_numpy()


def _quietly(parse: Callable, *arguments: Any, **keywords: Any) -> Any:
    """A column of mixed types is converted, or reported, later."""
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        return parse(*arguments, **keywords)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace("−", "-")))


def _is_row_of_units(cells: Sequence[str], width: int) -> bool:
    marks = [cell for cell in cells if re.fullmatch(r"[\[(]?(-+|rad|1)[\])]?", cell)]
    units = [cell for cell in cells if labels.unit_of(cell) and not labels.words(cell)]
    numbers = [cell for cell in cells if _is_number(cell) and not (units and cell == "1")]
    return len(cells) >= width and bool(units or marks) and not numbers


def _holds_numbers(line: str) -> bool:
    return any(map(_is_number, re.split(r'[\s,;|"]+', line)))


def _sniff(line: str) -> str | None:
    """The delimiter, or None for runs of spaces."""
    sniffer = csv.Sniffer()
    sniffer.preferred = _DELIMITERS
    sample = re.sub(r'"[^"]*"', "0", line).strip()
    try:
        return sniffer.sniff(sample, "".join(_DELIMITERS)).delimiter
    except csv.Error:
        return None


def _split(line: str, delimiter: str | None) -> list[str]:
    cells = csv.reader([line if delimiter else " ".join(line.split())], delimiter=delimiter or " ")
    return [cell.strip(' \t\xa0"') for cell in next(cells, [])]


def _header(lines: list[str], delimiter: str | None, fewest: int, most: int) -> tuple[int, list]:
    """The line above the numbers that reads most like their labels, and those labels."""
    found = []
    for number, line in enumerate(lines):
        bare = re.sub(r"^\s*(#+|%+|//)\s*", "", line).replace("#", "")
        ways = [_split(bare, mark) for mark in (delimiter, *_DELIMITERS) if mark]
        for names in (*ways, [word.strip('"') for word in _SPACED_LABEL.findall(bare)]):
            while names and not names[-1]:
                names = names[:-1]
            if fewest <= len(names) <= most and not any(map(_is_number, names)):
                known = sum(labels.quantity(name) in labels.STANDARD for name in names)
                found.append(((known, bare == line, number), names))
                break
    if not found:
        raise InputError(
            f"no line above line {len(lines) + 1} has a label for each of the {fewest} columns. "
            "Add one, and separate its labels like the numbers."
        )
    (_, _, number), names = max(found)
    return number, names
