"""The L-GATr encoder and its conditional decoder, on packed tokens."""

from dataclasses import dataclass

import flax.linen as nn

from jaxunfold.nn.attention import Blocks, Segments
from jaxunfold.nn.lgatr.layers import Attention, FeedForward, Linear, Norm
from jaxunfold.nn.lgatr.multivectors import Multivectors, grade_dropout

Memory = tuple[Blocks, Blocks]


@dataclass(frozen=True)
class Sizes:
    blocks: int
    channels: int
    scalars: int
    heads: int = 8
    mlp_ratio: int = 2
    reflections: bool = False  # Equivariance under the full Lorentz group.
    affine: bool = False  # Learned gains after each block's norms.
    dropout: float = 0.0  # Of each branch's output, while `apply` is given a "dropout" key.


class Block(nn.Module):
    sizes: Sizes

    def setup(self) -> None:
        sizes = self.sizes
        self.attention, self.cross = (
            Attention(sizes.channels, sizes.scalars, sizes.heads, sizes.reflections)
            for _ in range(2)
        )
        self.mlp = FeedForward(sizes.mlp_ratio, sizes.reflections)
        self.attention_norm, self.cross_norm, self.condition_norm, self.mlp_norm = (
            Norm(sizes.affine) for _ in range(4)
        )

    def _dropped(self, x: Multivectors) -> Multivectors:
        if self.sizes.dropout and self.has_rng("dropout"):
            return grade_dropout(x, self.sizes.dropout, self.make_rng("dropout"))
        return x

    def remember(self, condition: Multivectors, segments: Segments) -> Memory:
        return self.cross.remember(self.condition_norm(condition), segments)

    def __call__(
        self, x: Multivectors, own: Segments, memory: Memory | None = None, other: Segments = ()
    ) -> Multivectors:
        normed = self.attention_norm(x)
        x += self._dropped(self.attention(normed, self.attention.remember(normed, own), own, own))
        if memory is not None:
            x += self._dropped(self.cross(self.cross_norm(x), memory, own, other))
        return x + self._dropped(self.mlp(self.mlp_norm(x)))


class _Stack(nn.Module):
    sizes: Sizes
    out_channels: int
    out_scalars: int

    def setup(self) -> None:
        sizes = self.sizes
        self.embed = Linear(sizes.channels, sizes.scalars, sizes.reflections)
        self.block = [Block(sizes) for _ in range(sizes.blocks)]
        self.head = Linear(self.out_channels, self.out_scalars, sizes.reflections)


class Encoder(_Stack):
    def __call__(self, inputs: Multivectors, segments: Segments) -> Multivectors:
        x = self.embed(inputs)
        for block in self.block:
            x = block(x, segments)
        return self.head(x)


class Decoder(_Stack):
    def remember(self, condition: Multivectors, segments: Segments) -> list[Memory]:
        """All that `decode` needs of an encoded condition."""
        return [block.remember(condition, segments) for block in self.block]

    def decode(
        self, inputs: Multivectors, own: Segments, memory: list[Memory], other: Segments
    ) -> Multivectors:
        x = self.embed(inputs)
        for block, remembered in zip(self.block, memory, strict=True):
            x = block(x, own, remembered, other)
        return self.head(x)

    def __call__(
        self, inputs: Multivectors, own: Segments, condition: Multivectors, other: Segments
    ) -> Multivectors:
        return self.decode(inputs, own, self.remember(condition, other), other)
