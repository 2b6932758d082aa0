"""The settings that both methods share, frozen and validated."""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

Fraction = Annotated[float, Field(ge=0, lt=1)]
Source = str | tuple[str, ...]  # Files or globs, in any format that can be read.
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Data(Settings):
    simulation: Source
    measured: Source | None = None
    background: Source | None = None  # Its weights are in the units of the measured ones.
    # "NAME=FILE", "NAME" (weight columns), "NAME=background:FILE" or "NAME=background*FACTOR".
    variations: tuple[str, ...] = ()


class Validation(Settings):
    """The checks in the report. docs/validation.md explains each."""

    enabled: bool = True
    toys: NonNegativeInt = 20
    stresses: NonNegativeInt = 3


class Schedule(Settings):
    """How one network is trained."""

    steps: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    pieces: PositiveInt = 1  # A batch is drawn in this many pieces, whose gradients are averaged.
    optimizer: Literal["adam", "lion", "muon"] = "adam"
    decay: Literal["cosine", "linear", "constant"] = "cosine"
    warmup: Fraction = 0.02
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = 5.0
    averaging: Fraction = 0.05  # The share of the steps that the averaged weights remember.
    steps_per_dispatch: PositiveInt = 50
    validations: PositiveInt = 10
    patience: PositiveInt | None = None  # Stop after this many validations without a gain.


class Config(Settings):
    """What every job has. Each method extends it."""

    name: str
    size: str
    data: Data
    seed: Seed = 0
    validation: Validation = Validation()
