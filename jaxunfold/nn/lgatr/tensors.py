"""What multivectors and plain vectors share: their layout, and operations grade by grade.

Tokens are the last axis. Every operation that is no matrix product then runs along contiguous
memory however few channels there are, and a linear map is one product for each group of grades.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

Group = Float[Array, "*heads channels components tokens"]
Scalars = Float[Array, "*heads scalars tokens"]

_MOST_UNROLLED = 8


def slices(x: Array, axis: int) -> Sequence[Array]:
    return jax.lax.split(x, [1] * x.shape[axis], axis % x.ndim)


def total(x: Array, axis: int) -> Array:
    """The sum over an axis, which is kept. XLA fuses a short sum only if it is written out."""
    if 0 < x.shape[axis] <= _MOST_UNROLLED:
        return reduce(jax.lax.add, slices(x, axis))
    rows = x.reshape(*x.shape[:axis], x.shape[axis], -1)
    ones = jnp.ones((*rows.shape[:-2], 1, x.shape[axis]), x.dtype)
    summed = jnp.matmul(ones, rows, precision=jax.lax.Precision.HIGHEST)
    return summed.reshape(*x.shape[:axis], 1, *x.shape[axis:][1:])


@dataclass(frozen=True)
class Tensors:
    """Tokens whose channels transform under the Lorentz group, and whose scalars do not."""

    groups: tuple[Group, ...]
    scalars: Scalars

    # For each group, the sign of each component in the inner product: [grades, components, 1].
    METRIC: ClassVar[tuple[np.ndarray, ...]]

    @classmethod
    def from_vectors(
        cls,
        vectors: Float[Array, "tokens channels 4"],
        scalars: Float[Array, "tokens scalars"],
        beam: Float[Array, "tokens channels"] | float = 0.0,
    ) -> Self:
        """From four-vectors (E, p_x, p_y, p_z), plus `beam` times a marker of the beam axis."""
        raise NotImplementedError

    def vectors(self) -> Float[Array, "tokens channels 4"]:
        raise NotImplementedError

    def normalised(self) -> Self:
        raise NotImplementedError

    def invariants(self) -> Float[Array, "tokens scalars"]:
        return self.scalars.T

    @property
    def channels(self) -> int:
        return self.groups[0].shape[-3]

    @property
    def grades(self) -> int:
        return sum(len(metric) for metric in self.METRIC)

    def __add__(self, other: Self) -> Self:
        return jax.tree.map(jnp.add, self, other)

    def scaled(self, grades: Float[Array, "channels grades #tokens"], scalars: Array) -> Self:
        """Multiply each grade of each channel, and each scalar, by its own factor."""
        factors = jax.lax.split(grades, [len(metric) for metric in self.METRIC], 1)
        groups = (
            group * jnp.repeat(factor, metric.shape[1], 1)
            for group, factor, metric in zip(self.groups, factors, self.METRIC, strict=True)
        )
        return type(self)(tuple(groups), self.scalars * scalars)


def by_grade(group: Group, metric: np.ndarray) -> Array:
    """[..., channels, grades, components of a grade, tokens]."""
    return group.reshape(*group.shape[:-2], *metric.shape[:2], -1)


def inner(left: Group, right: Group, metric: np.ndarray) -> Array:
    """The invariant product of each grade of each channel: [..., channels, grades, tokens]."""
    x, y = (slices(by_grade(side, metric), -2) for side in (left, right))
    terms = (x[i] * y[i] * metric[:, i, None] for i in range(metric.shape[1]))
    return reduce(jax.lax.add, terms)[..., 0, :]


def grade_dropout(x: Tensors, rate: float, key: PRNGKeyArray) -> Tensors:
    """Drop whole grades, since dropping single components would single out a frame."""
    shapes = (x.channels, x.grades, x.scalars.shape[-1]), x.scalars.shape
    grades, scalars = (
        jax.random.bernoulli(each, 1 - rate, shape) / (1 - rate)
        for each, shape in zip(jax.random.split(key), shapes, strict=True)
    )
    return x.scaled(grades, scalars)
