"""L-GATr: a Lorentz-equivariant Transformer on the spacetime algebra. See docs/lgatr.md."""

from jaxunfold.nn.lgatr.multivectors import Multivectors
from jaxunfold.nn.lgatr.network import Decoder, Encoder, Sizes
from jaxunfold.nn.lgatr.particles import Particles
from jaxunfold.nn.lgatr.slim import Vectors

__all__ = ["Decoder", "Encoder", "Multivectors", "Particles", "Sizes", "Vectors"]
