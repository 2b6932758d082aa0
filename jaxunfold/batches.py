"""From jets' tokens to packed batches, on the device or on the host."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxunfold.data.packing import Lengths, Shape, Shelf, Slots, one_each, pack, shape_of
from jaxunfold.nn.attention import Segments
from jaxunfold.training import mesh

# Room in a pool for the next shard. Shards are fair samples of one size, whose tokens differ by
# 1.4% even if all jets hold 1,000 or 1; the packing's choices among shelves vary more.
_TOKEN_MARGIN = 0.1
_ROW_MARGIN = 0.25
_SPARE = 64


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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Part:
    """Where one device's tokens lie in the batch that all devices share."""

    places: Int[Array, " tokens"]
    of: int = field(metadata={"static": True})


class Tokens(NamedTuple):
    """One side of a batch. Padding repeats the first jet's values, so it is always finite."""

    values: Float[Array, "tokens features"]
    rank: Int[Array, " tokens"]
    per_jet: dict[str, Shaped[Array, "tokens ..."]]
    segments: Segments
    part: Part | None = None

    def random(self, draw: Callable[..., Array], key: PRNGKeyArray, *shape: int) -> Array:
        """`draw`, like `jax.random.normal`, for each token; alike on any number of devices."""
        if self.part is None:
            return draw(key, (len(self.rank), *shape))
        return draw(key, (self.part.of, *shape))[self.part.places]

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
    packed: Int[np.ndarray, " shelves"]  # The rows of each shelf that are no padding.
    rows: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, examples: Examples, shapes: Sequence[Shape], batch_size: float) -> "Pool":
        shelves = pack(examples.lengths, shapes)
        packed = np.array([len(shelf[0].jet) for shelf in shelves], np.uint32)
        share = batch_size / len(examples.lengths)
        return cls(examples, shelves, packed, tuple(max(round(share * int(n)), 1) for n in packed))

    def with_room(self, shapes: Sequence[Shape]) -> "Pool":
        """The shapes of a pool that can be `refilled` with any sample like this one's."""

        def roomy(array: np.ndarray, margin: float = _TOKEN_MARGIN) -> jax.ShapeDtypeStruct:
            length = math.ceil((len(array) + _SPARE) * (1 + margin))
            return jax.ShapeDtypeStruct((length, *array.shape[1:]), array.dtype)

        rows = dict(zip(map(shape_of, self.shelves), self.rows, strict=True))
        shelves = jax.tree.map(partial(roomy, margin=_ROW_MARGIN), one_each(self.shelves, shapes))
        packed: Any = jax.ShapeDtypeStruct((len(shapes),), np.uint32)
        examples = jax.tree.map(roomy, self.examples)
        return Pool(examples, shelves, packed, tuple(rows.get(shape, 1) for shape in shapes))

    def refilled(self, examples: Examples) -> "Pool":
        """Other examples in arrays of this pool's shapes, so that no step compiles again.

        A shelf with too many rows keeps a random choice of them, which `draw` scales up.
        """
        fits = np.arange(len(examples.lengths)) < len(self.examples.sides[0].counts)
        for side, room in zip(examples.sides, self.examples.sides, strict=True):
            fits &= side.starts + side.counts <= len(room.values)
        shapes = [shape_of(shelf) for shelf in self.shelves]
        shelves = one_each(pack(examples.lengths[fits], shapes), shapes)
        packed = np.array([len(shelf[0].jet) for shelf in shelves], np.uint32)
        rng, padded = np.random.default_rng(0), []
        for shelf, rooms in zip(shelves, self.shelves, strict=True):
            order, length = rng.permutation(len(shelf[0].jet)), len(rooms[0].jet)
            padded.append(
                tuple(
                    Slots(_resized(jet[order], length, -1), _resized(rank[order], length))
                    for jet, rank in shelf
                )
            )
        examples = jax.tree.map(lambda a, room: _resized(a, len(room)), examples, self.examples)
        return Pool(examples, padded, packed, self.rows)

    def draw(self, key: PRNGKeyArray) -> tuple[Batch, Float[Array, " tokens"]]:
        """A random batch, and factors that make a sum over its tokens estimate the pool's.

        Within `mesh.shared`, each device gets its part of the rows of that same batch.
        """
        device, devices = mesh.position()
        drawn, factors, places, start = [], [], [], 0
        uniform = jax.lax.split(jax.random.bits(key, (sum(self.rows),)), self.rows)
        for shelf, packed, bits in zip(self.shelves, self.packed, uniform, strict=True):
            rows, (room, length) = len(bits), shelf[0].jet.shape
            chosen, factor = bits % jnp.clip(packed, 1, room), packed / rows
            if devices > 1:
                # Where the rows do not go round, a device repeats one, which counts for nothing.
                own = device + np.arange(0, rows, devices)
                chosen, factor = chosen[own % rows], factor * devices * (own < rows)[:, None]
                places.append(start + (own[:, None] % rows * length + np.arange(length)).ravel())
                start += rows * length
            drawn.append(tuple(Slots(side.jet[chosen], side.rank[chosen]) for side in shelf))
            factors.append(jnp.full((len(chosen), length), factor, np.float32).ravel())
        first, *others = gather(self.examples, drawn)
        if devices > 1:
            first = first._replace(part=Part(jnp.concatenate(places), start))
        return (first, *others), first.real * jnp.concatenate(factors)


def _resized(array: np.ndarray, length: int, fill: int = 0) -> np.ndarray:
    spare = [(0, max(length - len(array), 0))] + [(0, 0)] * (array.ndim - 1)
    return np.pad(array[:length], spare, constant_values=fill)


def sweep(
    examples: Examples, shapes: Sequence[Shape], tokens: int, parts: int = 1
) -> Iterator[Batch]:
    """Every jet once, in batches of `parts` times about `tokens`: one shape for each row shape."""
    for shelf in pack(examples.lengths, shapes):
        available, length = shelf[0].jet.shape
        rows = parts * max(tokens // length, 1)
        spare = ((0, -available % rows), (0, 0))
        padded = [(np.pad(s.jet, spare, constant_values=-1), np.pad(s.rank, spare)) for s in shelf]
        for start in range(0, available, rows):
            span = slice(start, start + rows)
            yield gather(examples, [tuple(Slots(jet[span], rank[span]) for jet, rank in padded)])
