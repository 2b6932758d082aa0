"""The settings of generative unfolding. docs/configs.md explains each."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from jaxunfold.config.schema import Config, Fraction, Schedule, Settings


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


class ConstituentSettings(FlowSettings):
    sum_to_jet: bool = True


class Split(Settings):
    validation: Fraction = 0.05
    test: Fraction = 0.2
    most_test_events: PositiveInt | None = None


class GenerativeConfig(Config):
    method: Literal["generative"] = "generative"
    network: Literal["transformer", "lgatr", "lgatr_slim"] = "transformer"
    iterations: NonNegativeInt = 0
    samples: PositiveInt = 4
    split: Split = Split()
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    enriched_inputs: bool = True
    fourier_scale: PositiveFloat = 0.5
    multiplicity: MultiplicitySettings
    jet: JetSettings
    constituents: ConstituentSettings
    acceptance: Schedule = Schedule(steps=2000, batch_size=512, learning_rate=3e-3, patience=3)

    @model_validator(mode="after")
    def _supported(self) -> Self:
        if self.iterations:
            raise ValueError("generative unfolding has no prior removal. Set iterations to 0.")
        if self.data.background is not None:
            raise ValueError("generative unfolding subtracts no background. Unset data.background.")
        return self
