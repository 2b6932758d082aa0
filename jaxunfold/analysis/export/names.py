"""The names under which observables are published. Users' names are text, never markup."""

import re
from collections.abc import Iterable
from pathlib import Path

from jaxunfold.analysis.labels import STAGE
from jaxunfold.analysis.result import Result
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike


def published(result: Result) -> list[str]:
    """The default observables: all but the slow one-pass axes and a generative stage's own draw."""
    part = result.level("part")
    if part.jets is None:
        return result.names()
    return [
        name
        for name in result.names()
        if name in part.features or "onepass" not in name
        if not name.startswith(STAGE)
    ]


def identifier(name: str) -> str:
    """ROOT reads brackets, colons and dots in a name as syntax."""
    return re.sub(r"^(?=\d)|\W+", "_", name, flags=re.ASCII)


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that an earlier one has taken."""
    wanted = list(names)
    taken, given = set(wanted), dict[str, None]()
    for name in wanted:
        if name in given:
            name = next(
                new for n in range(2, len(taken) + 2) if (new := f"{name}_{n}") not in taken
            )
            taken.add(name)
        given[name] = None
    return list(given)


def by_ending[Format](path: PathLike, formats: dict[str, Format]) -> Format:
    for ending, chosen in formats.items():
        if Path(path).name.lower().endswith(ending):
            return chosen
    raise InputError(f"{path}: the ending gives the format. Use {' or '.join(formats)}.")
