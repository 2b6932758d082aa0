"""L-GATr-slim: channels are plain four-vectors, which meet only through their inner products."""

from dataclasses import dataclass
from typing import ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxunfold.nn.lgatr import algebra
from jaxunfold.nn.lgatr.layers import LinearMap, mix_components, mix_invariants
from jaxunfold.nn.lgatr.tensors import Tensors, inner, total

_METRIC = np.array(algebra.METRIC, np.int8).reshape(1, 4, 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Vectors(Tensors):
    METRIC: ClassVar = (_METRIC,)

    @classmethod
    def from_vectors(cls, vectors: Array, scalars: Array, beam: Array | float = 0.0) -> Self:
        """The beam is marked by the z axis."""
        marked = vectors + jnp.asarray(beam)[..., None] * np.array([0, 0, 0, 1], np.int8)
        return cls((marked.transpose(1, 2, 0),), jnp.asarray(scalars).T)

    def vectors(self) -> Float[Array, "tokens channels 4"]:
        return self.groups[0].transpose(2, 0, 1)

    def normalised(self) -> Self:
        """Divided by one root mean square, of the vectors' norms and the scalars together."""
        (vectors,) = self.groups
        squares = total(abs(inner(vectors, vectors, _METRIC))[..., 0, :], -2)
        squares += total(self.scalars**2, -2)
        factor = jax.lax.rsqrt(squares / (self.channels + self.scalars.shape[-2]) + 0.01)
        return type(self)((vectors * factor[..., None, :],), self.scalars * factor)


class Linear(LinearMap):
    """Vectors mix with vectors and scalars with scalars, which commutes with reflections too."""

    @nn.compact
    def __call__(self, x: Vectors) -> Vectors:
        vectors = mix_components(self.kernel("vector", x.channels, self.channels), x.groups[0])
        kernel = self.kernel("scalar", len(x.scalars), self.scalars)
        scalars = mix_invariants(kernel, x.scalars, self.dtype)
        if self.use_bias:
            scalars += self.param("bias", nn.initializers.zeros, (self.scalars,))[:, None]
        return Vectors((vectors,), scalars)


class FeedForward(nn.Module):
    """A gated linear unit. A vector's gate is the inner product of two other vectors."""

    ratio: int
    reflections: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Vectors) -> Vectors:
        channels, scalars = self.ratio * x.channels, self.ratio * len(x.scalars)
        wide = Linear(3 * channels, 2 * scalars, dtype=self.dtype, name="up")(x)
        vectors, left, right = jnp.split(wide.groups[0], 3)
        values, gates = jnp.split(wide.scalars, 2)
        gated = vectors * jax.nn.sigmoid(inner(left, right, _METRIC) / 2)
        hidden = Vectors((gated,), values * jax.nn.gelu(gates))
        return Linear(x.channels, len(x.scalars), dtype=self.dtype, name="down")(hidden)
