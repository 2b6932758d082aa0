"""The part of a classifier that reads constituents: an encoder, pooled over each jet."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxunfold.batches import Examples, Side, Tokens, gather
from jaxunfold.config.generative import Network
from jaxunfold.data.packing import Slots, one_each, pack, plan_shapes
from jaxunfold.nn import backbones
from jaxunfold.nn.lgatr import Particles
from jaxunfold.physics import coordinates
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.reweighting.batches import draw
from jaxunfold.training.steps import Params

_ROW_SHAPES = 2
_SWEEP_TOKENS = 2048  # Encoded at once outside training, few enough to stay in a CPU's cache.
_CORE = 0.05  # Of the radius: the distance from the axis below which angles stay linear.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedJets:
    """A table's jets in rows of a few lengths. Each shelf keeps the table's strata apart."""

    examples: Examples
    shelves: list[Slots]
    bounds: list[Int[Array, " strata+1"]]
    rows: tuple[int, ...] = field(metadata={"static": True})  # Of each shelf in a batch.

    @classmethod
    def of(cls, jets: Jets, bounds: Sequence[int], batch_size: int) -> Self:
        values = coordinates.relative(jets, jet_momenta(jets), None)
        side = Side.of(np.column_stack([values, coordinates.log_pt(jets.pt)]), jets.counts)
        lengths = jets.counts[:, None]
        shapes = plan_shapes(lengths, _ROW_SHAPES)
        strata = [
            [
                Slots(np.where(jet < 0, jet, jet + start), rank)
                for ((jet, rank),) in one_each(pack(lengths[start:stop], shapes), shapes)
            ]
            for start, stop in pairwise(bounds)
            if stop > start
        ]
        shelves, rows = [], []
        limits: list[Any] = []
        for pieces in zip(*strata, strict=True):
            limit = np.cumsum([0, *(len(piece.jet) for piece in pieces)]).astype(np.int32)
            if limit[-1]:
                shelves.append(Slots(*map(np.concatenate, zip(*pieces, strict=True))))
                limits.append(limit)
                rows.append(max(round(batch_size * int(limit[-1]) / len(jets)), len(pieces)))
        return cls(Examples((side,), {}), shelves, limits, tuple(rows))

    def tokens(self, rows: Sequence[Slots]) -> Tokens:
        return gather(self.examples, [(slots,) for slots in rows])[0]


@dataclass(frozen=True)
class JetEncoder:
    """Sums up each jet in `sizes.width` numbers."""

    kind: str
    sizes: Network
    radius: float

    @property
    def _network(self) -> nn.Module:
        return backbones.encoder(self.kind, self.sizes, self.sizes.width)

    @partial(jax.jit, static_argnums=0)
    def initial(self, seed: int) -> Params:
        inputs = self._inputs(jnp.zeros((1, 4)))
        return self._network.init(jax.random.key(seed), inputs, (np.zeros((1, 1), np.int32),))

    def _inputs(self, values: Float[Array, "tokens 4"]) -> Any:
        log_share, d_eta, d_phi, log_pt = values.T
        share, centre = jnp.exp(log_share), jnp.zeros(len(values))
        x, y = coordinates.offsets(d_eta, d_phi, centre, centre, _CORE * self.radius)  # type: ignore[arg-type]
        # Roughly standardised for any jet, so that nothing has to be fitted and stored.
        columns = [4 * share, log_share / 2 + 2, log_pt / 2, x / 2, y / 2, jnp.hypot(x, y) - 2]
        scalars = jnp.stack(columns, 1)
        if self.kind == "transformer":
            return scalars
        # Boosted and turned to η = φ = 0, where Lorentz products cancel least.
        momenta: Any = coordinates.cartesian(share, d_eta, d_phi)  # type: ignore[arg-type]
        return Particles(momenta[:, None], scalars).with_reference_channels()

    def _pooled(self, params: Params, tokens: Tokens) -> tuple[Int[Array, " tokens"], Array]:
        """At each jet's first token its number and its summary; elsewhere the number is -1."""
        outputs: Any = self._network.apply(params, self._inputs(tokens.values), tokens.segments)
        jet = jnp.concatenate([ids.ravel() for ids in tokens.segments])
        counts = jax.ops.segment_sum(jnp.ones(len(jet)), tokens.leader, len(jet))[tokens.leader]
        # Half of the channels are means over the constituents, and half are weighted by pT.
        is_mean = np.arange(self.sizes.width) % 2 == 0
        factors = jnp.where(is_mean, 1 / counts[:, None], jnp.exp(tokens.values[:, :1]))
        summary = jax.ops.segment_sum(outputs * factors, tokens.leader, len(jet))
        return jnp.where(tokens.rank == 0, jet, -1), summary

    def batch(
        self, params: Params, jets: PackedJets, key: PRNGKeyArray
    ) -> tuple[Int[Array, " tokens"], Float[Array, " tokens"], Float[Array, "tokens width"]]:
        """Like `draw`, and the summaries. Only the first token of a jet stands for anything."""
        drawn, shares = [], []
        for number, (shelf, bounds) in enumerate(zip(jets.shelves, jets.bounds, strict=True)):
            rows, share = draw(bounds, jets.rows[number], jax.random.fold_in(key, number))
            drawn.append(Slots(shelf.jet[rows], shelf.rank[rows]))
            shares.append(jnp.repeat(share, shelf.jet.shape[1]))
        jet, summary = self._pooled(params, jets.tokens(drawn))
        return jnp.maximum(jet, 0), jnp.concatenate(shares) * (jet >= 0), summary

    def summaries(self, params: Params, jets: PackedJets, rows: int) -> Float[Array, "rows width"]:
        """Of every jet, in a table with this many rows."""

        def add(table: Array, slots: Slots) -> tuple[Array, None]:
            jet, summary = self._pooled(params, jets.tokens([slots]))
            return table.at[jnp.where(jet < 0, rows, jet)].set(summary, mode="drop"), None

        table = jnp.zeros((rows, self.sizes.width))
        for shelf in jets.shelves:
            available, length = shelf.jet.shape
            block = min(max(_SWEEP_TOKENS // length, 1), available)
            spare = ((0, -available % block), (0, 0))
            padded = jnp.pad(shelf.jet, spare, constant_values=-1), jnp.pad(shelf.rank, spare)
            blocks: Any = (each.reshape(-1, block, length) for each in padded)
            table = jax.lax.scan(add, table, Slots(*blocks))[0]
        return table
