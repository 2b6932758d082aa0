"""What every layout offers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxunfold.data.nested import Nested
from jaxunfold.data.options import ColumnMap
from jaxunfold.data.tables.base import Chunk


class Recipe(NamedTuple):
    """Makes a level's constituents (`pt`, `eta`, `phi`) where no stored column holds them."""

    names: Sequence[str]
    make: Callable[[Chunk], dict[str, Nested]]


@dataclass(frozen=True)
class Layout:
    columns: ColumnMap = field(default_factory=dict)
    recipes: Mapping[str, Recipe] = field(default_factory=dict)  # By level.
    radius: float | None = None
    most_rows: int | None = None  # Read at a time, where an event stores far more than is kept.
