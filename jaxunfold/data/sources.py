"""From what a user names (a file, a glob, a list, a download, a TOML file) to files on disk."""

import glob
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxunfold.data import labels
from jaxunfold.data.events import LEVELS
from jaxunfold.data.options import Options, flat_map
from jaxunfold.errors import InputError, located
from jaxunfold.files import PathLike

Names = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class Request:
    """What to read. Each list holds paths, or one object in memory."""

    files: Sequence[Any]
    part: Sequence[Any]
    reco: Sequence[Any]
    options: Options
    described_in: Sequence[Path] = ()

    def paths(self) -> list[Path]:
        everything = (*self.described_in, *self.files, *self.part, *self.reco)
        return list(dict.fromkeys(item for item in everything if isinstance(item, Path)))


def resolve(source: Any, settings: Mapping[str, Any]) -> Request:
    """What is given beside a TOML file overrides what is in it."""
    settings = {key: value for key, value in settings.items() if value is not None}
    given = {"files": _items(source)} | {
        level: _items(settings.pop(level, None)) for level in LEVELS
    }
    described = [p for p in given["files"] if isinstance(p, Path) and p.suffix.lower() == ".toml"]
    if len(described) > 1:
        raise InputError(f"{label(described)}: give one TOML file, which may list many files.")
    for path in described:
        given["files"].remove(path)
        with located(path):
            stored = _load(path)
            named = {key: stored.pop(key, None) for key in given}
            if not any(given.values()):
                given = {key: _beside(path, key, names) for key, names in named.items()}
            columns = Options.of(stored).columns | flat_map(settings.get("columns", {}))
        settings = stored | settings | {"columns": columns}
    if not any(given.values()):
        raise InputError(f"{label(described) or 'read'}: no events are named. Give a file.")
    if given["files"] and (given["part"] or given["reco"]):
        raise InputError("give either files that hold whole events, or part and reco, not both.")
    if sides := _named_by_level(given["files"]):
        given = {"files": [], **sides}
    return Request(given["files"], given["part"], given["reco"], Options.of(settings), described)


def _items(source: Any) -> list[Any]:
    if source is None:
        return []
    listed = source if isinstance(source, list | tuple) else [source]
    return expand(listed) if all(isinstance(x, str | os.PathLike) for x in listed) else [source]


def _load(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"is not valid TOML ({error}). Save it as UTF-8, with text in quotes."
        ) from None


def _beside(description: Path, key: str, names: Any) -> list[Path]:
    """Names in a TOML file are relative to it."""
    listed = [names] if isinstance(names, str) else names or []
    if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
        raise InputError(f"{key} must name files. Columns go under [columns].")
    return expand(listed, description.parent) if listed else []


def _named_by_level(files: Sequence[Any]) -> dict[str, list[Path]] | None:
    """Files such as x_Generated.out and x_Simulated.out are the two levels of the same events."""
    if len(files) < 2:
        return None
    found = {path: labels.level_of(f"{path.parent.name} {path.name}") for path in files}
    found |= {path: named for path in files if (named := labels.level_of(path.name))[0]}
    sides = {level: [path for path in files if found[path][0] == level] for level in LEVELS}
    if not all(sides.values()):
        return None
    twins = {found[path][1]: path for path in sides["reco"]}
    reco = [twins.get(found[path][1]) for path in sides["part"]]
    if None in reco or 2 * len(set(reco)) != len(files):
        raise InputError(
            f"{label(files)}: their names suggest both levels, but they do not come in pairs. "
            "Name them as part and reco."
        )
    return {"part": sides["part"], "reco": [path for path in reco if path]}


def label(names: Names) -> str:
    """The names as one line, for messages."""
    return str(names) if isinstance(names, str | os.PathLike) else ", ".join(map(str, names))


def expand(names: Names, folder: Path = Path()) -> list[Path]:
    """Every file, in the order given; a glob's files in natural order (2 before 10)."""
    listed = [names] if isinstance(names, str | os.PathLike) else names
    paths = [path for name in listed for path in _matches(os.fspath(name), folder)]
    if not paths:
        raise InputError("the list of files is empty. Name at least one.")
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path} is named twice, which would count it twice. Name it once.")
        seen.add(path.resolve())
    return paths


def _matches(name: str, folder: Path) -> list[Path]:
    path = folder / Path(name).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        raise InputError(f"{name}: is a folder. Name its files, as in '{path / '*.root'}'.")
    if "," in name:
        items = filter(None, (item.strip(" '\"") for item in name.strip("[]()").split(",")))
        return [path for item in items for path in _matches(item, folder)]
    if name.lower().startswith("energyflow:"):
        from jaxunfold.data.download import fetch

        return fetch(name)
    pattern = glob.escape(str(folder)) / Path(name).expanduser()
    found = sorted(glob.glob(str(pattern), recursive=True), key=_natural_order)  # noqa: PTH207
    if not (files := [Path(match) for match in found if Path(match).is_file()]):
        raise InputError(f"{name}: no such file. Check the path.")
    return files


def _natural_order(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]
