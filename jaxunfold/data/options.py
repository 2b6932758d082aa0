"""How to read a source: the keywords of `read`, which are also the keys of a TOML file."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
)

from jaxunfold.data import labels
from jaxunfold.data.events import LEVELS
from jaxunfold.errors import InputError

CONSTITUENT_KEYS = ("pt", "eta", "phi", "px", "py", "pz")
_LEVEL_KEYS = (*CONSTITUENT_KEYS, "e", "m", "counts", "mask", "passed", "match")
EVENT_KEYS = ("weights", "id", "jet")
_NAMED_KEY = re.compile(r"(features|replicas|factors)/[^/]+")

ColumnMap = dict[str, tuple[str, ...]]


def _listed(value: Any) -> Any:
    return tuple(item.strip() for item in value.split(",")) if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
PerLevel = Annotated[Names, Field(max_length=2)]  # One for both levels, or (part, reco).
Length = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Options(BaseModel):
    """docs/reading.md describes each. What is left out comes from the file's layout."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: ColumnMap = {}
    components: Names = ()
    tree: PerLevel = ()
    jets: PerLevel = ()
    constituents: bool = True
    unit: Annotated[Literal["kev", "mev", "gev", "tev"] | None, BeforeValidator(_lower)] = None
    radius: Length | None = None
    pair: Annotated[Literal["row", "id", "index", "delta_r"] | None, BeforeValidator(_lower)] = None
    max_delta_r: Length | None = None
    leading: PositiveInt | None = None
    missing: float | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        for key in settings:
            if key not in cls.model_fields:
                known = ", ".join(("files", *LEVELS, *cls.model_fields))
                raise InputError(f"there is no setting {key!r}. Choose from {known}.")
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            reason = problem["msg"].removeprefix("Value error, ")
            value = "" if isinstance(problem["input"], Mapping) else f" = {problem['input']!r}"
            raise InputError(f"{key}{value}: {reason}") from None

    @field_validator("columns", mode="before")
    @classmethod
    def _flat_map(cls, columns: Any) -> Any:
        return flat_map(columns) if isinstance(columns, Mapping) else columns

    def scale(self, name: str, label: str = "") -> float:
        """The factor to GeV for the quantity `name`, read from the column `label`."""
        stated = labels.unit_of(label)
        if stated and self.unit and stated != self.unit:
            raise InputError(f"{label!r} names another unit than the setting `unit`. Drop one.")
        unit = stated or (self.unit if labels.is_energy(name) else None)
        return labels.GEV[unit or "gev"]


def flat_map(columns: Mapping[str, Any]) -> ColumnMap:
    """A nested or dotted column map under keys such as `reco/features/m`."""
    flat = {}
    for key, value in _leaves(columns, ""):
        name = split_key(key)[1]
        if name not in (*_LEVEL_KEYS, *EVENT_KEYS) and not _NAMED_KEY.fullmatch(name):
            raise InputError(
                f"{key!r} is not a key of the column map. An observable is LEVEL/features/NAME; "
                f"the other keys are {', '.join((*_LEVEL_KEYS, *EVENT_KEYS))}, replicas/NAME "
                "and factors/NAME."
            )
        flat[key] = (value,) if isinstance(value, str) else value
    return flat


def _leaves(branch: Mapping[str, Any], prefix: str) -> list[tuple[str, Any]]:
    leaves = []
    for key, value in branch.items():
        path = re.sub(r"\b(part|reco|features|replicas|factors)\.", r"\1/", f"{prefix}{key}")
        leaves += _leaves(value, f"{path}/") if isinstance(value, Mapping) else [(path, value)]
    return leaves


def split_key(key: str) -> tuple[str | None, str]:
    level, _, rest = key.partition("/")
    return (level, rest) if level in LEVELS else (None, key)


def for_level(names: tuple[str, ...], level: str | None) -> str | None:
    """The entry of a `PerLevel` setting."""
    return names[0 if level == "part" else -1] if names else None
