"""Tokens of multivector and scalar channels, and the operations on them that have no weights."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxunfold.nn.lgatr import algebra
from jaxunfold.nn.transformer import normalise as normalise_scalars

_SMALLEST_NORM = 0.01  # Light-like channels have none at all.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Multivectors:
    """Components first, channels last, so that a linear map is a plain matrix product.

    `groups` holds three arrays [1, 4 or 3 pairs, ..., 2 · channels], in the paired basis of
    `algebra`: the blades' channels, then their duals'.
    """

    groups: tuple[Float[Array, "pairs ... doubled"], ...]
    scalars: Float[Array, "... scalars"]

    @classmethod
    def from_elements(cls, elements: list[Array], scalars: Array) -> "Multivectors":
        pairs = iter(jnp.concatenate(elements[i : i + 2], -1) for i in range(0, 16, 2))
        groups = tuple(jnp.stack([next(pairs) for _ in range(size)]) for size in algebra.GROUPS)
        return cls(groups, scalars)

    @classmethod
    def from_blades(
        cls, blades: Float[Array, "... channels 16"], scalars: Float[Array, "... scalars"]
    ) -> "Multivectors":
        places = zip(algebra.STANDARD_SIGN, algebra.STANDARD_INDEX, strict=True)
        return cls.from_elements([sign * blades[..., index] for sign, index in places], scalars)

    @classmethod
    def from_vectors(
        cls, vectors: Float[Array, "... channels 4"], scalars: Float[Array, "... scalars"]
    ) -> "Multivectors":
        """From four-vectors (E, p_x, p_y, p_z)."""
        return cls.from_blades(jnp.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(1, 11)]), scalars)

    @property
    def channels(self) -> int:
        return self.groups[0].shape[-1] // 2

    def elements(self) -> list[Float[Array, "... channels"]]:
        """The 16 components in the paired basis."""
        pairs = [pair for group in self.groups for pair in jnp.unstack(group)]
        return [half for pair in pairs for half in jnp.split(pair, 2, -1)]

    def blades(self) -> Float[Array, "... channels 16"]:
        signed = jnp.stack(self.elements(), -1) * algebra.STANDARD_SIGN
        return signed[..., np.argsort(algebra.STANDARD_INDEX)]

    def vectors(self) -> Float[Array, "... channels 4"]:
        return jnp.moveaxis(self.groups[1][..., : self.channels], 0, -1)

    def __add__(self, other: "Multivectors") -> "Multivectors":
        return jax.tree.map(jnp.add, self, other)


def beam_and_time(scalars: int) -> Multivectors:
    """Two tokens, the xy plane and the time axis, that leave only rotations about the beam."""
    blades = jax.nn.one_hot(jnp.array([[algebra.BLADES.index(b)] for b in ((1, 2), (0,))]), 16)
    return Multivectors.from_blades(blades, jnp.zeros((2, scalars)))


def geometric_product(left: Multivectors, right: Multivectors, scalars: Array) -> Multivectors:
    """Channel by channel, as its 256 signed terms. The result carries `scalars`."""
    x, y = left.elements(), right.elements()
    elements = []
    for terms in algebra.PRODUCT_TERMS:
        (_, i, j), *others = terms  # The first has the unit on its left, and is positive.
        total = x[i] * y[j]
        for sign, i, j in others:
            total = total + x[i] * y[j] if sign > 0 else total - x[i] * y[j]
        elements.append(total)
    return Multivectors.from_elements(elements, scalars)


def normalise(x: Multivectors) -> Multivectors:
    """Divide by the channels' mean squared norm, in which each grade counts by its size."""
    signs = np.split(algebra.INNER_SIGN.reshape(8, 2), np.cumsum(algebra.GROUPS)[:-1])
    invariant, vector, bivector = (
        sum(np.repeat(sign, x.channels) * pair**2 for sign, pair in zip(rows, group, strict=True))
        for rows, group in zip(signs, x.groups, strict=True)
    )
    squared = (jnp.abs(invariant) + jnp.abs(vector)).sum(-1, keepdims=True)
    # The bivectors' two halves are one grade.
    squared += jnp.abs(jnp.add(*jnp.split(bivector, 2, -1))).sum(-1, keepdims=True)
    factor = jax.lax.rsqrt(jnp.maximum(squared / x.channels, _SMALLEST_NORM))
    return Multivectors(tuple(factor * group for group in x.groups), normalise_scalars(x.scalars))


def gate(x: Multivectors, activation: Callable[[Array], Array] = jax.nn.gelu) -> Multivectors:
    """Scale each channel by the activation of its own scalar part."""
    factor = jnp.tile(activation(x.groups[0][0, ..., : x.channels]), 2)
    return Multivectors(tuple(factor * group for group in x.groups), activation(x.scalars))


def scale_grades(
    x: Multivectors, grades: Float[Array, "5 ... channels"], scalars: Array
) -> Multivectors:
    """Multiply each grade of each channel, and each scalar, by its own factor."""
    pairs = ((0, 4), (1, 3), (2, 2))
    factors = (jnp.concatenate([grades[blade], grades[dual]], -1) for blade, dual in pairs)
    return Multivectors(tuple(map(jnp.multiply, x.groups, factors)), x.scalars * scalars)


def grade_dropout(x: Multivectors, rate: float, key: PRNGKeyArray) -> Multivectors:
    """Drop whole grades, since dropping single components would single out a frame."""
    shapes = (5, *x.scalars.shape[:-1], x.channels), x.scalars.shape
    grades, scalars = (
        jax.random.bernoulli(each, 1 - rate, shape) / (1 - rate)
        for each, shape in zip(jax.random.split(key), shapes, strict=True)
    )
    return scale_grades(x, grades, scalars)
