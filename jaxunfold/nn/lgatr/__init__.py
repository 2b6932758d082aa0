"""L-GATr: a Lorentz-equivariant Transformer on the spacetime algebra. See docs/lgatr.md."""

from jaxunfold.nn.lgatr.multivectors import Multivectors, beam_and_time
from jaxunfold.nn.lgatr.network import Decoder, Encoder, Sizes

__all__ = ["Decoder", "Encoder", "Multivectors", "Sizes", "beam_and_time"]
