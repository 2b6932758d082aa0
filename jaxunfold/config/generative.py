"""The settings of generative unfolding. docs/configs.md explains each."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from jaxunfold.config.schema import Config, Fraction, Schedule, Settings
from jaxunfold.physics.observables import NAMES


class Network(Settings):
    width: PositiveInt  # In the equivariant networks, the scalar channels.
    channels: PositiveInt = 2  # Their multivector or vector channels.
    heads: PositiveInt
    encoder_blocks: NonNegativeInt

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width {self.width} must be a multiple of heads, {self.heads}.")
        return self


class FlowNetwork(Network):
    decoder_blocks: PositiveInt
    cross_head_width: PositiveInt | None = None


class Solver(Settings):
    method: Literal["euler", "midpoint", "rk4"] = "midpoint"
    steps: PositiveInt = 8
    warp: PositiveFloat = 1.5


class MultiplicitySettings(Settings):
    network: Network
    schedule: Schedule
    components: PositiveInt = 5


class FlowSettings(Settings):
    network: FlowNetwork
    schedule: Schedule
    solver: Solver = Solver()
    core: PositiveFloat | None = None


class JetSettings(FlowSettings):
    pt_map: Literal["log", "arcsinh"] = "log"
    pt_offset: float | None = None
    pt_scale: PositiveFloat = 10.0
    gaussian: bool = False
    leading: NonNegativeInt = 0
    substructure: tuple[str, ...] = ()

    @field_validator("substructure")
    @classmethod
    def _are_observables(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := set(names) - set(NAMES):
            raise ValueError(f"there is no {min(unknown)!r}. Choose from {', '.join(NAMES)}.")
        return tuple(dict.fromkeys(names))


class ConstituentSettings(FlowSettings):
    sum_to_jet: bool = True
    gaussian: bool = False
    hard_emphasis: NonNegativeFloat = 0.0
    neighbours: bool = False
    sharpen: bool = True


class Split(Settings):
    validation: Fraction = 0.05
    test: Fraction = 0.2
    most_test_events: PositiveInt | None = None


class Prior(Settings):
    most_events: PositiveInt = 200_000  # Of the simulation and the background, kept for comparison.


class Replicas(Settings):
    seeds: PositiveInt = 1  # Each trains all the networks.
    data_bootstraps: Annotated[int, Field(ge=8)] = 32  # These also choose the iterations.
    simulation_bootstraps: NonNegativeInt = 24
    background_bootstraps: NonNegativeInt = 16
    other_fake_rule: bool = True

    @model_validator(mode="after")
    def _have_a_spread(self) -> Self:
        if 1 in (self.simulation_bootstraps, self.background_bootstraps):
            raise ValueError("one bootstrap has no spread. Give 0, or 2 or more.")
        return self


_TABLE = FlowSettings(
    network=FlowNetwork(width=64, heads=1, encoder_blocks=0, decoder_blocks=3, cross_head_width=8),
    schedule=Schedule(
        steps=4000, batch_size=256, learning_rate=4e-3, optimizer="muon", decay="linear", patience=4
    ),
)


class GenerativeConfig(Config):
    method: Literal["generative"] = "generative"
    network: Literal["transformer", "lgatr", "lgatr_slim"] = "transformer"
    iterations: NonNegativeInt | None = None  # None: chosen from the data.
    fakes: Literal["auto", "fixed", "shared", "purity"] = "auto"
    prior: Prior = Prior()
    replicas: Replicas = Replicas()
    features: tuple[str, ...] = ()  # Named, or without constituents: unfold a table.
    periodic: tuple[str, ...] = ()  # "NAME" for radians, or "NAME=PERIOD".
    samples: PositiveInt = 4
    split: Split = Split()
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    enriched_inputs: bool = True
    fourier_scale: PositiveFloat = 0.5
    multiplicity: MultiplicitySettings
    jet: JetSettings
    constituents: ConstituentSettings
    table: FlowSettings = _TABLE
    acceptance: Schedule = Schedule(steps=2000, batch_size=512, learning_rate=3e-3, patience=3)
