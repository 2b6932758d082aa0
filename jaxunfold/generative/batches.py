"""From a stage's examples to batches of packed tokens, on the device or on the host."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxunfold.data.packing import Lengths, Shape, Shelf, Slots, pack
from jaxunfold.nn.attention import Segments


class Side(NamedTuple):
    """A sequence of tokens for each jet, end to end."""

    values: Float[np.ndarray, "tokens features"]
    starts: Int[np.ndarray, " jets"]
    counts: Int[np.ndarray, " jets"]

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> "Side":
        starts = np.cumsum(counts) - counts
        return cls(values.astype(np.float32), starts.astype(np.uint32), counts.astype(np.int32))


class Examples(NamedTuple):
    """What a stage sees of each jet. Its outputs belong to the tokens of the first side."""

    sides: tuple[Side, ...]
    per_jet: dict[str, Shaped[np.ndarray, "jets ..."]]

    @property
    def lengths(self) -> Lengths:
        return np.stack([side.counts for side in self.sides], 1)


class Tokens(NamedTuple):
    """One side of a batch. Padding repeats the first jet's values, so it is always finite."""

    values: Float[Array, "tokens features"]
    rank: Int[Array, " tokens"]
    per_jet: dict[str, Shaped[Array, "tokens ..."]]
    segments: Segments

    @property
    def real(self) -> Array:
        return jnp.concatenate([ids.ravel() for ids in self.segments]) >= 0

    @property
    def leader(self) -> Int[Array, " tokens"]:
        """Where each token's jet starts in the batch."""
        return jnp.arange(len(self.rank)) - self.rank


Batch = tuple[Tokens, ...]


def gather(examples: Examples, shelves: Sequence[Shelf]) -> Batch:
    """The tokens in these rows, from NumPy or JAX arrays alike."""
    xp = examples.sides[0].values.__array_namespace__()
    batch = []
    for side, slots in zip(examples.sides, zip(*shelves, strict=True), strict=True):
        jet = xp.maximum(xp.concat([block.jet.ravel() for block in slots]), 0)
        rank = xp.concat([block.rank.ravel() for block in slots]).astype(np.int32)
        values = side.values[side.starts[jet] + rank.astype(np.uint32)]
        per_jet = {name: column[jet] for name, column in examples.per_jet.items()}
        batch.append(Tokens(values, rank, per_jet, tuple(block.jet for block in slots)))
    return tuple(batch)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pool:
    """Packed examples to draw batches from. Every batch takes the same rows of each shape."""

    examples: Examples
    shelves: list[Shelf]
    rows: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, examples: Examples, shapes: Sequence[Shape], batch_size: float) -> "Pool":
        shelves = pack(examples.lengths, shapes)
        share = batch_size / len(examples.lengths)
        return cls(examples, shelves, tuple(max(round(share * len(s[0].jet)), 1) for s in shelves))

    def draw(self, key: PRNGKeyArray) -> tuple[Batch, Float[Array, " tokens"]]:
        """A random batch, and factors that make a sum over its tokens estimate the pool's."""
        drawn, factors = [], []
        uniform = jax.lax.split(jax.random.bits(key, (sum(self.rows),)), self.rows)
        for shelf, bits in zip(self.shelves, uniform, strict=True):
            available = len(shelf[0].jet)
            chosen = bits % available
            drawn.append(tuple(Slots(side.jet[chosen], side.rank[chosen]) for side in shelf))
            factors.append(np.full(drawn[-1][0].jet.size, available / len(bits), np.float32))
        batch = gather(self.examples, drawn)
        return batch, batch[0].real * np.concatenate(factors)


def sweep(examples: Examples, shapes: Sequence[Shape], tokens: int) -> Iterator[Batch]:
    """Every jet once, in batches of about `tokens` tokens with one shape for each row shape."""
    for shelf in pack(examples.lengths, shapes):
        available, length = shelf[0].jet.shape
        rows = max(tokens // length, 1)
        spare = ((0, -available % rows), (0, 0))
        padded = [(np.pad(s.jet, spare, constant_values=-1), np.pad(s.rank, spare)) for s in shelf]
        for start in range(0, available, rows):
            span = slice(start, start + rows)
            yield gather(examples, [tuple(Slots(jet[span], rank[span]) for jet, rank in padded)])
