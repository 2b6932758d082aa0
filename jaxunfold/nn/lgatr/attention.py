"""Attention by the invariant inner product: plain attention, once the query takes its signs."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxunfold.nn.attention import Columns, Segments, attend_exactly, columns
from jaxunfold.nn.lgatr.layers import LinearMap
from jaxunfold.nn.lgatr.tensors import Tensors

Memory = tuple[Columns, Columns]


class Attention(nn.Module):
    """`remember` prepares the keys and values, of the tokens themselves or of a condition."""

    channels: int
    scalars: int
    heads: int
    linear: Callable[..., LinearMap]

    @property
    def head_sizes(self) -> tuple[int, int]:
        return max(self.channels // self.heads, 1), max(self.scalars // self.heads, 4)

    def setup(self) -> None:
        sizes = [self.heads * size for size in self.head_sizes]
        self.query, self.key, self.value = (self.linear(*sizes, use_bias=False) for _ in range(3))
        self.out = self.linear(self.channels, self.scalars, gain=0.1)

    def _by_head(self, x: Tensors) -> Float[Array, "heads width tokens"]:
        heads = jax.tree.map(lambda leaf: leaf.reshape(self.heads, -1, *leaf.shape[1:]), x)
        leaves = jax.tree.leaves(heads.normalised())
        return jnp.concatenate([leaf.reshape(self.heads, -1, leaf.shape[-1]) for leaf in leaves], 1)

    def remember(self, x: Tensors, segments: Segments) -> Memory:
        keys, values = (self._by_head(layer(x)) for layer in (self.key, self.value))
        return columns(keys, segments), columns(values, segments)

    def __call__(self, x: Tensors, memory: Memory, own: Segments, other: Segments) -> Tensors:
        channels, scalars = self.head_sizes
        signs = [*(np.tile(metric.ravel(), channels) for metric in x.METRIC), np.ones(scalars)]
        query = self._by_head(self.query(x))
        factor = np.concatenate(signs)[:, None] * query.shape[1] ** -0.5
        mixed = attend_exactly(query * factor.astype(query.dtype), *memory, own, other)
        *groups, invariant = jax.lax.split(mixed, list(map(len, signs)), 1)
        tokens = mixed.shape[-1]
        joined = tuple(group.reshape(self.heads * channels, -1, tokens) for group in groups)
        return self.out(type(x)(joined, invariant.reshape(-1, tokens)))
