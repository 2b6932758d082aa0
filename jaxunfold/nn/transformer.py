"""Pre-norm Transformers on packed tokens.

Only the matrix products inside blocks run in `dtype`. Embeddings, the residual stream, norms,
softmax and outputs stay in float32, which the small angles of a jet's core need.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxunfold.nn.attention import Blocks, Segments, attend, blocks

Stream = Float[Array, "tokens width"]
KeysValues = tuple[Blocks, Blocks]

_MLP_RATIO = 2
_ExactDense = partial(nn.Dense, precision=jax.lax.Precision.HIGHEST)


def normalise(x: Stream) -> Stream:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)


class SelfAttention(nn.Module):
    heads: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Stream, segments: Segments) -> Stream:
        tokens, width = x.shape
        query, key, value = (
            nn.Dense(width, use_bias=False, dtype=self.dtype, name=name)(x).reshape(
                tokens, self.heads, -1
            )
            for name in ("query", "key", "value")
        )
        memory = blocks(key, segments), blocks(value, segments)
        mixed = attend(query * query.shape[-1] ** -0.5, *memory, segments, segments)
        return nn.Dense(width, dtype=self.dtype, name="out")(mixed.reshape(tokens, width))


class CrossAttention(nn.Module):
    """Attention to a condition, whose keys and values `remember` computes once.

    Heads as wide as the model, as in the paper, are evaluated folded:
    (x W_q)(c W_k)ᵀ = x (c W_k W_qᵀ)ᵀ and (p c W_v) W_o = p c (W_v W_o). The function and its
    gradients are the same, but the tokens x need no projection at all.
    """

    width: int
    heads: int
    head_width: int
    dtype: DTypeLike

    def setup(self) -> None:
        shape, init = (self.width, self.heads * self.head_width), nn.initializers.lecun_normal()
        self.query, self.key, self.value = (
            self.param(name, init, shape) for name in ("query", "key", "value")
        )
        self.out = self.param("out", init, shape[::-1])
        self.bias = self.param("bias", nn.initializers.zeros, (self.width,))

    @property
    def folded(self) -> bool:
        return self.head_width >= self.width

    def _project(self, x: Array, weights: Array) -> Array:
        return x.astype(self.dtype) @ weights.astype(self.dtype)

    def remember(self, condition: Blocks) -> KeysValues:
        key, value = self.key * self.head_width**-0.5, self.value
        if self.folded:
            key, query, value, out = (
                weights.reshape(self.width, self.heads, -1)
                for weights in (key, self.query, value, self.out.T)
            )
            key, value = (
                jnp.einsum("chd,xhd->chx", *pair).reshape(self.width, -1)
                for pair in ((key, query), (value, out))
            )
        keys, values = (
            [
                self._project(rows.reshape(-1, self.width), weights).reshape(
                    *rows.shape[:2], self.heads, -1
                )
                for rows in condition
            ]
            for weights in (key, value)
        )
        return keys, values

    def __call__(self, x: Stream, memory: KeysValues, own: Segments, other: Segments) -> Stream:
        if self.folded:
            return attend(x.astype(self.dtype), *memory, own, other) + self.bias
        query = self._project(x, self.query).reshape(len(x), self.heads, -1)
        mixed = attend(query, *memory, own, other)
        return self._project(mixed.reshape(len(x), -1), self.out) + self.bias


class FeedForward(nn.Module):
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Stream) -> Stream:
        hidden = nn.Dense(_MLP_RATIO * x.shape[-1], dtype=self.dtype, name="up")(x)
        return nn.Dense(x.shape[-1], dtype=self.dtype, name="down")(nn.gelu(hidden, False))


class Encoder(nn.Module):
    """With `outputs`, a linear head that starts at zero follows the last block."""

    width: int
    heads: int
    blocks: int
    outputs: int | None = None
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, inputs: Float[Array, "tokens inputs"], segments: Segments) -> Stream:
        x = _ExactDense(self.width, name="embed")(inputs)
        for block in range(self.blocks):
            x += SelfAttention(self.heads, self.dtype, name=f"attention_{block}")(
                normalise(x), segments
            )
            x += FeedForward(self.dtype, name=f"mlp_{block}")(normalise(x))
        if self.outputs is None:
            return normalise(x)
        return _ExactDense(self.outputs, kernel_init=nn.initializers.zeros, name="head")(x)


class EncoderDecoder(nn.Module):
    width: int
    heads: int
    cross_head_width: int
    encoder_blocks: int
    decoder_blocks: int
    outputs: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        layers = range(self.decoder_blocks)
        self.encoder = Encoder(self.width, self.heads, self.encoder_blocks, dtype=self.dtype)
        self.embed = _ExactDense(self.width)
        self.attention = [SelfAttention(self.heads, self.dtype) for _ in layers]
        self.cross = [
            CrossAttention(self.width, self.heads, self.cross_head_width, self.dtype)
            for _ in layers
        ]
        self.mlp = [FeedForward(self.dtype) for _ in layers]
        self.head = _ExactDense(self.outputs, kernel_init=nn.initializers.zeros)

    def remember(
        self, condition: Float[Array, "keys inputs"], segments: Segments
    ) -> list[KeysValues]:
        """All that the decoder needs of the condition."""
        encoded = blocks(self.encoder(condition, segments), segments)
        return [cross.remember(encoded) for cross in self.cross]

    def decode(
        self,
        inputs: Float[Array, "tokens inputs"],
        segments: Segments,
        memory: list[KeysValues],
        condition_segments: Segments,
    ) -> Float[Array, "tokens outputs"]:
        x = self.embed(inputs)
        for own, cross, mlp, keys_values in zip(
            self.attention, self.cross, self.mlp, memory, strict=True
        ):
            x += own(normalise(x), segments)
            x += cross(normalise(x), keys_values, segments, condition_segments)
            x += mlp(normalise(x))
        return self.head(x)

    def __call__(
        self, inputs: Array, segments: Segments, condition: Array, condition_segments: Segments
    ) -> Array:
        memory = self.remember(condition, condition_segments)
        return self.decode(inputs, segments, memory, condition_segments)
