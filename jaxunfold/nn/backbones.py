"""The network of each config word. The equivariant ones take `Particles`, not a table."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxunfold.config.generative import FlowNetwork, Network
from jaxunfold.nn.lgatr.network import Sizes
from jaxunfold.nn.lgatr.particles import ParticleEncoder, ParticleEncoderDecoder
from jaxunfold.nn.transformer import Encoder, EncoderDecoder


def _sizes(kind: str, sizes: Network, blocks: int, dtype: DTypeLike) -> Sizes:
    slim = kind == "lgatr_slim"
    return Sizes(blocks, sizes.channels, sizes.width, sizes.heads, slim=slim, dtype=dtype)


def encoder(kind: str, sizes: Network, outputs: int, dtype: DTypeLike = jnp.float32) -> nn.Module:
    """Maps (inputs, segments) to [tokens, outputs], which start at zero."""
    if kind == "transformer":
        return Encoder(sizes.width, sizes.heads, sizes.encoder_blocks, outputs, dtype)
    return ParticleEncoder(_sizes(kind, sizes, sizes.encoder_blocks, dtype), outputs)


def encoder_decoder(
    kind: str, sizes: FlowNetwork, outputs: int, dtype: DTypeLike
) -> EncoderDecoder | ParticleEncoderDecoder:
    if kind == "transformer":
        head_width = sizes.cross_head_width or sizes.width // sizes.heads
        blocks = sizes.encoder_blocks, sizes.decoder_blocks
        return EncoderDecoder(sizes.width, sizes.heads, head_width, *blocks, outputs, dtype)
    decoder = _sizes(kind, sizes, sizes.decoder_blocks, dtype)
    return ParticleEncoderDecoder(decoder, sizes.encoder_blocks, outputs)
