"""Pack jets of any length into rows of a few fixed shapes.

A jet has a length on each of its sides (say particle and detector level) and a row has a capacity
on each. Short rows keep attention cheap; long ones take the tail, and are topped up with short
jets. The rows of one shape make a shelf.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxunfold.physics.jets import ranks_within

Shape = tuple[int, ...]
Lengths = Int[np.ndarray, "jets sides"]

# The row length at which attention costs about as much as the dense layers.
_ATTENTION_BREAK_EVEN = 100
# The shares of a sample that a row shape may be made to hold.
_SHARES = np.array([*np.linspace(0.1, 0.9, 9), 0.94, 0.97, 0.985, 0.995, 1])


class Slots(NamedTuple):
    """One side of a shelf: the jet in each slot (-1 for padding) and the token's rank in it."""

    jet: Int[np.ndarray, "rows slots"]
    rank: Int[np.ndarray, "rows slots"]


Shelf = tuple[Slots, ...]


def plan_shapes(lengths: Lengths, count: int) -> tuple[Shape, ...]:
    """At most `count` growing row shapes, of which the last holds any of these jets."""
    mean = lengths.mean(0)
    sizes = np.quantile((lengths / mean).max(1), _SHARES)
    candidates = 4 * np.ceil(np.minimum(sizes[:, None] * mean, lengths.max(0)) / 4).astype(int)
    costs = np.array([_cost(shape, 1 / mean) for shape in candidates])
    # The choice that is cheapest with one jet to a row; sharing rows can only improve on it.
    last = len(candidates) - 1
    choices = np.array([(*shorter, last) for shorter in combinations(range(last), count - 1)])
    best = choices[(np.diff(_SHARES[choices], prepend=0) * costs[choices]).sum(1).argmin()]
    return tuple(sorted({tuple(shape) for shape in candidates[best].tolist()}))


def covering(shapes: Sequence[Shape], lengths: Lengths) -> tuple[Shape, ...]:
    """`shapes`, and one more (from a short ladder, to be compiled rarely) if a jet needs it."""
    longest = lengths.max(0, initial=0)
    if (longest <= shapes[-1]).all():
        return tuple(shapes)
    return (*shapes, (1 << int(max(*longest, *shapes[-1]) - 1).bit_length(),) * len(longest))


def pack(lengths: Lengths, shapes: Sequence[Shape], seed: int = 0) -> list[Shelf]:
    """Place every jet once. There is a shelf for each shape that is used.

    Jets of equal lengths are placed together, so the search does not grow with their number.
    """
    codes = np.ravel_multi_index(tuple(lengths.T), tuple(lengths.max(0) + 1))
    shuffled = np.random.default_rng(seed).permutation(len(lengths))
    queue = shuffled[np.argsort(codes[shuffled], kind="stable")]
    _, heads, left = np.unique(codes[queue], return_index=True, return_counts=True)
    weight = 1 / lengths.mean(0)
    by_size = np.argsort(-(lengths[queue[heads]] @ weight), kind="stable")
    heads, left = heads[by_size], left[by_size]
    kinds = np.ascontiguousarray(lengths[queue[heads]].T)
    size = weight @ kinds

    rows: dict[Shape, list[np.ndarray]] = {shape: [] for shape in shapes}
    for largest in range(len(left)):
        while left[largest]:
            options = [
                (shape, _fill(np.array(shape), largest, kinds, left))
                for shape in shapes
                if (kinds[:, largest] <= shape).all()
            ]
            shape, members = max(options, key=lambda o: size[o[1]].sum() / _cost(o[0], weight))
            repeats = min(left[kind] // members.count(kind) for kind in members)
            columns = []
            for kind in members:
                left[kind] -= repeats
                columns.append(queue[heads[kind] + left[kind] :][:repeats])
            rows[shape].append(np.stack(columns, 1))
    return [_shelf(shape, blocks, lengths) for shape, blocks in rows.items() if blocks]


def shape_of(shelf: Shelf) -> Shape:
    return tuple(side.jet.shape[1] for side in shelf)


def one_each(shelves: Sequence[Shelf], shapes: Sequence[Shape]) -> list[Shelf]:
    """A shelf for each of `shapes`, without rows where `shelves` has none."""
    used = {shape_of(shelf): shelf for shelf in shelves}
    return [
        used.get(shape)
        or tuple(Slots(np.empty((0, n), np.int32), np.empty((0, n), np.int16)) for n in shape)
        for shape in shapes
    ]


def _fill(room: np.ndarray, first: int, kinds: np.ndarray, left: np.ndarray) -> list[int]:
    """The kinds of jet in a row that starts with `first`: always the largest that still fits."""
    members: list[int] = []
    kind = first
    while True:
        members.append(kind)
        room = room - kinds[:, kind]
        fits = (kinds[:, kind:] <= room[:, None]).all(0) & (left[kind:] > 0)
        fits[0] &= left[kind] > members.count(kind)
        if not fits.any():
            return members
        kind += int(fits.argmax())


def _cost(shape: Shape, weight: np.ndarray) -> float:
    return float((weight @ shape) * (1 + sum(shape) / len(shape) / _ATTENTION_BREAK_EVEN))


def _shelf(shape: Shape, blocks: Sequence[np.ndarray], lengths: Lengths) -> Shelf:
    """From blocks of [rows, members] jet numbers to slots."""
    jets = np.concatenate([block.ravel() for block in blocks])
    members = np.concatenate([np.full(len(block), block.shape[1]) for block in blocks])
    sides = []
    for capacity, counts in zip(shape, lengths[jets].T, strict=True):
        used = np.arange(capacity) < np.add.reduceat(counts, np.cumsum(members) - members)[:, None]
        slots = Slots(np.full(used.shape, -1, np.int32), np.zeros(used.shape, np.int16))
        slots.jet[used] = np.repeat(jets, counts)
        slots.rank[used] = ranks_within(counts)
        sides.append(slots)
    return tuple(sides)
