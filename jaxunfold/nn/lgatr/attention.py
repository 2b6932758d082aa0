"""Attention by the invariant inner product: plain attention, once the keys take its signs."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxunfold.nn.attention import Columns, Segments, attend_exactly, exact_memory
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

    def _signs(self, x: Tensors) -> list[np.ndarray]:
        """Those of the inner product, for each group of a head and for its scalars."""
        channels, scalars = self.head_sizes
        return [*(np.tile(metric.ravel(), channels) for metric in x.METRIC), np.ones(scalars)]

    def remember(self, x: Tensors, segments: Segments) -> Memory:
        keys, values = (self._by_head(layer(x)) for layer in (self.key, self.value))
        metric = np.concatenate(self._signs(x))
        return exact_memory(keys, values, metric * len(metric) ** -0.5, segments)

    def __call__(self, x: Tensors, memory: Memory, own: Segments, other: Segments) -> Tensors:
        mixed = attend_exactly(self._by_head(self.query(x)), *memory, own, other)
        *groups, invariant = jax.lax.split(mixed, list(map(len, self._signs(x))), 1)
        channels = self.head_sizes[0]
        tokens = mixed.shape[-1]
        joined = tuple(group.reshape(self.heads * channels, -1, tokens) for group in groups)
        return self.out(type(x)(joined, invariant.reshape(-1, tokens)))
