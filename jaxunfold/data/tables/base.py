"""What every table offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import awkward as ak

from jaxunfold.errors import InputError

Chunk = dict[
    str, Any
]  # NumPy, Awkward or Nested arrays of one length, by the names of their columns.


class Table(ABC):
    kind: str  # The format, for messages.
    names: Sequence[str]

    def title(self, name: str) -> str:
        """What the file says about a column."""
        return ""

    @abstractmethod
    def empty(self) -> Chunk:
        """Every column that can be read, without rows: this shows its type and depth."""

    @abstractmethod
    def chunks(
        self, names: Sequence[str], rows: int | None, counted: Mapping[str, str]
    ) -> Iterator[Chunk]:
        """At most `rows` at a time. A flat column in `counted` is split by the column it names."""


@contextmanager
def reading_as(kind: str) -> Iterator[None]:
    """Each library has its own errors for a damaged file, down to zlib's and KeyError."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"cannot be read as {kind} ({reason}). If it is cut short or damaged, copy it again."
        ) from None


def leaves(array: ak.Array, prefix: str = "") -> Chunk:
    """The fields of nested records under dotted names, without those that hold text."""
    if not array.fields:
        is_text = "string" in str(array.type) or "bytes" in str(array.type)
        return {} if is_text else {prefix.removesuffix("."): array}
    return {
        name: column
        for field in array.fields
        for name, column in leaves(array[field], f"{prefix}{field}.").items()
    }
