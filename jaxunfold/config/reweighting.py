"""The settings of OmniFold-HI and IBU. docs/reweighting.md explains each."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from jaxunfold.config.generative import Network as EncoderSizes
from jaxunfold.config.schema import Config, Settings

# A weight for each fake; one for all of them; or their shape and share as simulated.
FakeRule = Literal["individual", "shared", "fixed"]


class Network(Settings):
    # An encoder reads the constituents, and hands its summary of a jet to the hidden layers.
    kind: Literal["mlp", "transformer", "lgatr", "lgatr_slim"] = "mlp"
    encoder: EncoderSizes = EncoderSizes(width=16, heads=2, encoder_blocks=1)
    hidden: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (32, 32)
    activation: Literal["relu", "silu"] = "relu"
    decorrelate: bool = True  # Compress tails and whiten the inputs; else only standardise them.


class Training(Settings):
    """How the classifier of one step is trained in each iteration."""

    steps: PositiveInt
    epochs: PositiveFloat | None = None  # Over the examples of both classes; replaces `steps`.
    max_passes: PositiveFloat | None = None  # Over the scarcer class: the guard against memorising.
    batch_size: Annotated[int, Field(ge=2)] = 512
    learning_rate: PositiveFloat = 6e-3
    decay: Literal["cosine", "linear", "constant"] = "linear"
    reset_output: bool = False  # Start each iteration's output layer from zero.
    ridge: PositiveFloat | None = 10.0  # Of the output layer's Newton step; None skips the step.


class Replicas(Settings):
    seeds: PositiveInt = 8
    data_bootstraps: NonNegativeInt = 16
    simulation_bootstraps: NonNegativeInt = 16
    background_bootstraps: NonNegativeInt | None = None  # None: as many as of the data.
    closure: bool = True  # Only beside data bootstraps.
    other_fake_rule: bool = True
    squared_weights: bool = False

    @model_validator(mode="after")
    def _have_a_spread(self) -> Self:
        if 1 in (self.data_bootstraps, self.simulation_bootstraps, self.background_bootstraps):
            raise ValueError("one bootstrap has no spread. Give 0, or 2 or more.")
        return self


class ReweightingConfig(Config):
    method: Literal["omnifold", "ibu"] = "omnifold"
    iterations: PositiveInt | None = None  # None: as many as the data call for.
    max_iterations: Annotated[int, Field(ge=2)] = 30  # Of that choice.
    features: tuple[str, ...] = ()  # None named: all that are stored, or else the standard ones.
    periodic: tuple[str, ...] = ()  # "NAME" for radians, or "NAME=PERIOD".
    cuts: tuple[str, ...] = ()  # On the particle level, after unfolding: "pt>300".
    fakes: FakeRule = "individual"
    bins: PositiveInt = 15  # Of each of IBU's observables.
    network: Network = Network()
    step1: Training = Training(
        steps=1000, batch_size=1024, max_passes=4, learning_rate=4e-3, reset_output=True, ridge=100
    )
    step2: Training = Training(steps=200, max_passes=16)
    replicas: Replicas = Replicas()
    memory_gb: PositiveFloat = 2.0  # For the members that train together.

    @field_validator("iterations", mode="before")
    @classmethod
    def _auto_is_unset(cls, given: object) -> object:
        return None if str(given).lower() == "auto" else given
