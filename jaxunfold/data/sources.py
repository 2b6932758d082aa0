"""From what a user names (a file, a glob or a list) to the files on disk."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxunfold.errors import InputError
from jaxunfold.files import PathLike

Names = PathLike | Sequence[PathLike]


def label(names: Names) -> str:
    """The names as one line, for messages."""
    return str(names) if isinstance(names, str | os.PathLike) else ", ".join(map(str, names))


def expand(names: Names) -> list[Path]:
    """Every file, in the order given; a glob's files in natural order (2 before 10)."""
    listed = [names] if isinstance(names, str | os.PathLike) else names
    paths = [path for name in listed for path in _matches(os.fspath(name))]
    if not paths:
        raise InputError("the list of files is empty. Name at least one.")
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path} is named twice, which would count it twice. Name it once.")
        seen.add(path.resolve())
    return paths


def _matches(name: str) -> list[Path]:
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        raise InputError(f"{name}: is a folder. Name its files, as in '{path / '*.root'}'.")
    if "," in name:
        return [path for item in name.split(",") if item.strip() for path in _matches(item.strip())]
    found = sorted(glob.glob(str(path), recursive=True), key=_natural_order)  # noqa: PTH207
    if not (files := [Path(match) for match in found if Path(match).is_file()]):
        raise InputError(f"{name}: no such file. Check the path.")
    return files


def _natural_order(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]
