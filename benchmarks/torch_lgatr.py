"""The baseline: the constituent L-GATr from the `lgatr` package, on padded batches."""

import lgatr
import torch
from torch import Tensor, nn
from torch_transformer import DEVICE

torch.backends.cuda.matmul.allow_tf32 = False  # Unsafe on collimated jets, for either side.


def _mask(real: Tensor) -> dict:
    return {"attn_mask": real[:, None, None]}


class Network(nn.Module):
    """Takes [jets, tokens, 16 + scalars]: a token's multivector, then its scalars."""

    def __init__(self, sizes, scalars: tuple[int, int], compiled: bool, sparse: bool) -> None:
        super().__init__()
        shared = {
            "in_mv_channels": 1,
            "hidden_mv_channels": sizes.channels,
            "hidden_s_channels": sizes.width,
            "attention": {"num_heads": sizes.heads},
            "mlp": {"mlp_ratio": 2},
            "primitives": {"sparse_linear": sparse},
            "norm_elementwise_affine": False,
        }
        self.encoder = lgatr.LGATr(
            num_blocks=sizes.encoder_blocks,
            in_s_channels=scalars[1],
            out_mv_channels=sizes.channels,
            out_s_channels=sizes.width,
            **shared,
        )
        self.decoder = lgatr.ConditionalLGATr(
            num_blocks=sizes.decoder_blocks,
            in_s_channels=scalars[0],
            mv_channels_cond=sizes.channels,
            s_channels_cond=sizes.width,
            out_mv_channels=1,
            out_s_channels=3,
            crossattention=shared["attention"],
            **shared,
        )
        self.to(DEVICE)
        if compiled:
            # Block by block: equal blocks share their kernels, which spares most of an hour.
            for block in (*self.encoder.blocks, *self.decoder.blocks):
                block.compile(dynamic=True)

    def remember(self, condition: Tensor, real: Tensor) -> tuple:
        encoded = self.encoder(condition[..., None, :16], condition[..., 16:], **_mask(real))
        return *encoded, real

    def decode(self, inputs: Tensor, real: Tensor, memory: tuple) -> Tensor:
        """Three numbers a token. The baseline is spared the coordinate map and its Jacobian."""
        condition, condition_scalars, real_condition = memory
        multivectors, scalars = self.decoder(
            inputs[..., None, :16],
            condition,
            inputs[..., 16:],
            condition_scalars,
            _mask(real),
            _mask(real_condition),
        )
        return (scalars + multivectors[..., 0, 2:5]).float()
