"""The three stages with L-GATr: four-momenta go in, and a flow's four-velocity comes out."""

import math
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxunfold.batches import Batch, Examples, Pool, Side, Tokens
from jaxunfold.data.packing import plan_shapes
from jaxunfold.generative.constituents import ConstituentStage
from jaxunfold.generative.features import Observed
from jaxunfold.generative.flow import FlowStage, Points
from jaxunfold.generative.jets import JetStage
from jaxunfold.generative.multiplicity import MultiplicityStage
from jaxunfold.generative.outline import Outline
from jaxunfold.generative.stage import Stage
from jaxunfold.nn.embeddings import sinusoidal
from jaxunfold.nn.lgatr import Particles
from jaxunfold.physics import coordinates
from jaxunfold.physics.kinematics import Momenta
from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.steps import Params

_REFERENCES = 2  # Each condition starts with a beam token and a time token.
_MOST_CPU_NUMBERS = 200_000  # In one layer of one piece of a batch.
_FEWEST_JETS = 16  # In a piece, which takes at least one row of even the rarest shape.
_JETS_A_ROW = 8  # In the jet stage, where a row for each would be too short to run fast.


class Equivariant(Stage):
    """Puts each measured token's four-momentum in front of the Transformer's values."""

    tolerates_bfloat16 = False  # It would move the velocity by over 1%.
    cached_tokens = 768

    def plan(self, *samples: Examples) -> None:
        """A token takes several times the Transformer's memory, and a row shape its compiling."""
        lengths = np.concatenate([examples.lengths for examples in samples])
        size = self.settings.network.width + 16 * self.settings.network.channels
        numbers = self.schedule.batch_size * lengths[:, 0].mean() * size
        if not on_accelerator():
            most = self.schedule.batch_size // _FEWEST_JETS
            pieces = max(self.schedule.pieces, min(math.ceil(numbers / _MOST_CPU_NUMBERS), most))
            self.schedule = self.schedule.model_copy(update={"pieces": pieces})
        count = 2 + int(numbers / self.schedule.pieces / _MOST_CPU_NUMBERS)
        self.shapes = plan_shapes(lengths, min(count, 3 if on_accelerator() else 4))

    def _with_momenta(self, side: Side, momenta: np.ndarray, reco: Observed) -> Side:
        # A tenth of the pT is about a light jet's mass, so Lorentz products come out near 1.
        self.scalers.constants.setdefault("momentum unit", float(np.median(reco.momenta.pt)) / 10)
        values = np.hstack([momenta / self._unit, side.values])
        places = np.repeat(side.starts.astype(np.int64), _REFERENCES)
        return Side.of(np.insert(values, places, 0, axis=0), side.counts + _REFERENCES)

    @property
    def _unit(self) -> float:
        return self.scalers.constants["momentum unit"]

    def _plain(self, tokens: Tokens) -> Tokens:
        """The tokens as they were before `_with_momenta`."""
        rank = jnp.maximum(tokens.rank - _REFERENCES, 0)
        return tokens._replace(values=tokens.values[:, 4:], rank=rank)

    def _particles(self, momenta: Array, scalars: Array) -> Particles:
        particles = Particles(momenta[:, None], scalars)
        return particles.with_reference_channels() if self.config.enriched_inputs else particles

    def _measured(self, tokens: Tokens, scalars: Array) -> Particles:
        particles = self._particles(tokens.values[:, :4], scalars)
        return particles.with_reference_tokens(tokens.rank == 0, tokens.rank == 1)


class EquivariantMultiplicity(Equivariant, MultiplicityStage):
    def examples(self, reco: Observed, part: Observed | None = None) -> Examples:
        (side,), per_jet = super().examples(reco, part)
        if not self.config.enriched_inputs:
            side = side._replace(values=side.values[:, :0])
        momenta = coordinates.cartesian(reco.jets.pt, reco.jets.eta, reco.jets.phi)
        return Examples((self._with_momenta(side, momenta, reco),), per_jet)

    def _inputs(self, tokens: Tokens) -> Particles:
        return self._measured(tokens, super()._inputs(self._plain(tokens)))


class EquivariantFlow(Equivariant, FlowStage):
    """A flow whose coordinates 1 and 2 are angles from the axis of `per_jet["frame"]`."""

    scaler: ClassVar[str]

    @abstractmethod
    def momenta(self, x: Points, target: Tokens) -> Momenta:
        """The particles at these points of the flow."""

    def initial_params(self, pool: Pool, key: PRNGKeyArray) -> Params:
        """Drawn one by one: a single program for all would take minutes to compile."""
        shapes = jax.eval_shape(lambda pool, key: self.arguments(pool.draw(key)[0]), pool, key)
        return jax.tree.map(jnp.asarray, self.network.lazy_init(key, *shapes))

    def _frame(self, target: Tokens) -> Momenta:
        return Momenta(*target.per_jet["frame"].T)

    def network_inputs(self, x: Points, t: Float[Array, " tokens"], batch: Batch) -> tuple:
        target, condition = batch
        scalars, own, measured, other = super().network_inputs(
            x, t, (target, self._plain(condition))
        )
        momenta = coordinates.cartesian(*self.momenta(x, target)) / self._unit
        return self._particles(momenta, scalars), own, self._measured(condition, measured), other

    def velocity(self, outputs: Array, x: Points, target: Tokens) -> Points:
        """The angles move as the four-velocity says. The logarithms, whose Jacobian is unbounded,
        take scalar outputs; with enriched inputs those also correct the angles."""
        frame, particle = self._frame(target), self.momenta(x, target)
        core, width = self.settings.core, self.scalers.unit(self.scaler)[1:3].astype(np.float32)

        def angles(momenta: Any) -> Array:
            direction = coordinates.direction(momenta)
            return jnp.stack(coordinates.offsets(*direction, frame.eta, frame.phi, core), 1) / width

        # In this unit, an output of 1 moves a hard or a soft particle about equally far.
        unit = particle.pt[:, None] * float(width.mean()) * (core or 1)
        _, turning = jax.jvp(angles, (coordinates.cartesian(*particle),), (unit * outputs[:, :4],))
        scalars = outputs[:, 4:]
        turning += scalars[:, 1:3] * self.config.enriched_inputs
        return jnp.concatenate([scalars[:, :1], turning, scalars[:, 3:]], 1)


class EquivariantJet(EquivariantFlow, JetStage):
    """The jet is one token, not four."""

    scaler = "jet target"

    @property
    def dimensions(self) -> int:  # type: ignore[override]
        return self.columns

    def _examples(self, reco: Observed, counts: np.ndarray, target: np.ndarray) -> Examples:
        (generated, condition), per_jet = super()._examples(reco, counts, target)
        condition = self._with_momenta(condition, coordinates.cartesian(*reco.momenta), reco)
        frame = np.stack(self._frame_of(reco.momenta), 1).astype(np.float32)
        return Examples((generated, condition), per_jet | {"frame": frame})

    def plan(self, *samples: Examples) -> None:
        self.shapes = ((_JETS_A_ROW, _JETS_A_ROW * (1 + _REFERENCES)),)

    def momenta(self, x: Points, target: Tokens) -> Momenta:
        return self._restored(x, self._frame(target))

    def _channels(self, x: Points, tokens: Tokens, scaler: str) -> list[Array]:
        # An absolute φ is left to the four-momentum, where it breaks no symmetry and has no seam.
        return self._whole(x, tokens, scaler)


class EquivariantConstituents(EquivariantFlow, ConstituentStage):
    scaler = "constituent target"

    def _examples(self, reco: Observed, outline: Outline, target: np.ndarray) -> Examples:
        (generated, condition), per_jet = super()._examples(reco, outline, target)
        momenta = coordinates.cartesian(reco.jets.pt, reco.jets.eta, reco.jets.phi)
        momenta = np.insert(momenta, reco.jets.starts, coordinates.cartesian(*reco.momenta), 0)
        frame = np.stack(outline.momenta, 1).astype(np.float32)
        sides = generated, self._with_momenta(condition, momenta, reco)
        return Examples(sides, per_jet | {"frame": frame})

    def momenta(self, x: Any, target: Tokens) -> Momenta:
        relative, jet = self._relative(x), self._frame(target)
        particle = Momenta(*coordinates.in_frame(relative, jet, self.settings.core), 0 * jet.m)
        return jax.tree.map(partial(jnp.where, target.rank == 0), jet, particle)

    def _channels(self, x: Array, tokens: Tokens, level: int) -> list[Array]:
        if self.config.enriched_inputs:
            return super()._channels(x, tokens, level)
        is_jet = (tokens.rank[:, None] == 0).astype(jnp.float32)
        return [x[:, :2], is_jet, sinusoidal(tokens.rank), *self._jet_channels(tokens)]


def stage_types(
    network: str,
) -> tuple[type[MultiplicityStage], type[JetStage], type[ConstituentStage]]:
    if network == "transformer":
        return MultiplicityStage, JetStage, ConstituentStage
    return EquivariantMultiplicity, EquivariantJet, EquivariantConstituents
