"""The L-GATr encoder and its conditional decoder, on packed tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxunfold.nn.attention import Segments
from jaxunfold.nn.lgatr import layers, slim
from jaxunfold.nn.lgatr.attention import Attention, Memory
from jaxunfold.nn.lgatr.tensors import Tensors, grade_dropout


@dataclass(frozen=True)
class Sizes:
    blocks: int
    channels: int
    scalars: int
    heads: int = 8
    mlp_ratio: int = 2
    slim: bool = False  # Takes `Vectors` in place of `Multivectors`.
    reflections: bool = False  # Equivariance under the full Lorentz group.
    affine: bool = False  # Learned gains after each block's norms.
    dropout: float = 0.0  # Of each branch's output, while `apply` is given a "dropout" key.
    dtype: DTypeLike = jnp.float32  # Of the blocks' matrix products over invariants.

    @property
    def layers(self) -> Any:
        return slim if self.slim else layers


class Norm(nn.Module):
    affine: bool = False

    @nn.compact
    def __call__(self, x: Tensors) -> Tensors:
        if not self.affine:
            return x.normalised()
        grades = self.param("grades", nn.initializers.ones, (x.channels, x.grades))
        scalars = self.param("scalars", nn.initializers.ones, (len(x.scalars),))
        return x.normalised().scaled(grades[..., None], scalars[:, None])


class Block(nn.Module):
    sizes: Sizes

    def setup(self) -> None:
        sizes = self.sizes
        linear = partial(sizes.layers.Linear, reflections=sizes.reflections, dtype=sizes.dtype)
        self.attention, self.cross = (
            Attention(sizes.channels, sizes.scalars, sizes.heads, linear) for _ in range(2)
        )
        self.mlp = sizes.layers.FeedForward(sizes.mlp_ratio, sizes.reflections, sizes.dtype)
        self.attention_norm, self.cross_norm, self.condition_norm, self.mlp_norm = (
            Norm(sizes.affine) for _ in range(4)
        )

    def _dropped(self, x: Tensors) -> Tensors:
        if self.sizes.dropout and self.has_rng("dropout"):
            return grade_dropout(x, self.sizes.dropout, self.make_rng("dropout"))
        return x

    def remember(self, condition: Tensors, segments: Segments) -> Memory:
        normed = condition if self.sizes.slim else self.condition_norm(condition)
        return self.cross.remember(normed, segments)

    def __call__(
        self, x: Tensors, own: Segments, memory: Memory | None, other: Segments
    ) -> Tensors:
        normed = self.attention_norm(x)
        x += self._dropped(self.attention(normed, self.attention.remember(normed, own), own, own))
        if memory is not None:
            x += self._dropped(self.cross(self.cross_norm(x), memory, own, other))
        return x + self._dropped(self.mlp(self.mlp_norm(x)))


class _Stack(nn.Module):
    sizes: Sizes
    out_channels: int
    out_scalars: int
    out_gain: float = 1.0  # 0 starts the outputs at zero.

    def setup(self) -> None:
        sizes = self.sizes
        linear = partial(sizes.layers.Linear, reflections=sizes.reflections)
        self.embed = linear(sizes.channels, sizes.scalars)
        self.block = [Block(sizes) for _ in range(sizes.blocks)]
        self.head = linear(self.out_channels, self.out_scalars, gain=self.out_gain)

    def _run(
        self, inputs: Tensors, own: Segments, memory: Sequence[Memory | None], other: Segments
    ) -> Tensors:
        x = self.embed(inputs)
        for block, remembered in zip(self.block, memory, strict=True):
            x = block(x, own, remembered, other)
        return self.head(x)


class Encoder(_Stack):
    def __call__(self, inputs: Tensors, segments: Segments) -> Tensors:
        return self._run(inputs, segments, [None] * len(self.block), ())


class Decoder(_Stack):
    def remember(self, condition: Tensors, segments: Segments) -> list[Memory]:
        """All that `decode` needs of an encoded condition."""
        return [block.remember(condition, segments) for block in self.block]

    def decode(
        self, inputs: Tensors, own: Segments, memory: list[Memory], other: Segments
    ) -> Tensors:
        return self._run(inputs, own, memory, other)

    def __call__(
        self, inputs: Tensors, own: Segments, condition: Tensors, other: Segments
    ) -> Tensors:
        return self._run(inputs, own, self.remember(condition, other), other)
