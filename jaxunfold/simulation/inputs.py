"""LHE and HepMC text files, cut into small files that workers read side by side."""

import gzip
import hashlib
import itertools
import re
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from jaxunfold.errors import InputError, located
from jaxunfold.files import PathLike


class _Syntax(NamedTuple):
    opening: bytes
    event: re.Pattern[bytes]  # The first line of one.
    closing: re.Pattern[bytes]


_SYNTAX = {
    "lhe": _Syntax(
        b"<LesHouchesEvents", re.compile(rb"\s*<event[\s>]"), re.compile(rb"\s*</LesHouchesEvents")
    ),
    "hepmc": _Syntax(
        b"-START_EVENT_LISTING", re.compile(rb"E "), re.compile(rb"HepMC::\w+-END_EVENT_LISTING")
    ),
}
_OPENING_LINES = 200


class EventFile(NamedTuple):
    path: Path
    format: str
    events: int
    checksum: str
    header: bytes
    footer: bytes


def _lines(path: Path) -> Iterator[bytes]:
    """Lines that end in a plain newline, whether or not the file is gzipped."""
    with path.open("rb") as raw:
        file = gzip.open(raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw  # noqa: SIM115
        try:
            for line in file:
                yield line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n") + b"\n"
        except EOFError, zlib.error, gzip.BadGzipFile:
            raise InputError("the gzip file is cut short or damaged. Copy it again.") from None


def inspect(name: PathLike) -> EventFile:
    """Read a file through, so that a bad one is refused before anything is simulated."""
    path = Path(name).expanduser()
    with located(name):
        if not path.is_file():
            raise InputError("no such file. Check the path.")
        start = b"".join(itertools.islice(_lines(path), _OPENING_LINES))
        form = next((form for form, syntax in _SYNTAX.items() if syntax.opening in start), None)
        if form is None:
            raise InputError("this is not LHE, HepMC2 or HepMC3 text. Give one, plain or gzipped.")
        syntax, digest = _SYNTAX[form], hashlib.sha256()
        events, header, footer = 0, [], b""
        for line in _lines(path):
            digest.update(line)
            if syntax.event.match(line):
                if footer:
                    raise InputError("several files are joined in this one. Give them one by one.")
                events += 1
            elif syntax.closing.match(line):
                footer = line
            elif not events:
                header.append(line)
        if not footer or not events:
            raise InputError(
                f"the file {'has no events' if footer else 'is cut short'}. Give a complete one."
            )
    return EventFile(path, form, events, digest.hexdigest(), b"".join(header), footer)


class Splitter:
    """Copies runs of a file's events, in rising order, to complete files of their own."""

    def __init__(self, file: EventFile) -> None:
        self.file = file
        self._lines = self._numbered_lines()
        self._next = next(self._lines)

    def _numbered_lines(self) -> Iterator[tuple[int, bytes]]:
        syntax, number = _SYNTAX[self.file.format], -1
        with closing(_lines(self.file.path)) as lines:  # type: ignore[type-var]
            for line in itertools.takewhile(lambda line: not syntax.closing.match(line), lines):
                number += bool(syntax.event.match(line))
                yield number, line
        yield self.file.events, b""

    def copy(self, first: int, size: int, target: Path) -> None:
        with target.open("wb") as piece:
            piece.write(self.file.header)
            while self._next[0] < first + size:
                if self._next[0] >= first:
                    piece.write(self._next[1])
                self._next = next(self._lines)
            piece.write(self.file.footer)
