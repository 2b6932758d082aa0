"""L-GATr's linear map and feed-forward layer."""

from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxunfold.nn.lgatr.multivectors import Multivectors, geometric_product
from jaxunfold.nn.lgatr.tensors import Group

_SMALLEST_MATRIX = 16


def mix_components(kernel: Float[Array, "inputs outputs"], group: Group) -> Array:
    """Lorentz products of collimated jets cancel too far for TF32 or bfloat16: use neither."""
    flat = group.reshape(len(kernel), -1)
    mixed = jnp.matmul(kernel.T, flat, precision=jax.lax.Precision.HIGHEST)
    return mixed.reshape(-1, *group.shape[1:])


def mix_invariants(kernel: Float[Array, "inputs outputs"], x: Array, dtype: DTypeLike) -> Array:
    if dtype != jnp.bfloat16:
        return jnp.matmul(kernel.T, x, precision=jax.lax.Precision.HIGHEST)
    return jnp.matmul(kernel.T.astype(dtype), x.astype(dtype), preferred_element_type=x.dtype)


def _interleaved(scalars: int, channels: int) -> np.ndarray:
    """From the order scalars, channels, duals to each channel beside its dual."""
    return np.r_[:scalars, scalars + np.arange(2 * channels).reshape(2, -1).T.ravel()]


class LinearMap(nn.Module):
    """The settings that both kinds of linear map take."""

    channels: int
    scalars: int
    reflections: bool = False
    use_bias: bool = True
    gain: float = 1.0
    dtype: DTypeLike = jnp.float32  # Of the product over invariants alone.

    def kernel(self, name: str, rows: int, columns: int) -> Array:
        bound = self.gain / max(rows, 1) ** 0.5
        # Muon orthogonalises what has two axes, which for a small kernel costs more than it gains.
        shape = (rows, columns) if min(rows, columns) >= _SMALLEST_MATRIX else (rows * columns,)
        flat = self.param(name, jax.random.uniform, shape, jnp.result_type(float), -bound, bound)
        return flat.reshape(rows, columns)


class Linear(LinearMap):
    """The most general equivariant linear map: one matrix product for each pair of grades.

    It commutes with the proper orthochronous Lorentz group, under which a grade mixes with its
    dual. With `reflections` it commutes with the full group, and no grade does.
    """

    offset: float = 0.0  # The initial bias of the channels' scalar parts.

    def _pair_kernel(self, name: str, c_in: int, s_in: int = 0, s_out: int = 0) -> Array:
        if not self.reflections:
            return self.kernel(name, s_in + 2 * c_in, s_out + 2 * self.channels)
        own = self.kernel(name, s_in + c_in, s_out + self.channels)
        both = block_diag(own, self.kernel(f"{name}_dual", c_in, self.channels))
        return both[np.ix_(_interleaved(s_in, c_in), _interleaved(s_out, self.channels))]

    def _bias(self) -> Array:
        start = np.repeat([0.0, self.offset, 0.0], [self.scalars, self.channels, self.channels])
        order = _interleaved(self.scalars, self.channels)
        if not self.reflections:
            return self.param("bias", lambda _: jnp.array(start[order]))
        even = self.param("bias", lambda _: jnp.array(start[: -self.channels]))
        return jnp.pad(even, (0, self.channels))[order]

    @nn.compact
    def __call__(self, x: Multivectors) -> Multivectors:
        s_in, tokens = x.scalars.shape
        invariant = mix_invariants(
            self._pair_kernel("invariant", x.channels, s_in, self.scalars),
            jnp.concatenate([x.scalars, x.groups[0].reshape(-1, tokens)]),
            self.dtype,
        )
        if self.use_bias:
            invariant += self._bias()[:, None]
        scalars, invariant = jax.lax.split(invariant, [self.scalars, 2 * self.channels])
        vector = mix_components(self._pair_kernel("vector", x.channels), x.groups[1])
        # I² = −1 and I commutes with bivectors, so their weights are complex numbers.
        real = self.kernel("bivector", x.channels, self.channels)
        imaginary = 0 * real if self.reflections else self.kernel("bivector_dual", *real.shape)
        rows = jnp.stack([real, imaginary], -1), jnp.stack([-imaginary, real], -1)
        bivector = mix_components(jnp.stack(rows, 1).reshape(2 * x.channels, -1), x.groups[2])
        return Multivectors((invariant.reshape(-1, 2, tokens), vector, bivector), scalars)


class FeedForward(nn.Module):
    """A geometric product of two projections, then a gated nonlinearity."""

    ratio: int
    reflections: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Multivectors) -> Multivectors:
        linear = partial(Linear, reflections=self.reflections, dtype=self.dtype)
        wide, scalars = self.ratio * x.channels, len(x.scalars)
        # With the right factor near 1, the product starts as a linear map.
        left, right = (
            linear(wide, 0, name="left"),
            linear(wide, 0, gain=0.5, offset=1, name="right"),
        )
        product = replace(geometric_product(left(x), right(x)), scalars=x.scalars)
        hidden = linear(wide, self.ratio * scalars, name="mix")(product)
        return linear(x.channels, scalars, name="down")(hidden.normalised().gated())
