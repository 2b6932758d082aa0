"""L-GATr on four-momenta, called like the Transformers of `nn.transformer`."""

from dataclasses import replace
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxunfold.nn.attention import Segments
from jaxunfold.nn.lgatr.attention import Memory
from jaxunfold.nn.lgatr.multivectors import Multivectors
from jaxunfold.nn.lgatr.network import Decoder, Encoder, Sizes
from jaxunfold.nn.lgatr.slim import Vectors
from jaxunfold.nn.lgatr.tensors import Tensors

_TIME = np.array([1, 0, 0, 0], np.int8)


class Particles(NamedTuple):
    """A network's inputs. Given the beam and time, its only symmetry is rotation about the beam."""

    vectors: Float[Array, "tokens channels 4"]
    scalars: Float[Array, "tokens scalars"]
    beam: Float[Array, "#tokens #channels"] | float = 0.0

    def with_reference_tokens(
        self, beam: Bool[Array, " tokens"], time: Bool[Array, " tokens"]
    ) -> "Particles":
        """The marked tokens become the beam and the time axis, with no scalars."""
        other = ~(beam | time)[:, None]
        vectors = jnp.where(other[..., None], self.vectors, time[:, None, None] * _TIME)
        return Particles(vectors, self.scalars * other, self.beam * other + beam[:, None])

    def with_reference_channels(self) -> "Particles":
        """Every token carries the beam and the time axis, as two more channels."""
        beam = jnp.broadcast_to(self.beam, self.vectors.shape[:2])
        vectors = jnp.pad(self.vectors, ((0, 0), (0, 2), (0, 0))).at[:, -1, 0].set(1)
        return Particles(vectors, self.scalars, jnp.pad(beam, ((0, 0), (0, 2))).at[:, -2].set(1))

    def embedded(self, slim: bool = False) -> Tensors:
        return (Vectors if slim else Multivectors).from_vectors(*self)


class ParticleEncoder(nn.Module):
    """Invariant outputs for each token, which start at zero."""

    sizes: Sizes
    outputs: int

    @nn.compact
    def __call__(self, inputs: Particles, segments: Segments) -> Float[Array, "tokens outputs"]:
        encoder = Encoder(self.sizes, 1, self.outputs, out_gain=0, name="encoder")
        return encoder(inputs.embedded(self.sizes.slim), segments).invariants()


class ParticleEncoderDecoder(nn.Module):
    """For each token a four-vector and then `outputs` invariants, which start at zero."""

    sizes: Sizes  # Of the decoder.
    encoder_blocks: int
    outputs: int

    def setup(self) -> None:
        sizes = replace(self.sizes, blocks=self.encoder_blocks)
        self.encoder = Encoder(sizes, sizes.channels, sizes.scalars)
        self.decoder = Decoder(self.sizes, 1, self.outputs, out_gain=0)

    def remember(self, condition: Particles, segments: Segments) -> list[Memory]:
        encoded = self.encoder(condition.embedded(self.sizes.slim), segments)
        return self.decoder.remember(encoded, segments)

    def decode(
        self, inputs: Particles, own: Segments, memory: list[Memory], other: Segments
    ) -> Float[Array, "tokens columns"]:
        x = self.decoder.decode(inputs.embedded(self.sizes.slim), own, memory, other)
        return jnp.concatenate([x.vectors()[:, 0], x.invariants()], 1)

    def __call__(
        self, inputs: Particles, own: Segments, condition: Particles, other: Segments
    ) -> Array:
        return self.decode(inputs, own, self.remember(condition, other), other)
