"""L-GATr's layers with weights."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from jaxunfold.nn.attention import Blocks, Segments, attend, blocks
from jaxunfold.nn.lgatr import algebra
from jaxunfold.nn.lgatr.multivectors import (
    Multivectors,
    gate,
    geometric_product,
    normalise,
    scale_grades,
)

# Lorentz products of collimated jets cancel to a part in 1e4 or less, beyond TF32 and bfloat16.
_product = partial(jnp.matmul, precision=jax.lax.Precision.HIGHEST)


class Linear(nn.Module):
    """The most general equivariant linear map: one matrix product for each pair of grades.

    It commutes with the proper orthochronous Lorentz group, under which a grade mixes with its
    dual. With `reflections` it commutes with the full group, and no grade does.
    """

    channels: int
    scalars: int
    reflections: bool = False
    use_bias: bool = True
    gain: float = 1.0
    offset: float = 0.0  # The initial bias of the channels' scalar parts.

    def _kernel(self, name: str, rows: int, columns: int) -> Array:
        init = nn.initializers.variance_scaling(self.gain**2 / 3, "fan_in", "uniform")
        return self.param(name, init, (rows, columns))

    def _pair_kernel(self, name: str, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
        if self.reflections:
            own, dual = map(self._kernel, (name, f"{name}_dual"), rows, columns)
            return block_diag(own, dual)
        return self._kernel(name, sum(rows), sum(columns))

    @nn.compact
    def __call__(self, x: Multivectors) -> Multivectors:
        c_in, c_out, s_in, s_out = x.channels, self.channels, x.scalars.shape[-1], self.scalars
        kernel = self._pair_kernel("invariant", (s_in + c_in, c_in), (s_out + c_out, c_out))
        invariant = _product(jnp.concatenate([x.scalars, x.groups[0][0]], -1), kernel)
        if self.use_bias:
            start = jnp.zeros(s_out + c_out * (2 - self.reflections))
            bias = self.param("bias", lambda _: start.at[s_out : s_out + c_out].set(self.offset))
            invariant += jnp.pad(bias, (0, c_out * self.reflections))
        vector = _product(x.groups[1], self._pair_kernel("vector", (c_in, c_in), (c_out, c_out)))
        # I² = −1 and I commutes with bivectors, so their weights are complex numbers.
        real = self._kernel("bivector", c_in, c_out)
        imaginary = 0 * real if self.reflections else self._kernel("bivector_dual", c_in, c_out)
        bivector = _product(x.groups[2], jnp.block([[real, imaginary], [-imaginary, real]]))
        scalars, invariant = jnp.split(invariant, [s_out], -1)
        return Multivectors((invariant[None], vector, bivector), scalars)


class Norm(nn.Module):
    affine: bool = False

    @nn.compact
    def __call__(self, x: Multivectors) -> Multivectors:
        if not self.affine:
            return normalise(x)
        grades = self.param("grades", nn.initializers.ones, (5, x.channels))
        scalars = self.param("scalars", nn.initializers.ones, x.scalars.shape[-1:])
        return scale_grades(normalise(x), grades, scalars)


class FeedForward(nn.Module):
    """A geometric product of two projections, then a gated nonlinearity."""

    ratio: int
    reflections: bool = False

    @nn.compact
    def __call__(self, x: Multivectors) -> Multivectors:
        linear = partial(Linear, reflections=self.reflections)
        wide, scalars = self.ratio * x.channels, x.scalars.shape[-1]
        # With the right factor near 1, the product starts as a linear map.
        left, right = (
            linear(wide, 0, name="left"),
            linear(wide, 0, gain=0.5, offset=1, name="right"),
        )
        product = geometric_product(left(x), right(x), x.scalars)
        hidden = normalise(linear(wide, self.ratio * scalars, name="mix")(product))
        return linear(x.channels, scalars, name="down")(gate(hidden))


class Attention(nn.Module):
    """Attention by the algebra's inner product: plain attention, once the query takes its signs.

    `remember` prepares the keys and values, of the tokens themselves or of a condition.
    """

    channels: int
    scalars: int
    heads: int
    reflections: bool = False

    @property
    def head_sizes(self) -> tuple[int, int]:
        return max(self.channels // self.heads, 1), max(self.scalars // self.heads, 4)

    def setup(self) -> None:
        channels, scalars = (self.heads * size for size in self.head_sizes)
        self.query, self.key, self.value = (
            Linear(channels, scalars, self.reflections, use_bias=False) for _ in range(3)
        )
        self.out = Linear(self.channels, self.scalars, self.reflections, gain=0.1)

    def _by_head(self, x: Multivectors, signed: bool = False) -> Float[Array, "tokens heads width"]:
        """Each head's channels, normalised and laid out as 16 blocks and then the scalars."""

        def split(values: Array) -> Array:
            return values.reshape(*values.shape[:-1], -1, self.heads).swapaxes(-1, -2)

        heads = normalise(jax.tree.map(split, x))
        elements = heads.elements()
        if signed:
            elements = list(map(jnp.multiply, elements, algebra.INNER_SIGN))
        return jnp.concatenate([*elements, heads.scalars], -1)

    def remember(self, x: Multivectors, segments: Segments) -> tuple[Blocks, Blocks]:
        keys, values = (self._by_head(layer(x)) for layer in (self.key, self.value))
        return blocks(keys, segments), blocks(values, segments)

    def __call__(
        self, x: Multivectors, memory: tuple[Blocks, Blocks], own: Segments, other: Segments
    ) -> Multivectors:
        query = self._by_head(self.query(x), signed=True)
        with jax.default_matmul_precision("highest"):
            mixed = attend(query * query.shape[-1] ** -0.5, *memory, own, other)
        ends = [self.head_sizes[0] * (element + 1) for element in range(16)]
        *elements, scalars = (part.reshape(len(query), -1) for part in jnp.split(mixed, ends, -1))
        return self.out(Multivectors.from_elements(elements, scalars))
