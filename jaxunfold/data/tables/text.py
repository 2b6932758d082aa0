"""Text tables as people save them. `csv` finds the delimiter and pandas parses the rows."""

import csv
import gzip
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from jaxunfold.data import labels
from jaxunfold.data.tables.base import Chunk, Table, reading_as
from jaxunfold.errors import InputError

_HEAD_BYTES = 1 << 16
_DELIMITERS = [";", "\t", "|", ","]  # The comma last: beside any other it is a decimal mark.
_NUMBER = re.compile(r"[-+]?(\d[\d,.]*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf|nan|true|false", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)(e[-+]?\d+)?", re.I)
_SPACED_LABEL = re.compile(r'"[^"]*"|[^\s,\[(]+(?:\s*[\[(][^\])]*[\])])*')


class Text(Table):
    kind = "a text table"

    def __init__(self, path: Path, keep_empty_rows: bool) -> None:
        self.path, self.keep_empty_rows = path, keep_empty_rows
        self.open: Any = gzip.open if path.suffix == ".gz" else open
        with reading_as(self.kind), self.open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
        decoded = charset_normalizer.from_bytes(
            head, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
        ).best()
        if decoded is None or "\0" in str(decoded):
            raise InputError(
                "is not HDF5, ROOT, parquet, npz, npy or text. Save it as one of them."
            )
        self.encoding = decoded.encoding
        lines = re.split(r"\r\n|\r|\n", str(decoded).lstrip("\ufeff"))
        self._find_layout(lines[:-1] if len(head) == _HEAD_BYTES else lines)
        self.names = list(self.places)

    def _find_layout(self, lines: list[str]) -> None:
        body = {n: line for n, line in enumerate(lines[:200]) if _holds_numbers(line)}
        if not body:
            raise InputError("there are no rows of numbers. Give a table with at least one event.")
        self.delimiter = _sniff(list(body.values())[-20:])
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
        with (
            reading_as(self.kind),
            self.open(self.path, "rt", encoding=self.encoding, errors="replace") as file,
        ):
            for _ in range(self.header_line + 1):
                file.readline()  # A quote in a title would make pandas skip more.
            for frame in pd.read_csv(
                file,
                sep=self.delimiter or r"\s+",
                decimal=self.decimal,
                comment="#",
                skipinitialspace=True,
                names=range(self.width + 1),  # The spare column shows a row that is too long.
                chunksize=rows or 1 << 18,
                low_memory=False,
            ):
                yield self._numbers(frame, names)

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
        text = cells.astype(str).str.strip().str.lower().replace({"true": "1", "false": "0"})
        text = text.str.replace("−", "-").str.replace(self.decimal, ".")
        values = pd.to_numeric(text, errors="coerce")
        if (bad := values.isna() & cells.notna() & ~text.isin(("", "nan"))).any():
            raise InputError(
                f"{name!r} is {cells[bad.idxmax()]!r} in row {bad.idxmax()}. Give a plain number "
                "such as 1234.5, or start the line with # if it is a comment."
            )
        return values.to_numpy()


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace("−", "-")))


def _holds_numbers(line: str) -> bool:
    return any(map(_is_number, re.split(r'[\s,;|"]+', line.partition("#")[0])))


def _sniff(lines: Sequence[str]) -> str | None:
    """The delimiter, or None for runs of spaces."""
    sniffer = csv.Sniffer()
    sniffer.preferred = _DELIMITERS
    sample = "\n".join(re.sub(r'"[^"]*"', "0", line.partition("#")[0]) for line in lines)
    try:
        return sniffer.sniff(sample, "".join(_DELIMITERS)).delimiter
    except csv.Error:
        return None


def _split(line: str, delimiter: str | None) -> list[str]:
    line = line.partition("#")[0] if '"' not in line else line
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
                known = sum(labels.is_standard(labels.quantity(name)) for name in names)
                found.append(((known, bare == line, number), names))
                break
    if not found:
        raise InputError(
            f"no line above line {len(lines) + 1} has a label for each of the {fewest} columns. "
            "Add one, and separate its labels like the numbers."
        )
    (_, _, number), names = max(found)
    return number, names
