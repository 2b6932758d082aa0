"""The L-GATr encoder and its conditional decoder, on packed tokens."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxunfold.nn.attention import Segments
from jaxunfold.nn.lgatr import layers, slim
from jaxunfold.nn.lgatr.attention import Attention, Memory
from jaxunfold.nn.lgatr.tensors import Tensors, grade_dropout

# Deeper stacks run as a loop over one compiled block, which keeps only its products for gradients.
_MOST_UNROLLED = 2
_KEPT = jax.checkpoint_policies.dots_saveable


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
        self, x: Tensors, own: Segments, memory: Memory | Tensors | None, other: Segments
    ) -> Tensors:
        """`memory` is a condition, or what `remember` made of it."""
        normed = self.attention_norm(x)
        x += self._dropped(self.attention(normed, self.attention.remember(normed, own), own, own))
        if isinstance(memory, Tensors):
            memory = self.remember(memory, other)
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

    def _run(self, inputs: Tensors, own: Segments, memory: Any, other: Segments) -> Tensors:
        """`memory` is a list with an entry for each block, or one entry for them all."""
        x, each = self.embed(inputs), isinstance(memory, list)
        if self.is_initializing() or len(self.block) <= _MOST_UNROLLED:
            for number, block in enumerate(self.block):
                x = block(x, own, memory[number] if each else memory, other)
            return self.head(x)

        def step(x: Tensors, layer: tuple) -> tuple[Tensors, None]:
            params, rngs, remembered = layer
            given = remembered if each else memory
            pure = Block(self.sizes, parent=None)
            return pure.apply({"params": params}, x, own, given, other, rngs=rngs), None

        stack = [
            (
                block.variables["params"],
                {"dropout": self.make_rng("dropout")} if self.has_rng("dropout") else {},
                memory[number] if each else None,
            )
            for number, block in enumerate(self.block)
        ]
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *stack)
        lean = jax.checkpoint(step, prevent_cse=False, policy=_KEPT)
        return self.head(jax.lax.scan(lean, x, stacked)[0])


class Encoder(_Stack):
    def __call__(self, inputs: Tensors, segments: Segments) -> Tensors:
        return self._run(inputs, segments, None, ())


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
        return self._run(inputs, own, condition, other)
