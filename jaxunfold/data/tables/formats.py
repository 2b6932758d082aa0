"""Which format a file has. Each format's library is imported only when it is needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxunfold.errors import InputError

if TYPE_CHECKING:
    from jaxunfold.data.options import Options
    from jaxunfold.data.tables.base import Table

_SIGNATURES = {
    b"\x89HDF": "hdf5",
    b"root\x00": "root",
    b"PAR1": "parquet",
    b"PK\x03\x04": "npz",
    b"\x93NUMPY": "npy",
    b"\x80": "pickle",
}
_SUFFIXES = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    **dict.fromkeys((".pkl", ".pickle"), "pickle"),
    **{f".{name}": name for name in ("root", "parquet", "npz", "npy")},
}


def format_of(path: Path) -> str:
    """By the first bytes; by the suffix for a file that is too damaged to have them."""
    with path.open("rb") as file:
        head = file.read(8)
    named = (name for signature, name in _SIGNATURES.items() if head.startswith(signature))
    return next(named, _SUFFIXES.get(path.suffix.lower(), "text"))


@contextmanager
def open_table(source: Any, options: "Options", level: str | None) -> Iterator["Table"]:
    """`level` is the one that the table holds, if it is paired with another."""
    from jaxunfold.data.options import for_level
    from jaxunfold.data.tables import arrays

    match format_of(source) if isinstance(source, Path) else "memory":
        case "memory":
            yield arrays.in_memory(source, options.components)
        case "npy":
            yield arrays.open_npy(source, options.components)
        case "hdf5" | "npz" as name:
            with (arrays.open_hdf5 if name == "hdf5" else arrays.open_npz)(source) as stored:
                yield stored
        case "root":
            from jaxunfold.data.tables.root import open_root

            with open_root(source, for_level(options.tree, level)) as tree:
                yield tree
        case "parquet":
            from jaxunfold.data.tables.parquet import Parquet

            table = Parquet(source)
            with table.file:
                yield table
        case "text":
            from jaxunfold.data.tables.text import Text

            yield Text(source, keep_empty_rows=level is not None)
        case _:
            raise InputError(
                "is a pickle, which is never loaded because it can run code. Load it yourself if "
                "you trust it, and give the arrays to jaxunfold.read."
            )
