"""Stage one: N_part − N_reco as a mixture of Gaussians, rounded to an integer."""

from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxunfold.batches import Batch, Examples, Side, Tokens
from jaxunfold.generative.features import Observed, kinematics, log_counts
from jaxunfold.generative.stage import Identity, Stage
from jaxunfold.nn import backbones
from jaxunfold.physics import coordinates
from jaxunfold.training.steps import Params


class Mixture(NamedTuple):
    log_share: Float[Array, "... components"]
    mean: Float[Array, "... components"]
    width: Float[Array, "... components"]

    def log_probability(self, n: Float[Array, "..."], lowest: Bool[Array, "..."]) -> Array:
        """log P(the draw rounds to n). Where n is the `lowest` allowed, all below it count too."""
        centre, half = (n[..., None] - self.mean) / self.width, 0.5 / self.width
        # Mirrored into the lower tail, where the logarithm of the CDF keeps its precision.
        mirrored = jnp.where(lowest[..., None], centre, -abs(centre))
        upper, lower = log_ndtr(mirrored + half), log_ndtr(mirrored - half)
        gap = jnp.where(lowest[..., None], -1, lower - upper)
        inside = upper + jnp.where(lowest[..., None], 0, jnp.log(-jnp.expm1(gap)))
        return jax.nn.logsumexp(self.log_share + inside, -1)

    def draw(self, key: PRNGKeyArray) -> Float[Array, ""]:
        component_key, normal_key = jax.random.split(key)
        chosen = jax.random.categorical(component_key, self.log_share)
        return jnp.round(self.mean[chosen] + self.width[chosen] * jax.random.normal(normal_key))


class MultiplicityStage(Stage):
    name = "multiplicity"

    def examples(self, reco: Observed, part: Observed | None = None) -> Examples:
        scale = self.scalers.standardise
        per_jet = {"counts": scale("reco counts", log_counts(reco.counts))}
        if self.config.enriched_inputs:
            tokens = coordinates.relative(reco.jets, reco.momenta, self.config.constituents.core)
            per_jet["jet"] = scale("reco jet", kinematics(reco.momenta))
        else:
            tokens = coordinates.cartesian(reco.jets.pt, reco.jets.eta, reco.jets.phi)
        if part is not None:
            excess = (part.counts - reco.counts).astype(np.float32)
            scale("excess", excess[:, None])
            per_jet |= {"excess": excess, "lowest": part.counts == 1}
        return Examples((Side.of(scale("multiplicity inputs", tokens), reco.counts),), per_jet)

    def sample(
        self, params: Params, reco: Observed, identity: Identity, key: PRNGKeyArray
    ) -> Int[np.ndarray, " jets"]:
        examples = self.examples(reco)
        excess = self.generate(params, examples, identity, key)[examples.sides[0].starts, 0]
        return np.maximum(reco.counts + excess, 1).astype(np.int64)

    @cached_property
    def network(self) -> nn.Module:
        sizes, outputs = self.settings.network, 3 * self.settings.components
        return backbones.encoder(self.config.network, sizes, outputs, self.dtype)

    def _inputs(self, tokens: Tokens) -> Any:
        jet = [tokens.per_jet["jet"]] if self.config.enriched_inputs else []
        return jnp.concatenate([tokens.values, *self.count_channels(tokens), *jet], 1)

    def _mixture(self, params: Params, tokens: Tokens) -> Mixture:
        """Each jet's mixture, at the place of its first token."""
        outputs = self.network.bind(params)(self._inputs(tokens), tokens.segments)
        with_ones = jnp.pad(outputs, ((0, 0), (0, 1)), constant_values=1)
        sums = jax.ops.segment_sum(with_ones, tokens.leader, len(with_ones))
        logits, mean, log_width = jnp.split(sums[:, :-1] / jnp.maximum(sums[:, -1:], 1), 3, 1)
        centre, unit = self.scalers.moments["excess"][0][0], float(self.scalers.unit("excess")[0])
        # The components start apart; equal ones would get equal gradients for ever.
        start = jnp.linspace(-1, 1, self.settings.components + 2)[1:-1]
        return Mixture(
            jax.nn.log_softmax(logits), centre + unit * (start + mean), unit * jnp.exp(log_width)
        )

    def init(self, key: PRNGKeyArray, batch: Batch) -> Params:
        return self.network.init(key, self._inputs(batch[0]), batch[0].segments)

    def scored_tokens(self, examples: Examples) -> np.ndarray:
        return np.ones(len(examples.sides[0].counts))

    def token_loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray
    ) -> Float[Array, " tokens"]:
        (tokens,) = batch
        truth = tokens.per_jet["excess"], tokens.per_jet["lowest"]
        return jnp.where(
            tokens.rank == 0, -self._mixture(params, tokens).log_probability(*truth), 0
        )

    def draw(self, params: Params, batch: Batch, keys: PRNGKeyArray) -> Float[Array, "tokens 1"]:
        return jax.vmap(Mixture.draw)(self._mixture(params, batch[0]), keys)[:, None]
