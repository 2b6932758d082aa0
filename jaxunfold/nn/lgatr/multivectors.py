"""Tokens of multivector and scalar channels, and the operations on them that have no weights."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxunfold.nn.lgatr import algebra
from jaxunfold.nn.lgatr.tensors import Group, Tensors, by_grade, inner, slices, total

Groups = tuple[Group, ...]

_SMALLEST_NORM = 0.01  # Light-like channels have none at all.
_STARTS = np.cumsum(algebra.GROUPS)[:-1]
_METRIC = tuple(
    signs.reshape(grades, -1, 1)
    for signs, grades in zip(np.split(algebra.INNER_SIGN, _STARTS), (2, 2, 1), strict=True)
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Multivectors(Tensors):
    """Three groups of 2, 8 and 6 components, in the paired basis of `algebra`."""

    METRIC: ClassVar = _METRIC

    @classmethod
    def from_blades(
        cls, blades: Float[Array, "tokens channels 16"], scalars: Float[Array, "tokens scalars"]
    ) -> Self:
        signed = jnp.asarray(blades)[..., algebra.STANDARD_INDEX] * algebra.STANDARD_SIGN
        return cls(tuple(jnp.split(signed.transpose(1, 2, 0), _STARTS, 1)), jnp.asarray(scalars).T)

    @classmethod
    def from_vectors(cls, vectors: Array, scalars: Array, beam: Array | float = 0.0) -> Self:
        """The beam is marked by the plane across it, e12."""
        plane = np.array([blade == (1, 2) for blade in algebra.BLADES], np.int8)
        blades = jnp.pad(vectors, ((0, 0), (0, 0), (1, 11))) + jnp.asarray(beam)[..., None] * plane
        return cls.from_blades(blades, scalars)

    def blades(self) -> Float[Array, "tokens channels 16"]:
        signed = jnp.concatenate(self.groups, 1).transpose(2, 0, 1) * algebra.STANDARD_SIGN
        return signed[..., np.argsort(algebra.STANDARD_INDEX)]

    def vectors(self) -> Float[Array, "tokens channels 4"]:
        return self.groups[1][:, :4].transpose(2, 0, 1)

    def normalised(self) -> Self:
        """Divided by the channels' mean squared norm, in which each grade counts by its size."""
        centred = self.scalars - total(self.scalars, -2) / self.scalars.shape[-2]
        variance = total(centred * centred, -2) / self.scalars.shape[-2]
        return type(self)(_normalise(self.groups), centred * jax.lax.rsqrt(variance + 1e-5))

    def gated(self) -> Self:
        """Each channel times the GELU of its own scalar part."""
        factor = jax.nn.gelu(self.groups[0][:, :1])
        return type(self)(_gate(self.groups, factor), jax.nn.gelu(self.scalars))


def _elements(groups: Groups) -> list[Float[Array, "*heads channels 1 tokens"]]:
    return [part for group in groups for part in slices(group, -2)]


def _overlap(left: Groups, right: Groups) -> Float[Array, "*heads channels 1 tokens"]:
    return reduce(jax.lax.add, map(jax.lax.mul, _elements(left), _elements(right), strict=True))


# The gradients below are written out: XLA runs the automatic ones in several times as many passes.
@jax.custom_vjp
def _gate(groups: Groups, factor: Array) -> Groups:
    return tuple(factor * group for group in groups)


_gate.defvjp(
    lambda *inputs: (_gate(*inputs), inputs),
    lambda inputs, change: (_gate(change, inputs[1]), _overlap(change, inputs[0])),
)


@jax.custom_vjp
def _normalise(groups: Groups) -> Groups:
    return _normalise_forward(groups)[0]


def _normalise_forward(groups: Groups) -> tuple[Groups, tuple]:
    squares = map(inner, groups, groups, _METRIC, strict=True)
    by_channel = reduce(jnp.add, (total(abs(square), -2) for square in squares))
    mean = total(by_channel, -3) / by_channel.shape[-3]
    factor = jax.lax.rsqrt(jnp.maximum(mean, _SMALLEST_NORM))
    return tuple(factor * group for group in groups), (groups, factor)


def _normalise_backward(saved: tuple, change: Groups) -> tuple[Groups]:
    groups, factor = saved
    floored = factor > (1 - 1e-6) * _SMALLEST_NORM**-0.5
    # XLA stores a quotient, where it would compute a product again for every component.
    pull = total(_overlap(change, groups), -3) / jnp.where(
        floored, jnp.inf, groups[0].shape[-3] / factor**3
    )
    gradients = []
    for own, group, metric in zip(change, groups, _METRIC, strict=True):
        square = inner(group, group, metric)
        sign = (square / jnp.maximum(abs(square), 1e-30))[..., None, :]
        outward = (by_grade(group, metric) * metric * sign).reshape(group.shape)
        gradients.append(factor * own - pull * outward)
    return (tuple(gradients),)


_normalise.defvjp(_normalise_forward, _normalise_backward)


@partial(jax.jit, static_argnums=0)
def _contract(roles: tuple[int, int, int], first: Groups, second: Groups) -> Groups:
    """Sum the 256 signed terms. `roles` says which index of a term each array and the sum take."""
    x, y = _elements(first), _elements(second)
    sums: dict[int, Array] = {}
    for sign, *indices in sorted(algebra.PRODUCT_TERMS, reverse=True):  # Positive terms first.
        i, j, k = (indices[role] for role in roles)
        term = jax.lax.mul(x[i], y[j])
        sums[k] = (jax.lax.add if sign > 0 else jax.lax.sub)(sums[k], term) if k in sums else term
    places = (group.tolist() for group in np.split(np.arange(16), _STARTS))
    return tuple(jax.lax.concatenate([sums[k] for k in group], 1) for group in places)


@jax.custom_vjp
def _product(left: Groups, right: Groups) -> Groups:
    return _contract((0, 1, 2), left, right)


_product.defvjp(
    lambda *factors: (_product(*factors), factors),
    lambda factors, change: (
        _contract((2, 1, 0), change, factors[1]),
        _contract((0, 2, 1), factors[0], change),
    ),
)


def geometric_product(left: Multivectors, right: Multivectors) -> Multivectors:
    """Channel by channel. The result carries the left factor's scalars."""
    return Multivectors(_product(left.groups, right.groups), left.scalars)
