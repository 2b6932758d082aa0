"""Fused attention kernels of GPUs and TPUs, which never store the scores.

Each takes one block of rows, [rows, length, heads, width], and the segment ids of both sides.
"""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

Kernel = Callable[[Array, Array, Array, Array, Array], Array]

# Shorter rows would be mostly padding in a kernel's tiles, and their scores are small anyway.
_SHORTEST_ON_GPU = 32
_SHORTEST_ON_TPU = 256
_WIDEST_HEAD = 112  # With its code, a head must stay within cuDNN's 128.
_TPU_TILE = 128
_CODE_SCALE = 512  # Exact in bfloat16. A key of another sequence loses twice this, or more.


def device() -> jax.Device:
    return jax.local_devices()[0]


def kernel_for(query: Array, key: Array) -> Kernel | None:
    """This device's kernel for such a block, if it has one. Float32 keeps the plain path."""
    if query.dtype != jnp.bfloat16 or query.shape[-1] > _WIDEST_HEAD:
        return None
    length = max(query.shape[1], key.shape[1])
    if device().platform == "tpu" and length >= _SHORTEST_ON_TPU:
        return splash
    is_cuda = device().platform == "gpu" and "cuda" in device().client.platform_version
    if is_cuda and float(device().compute_capability) >= 8 and length >= _SHORTEST_ON_GPU:
        return flash
    return None


def _padded(x: Array, axis: int, multiple: int, value: int = 0) -> Array:
    spare = [(0, -n % multiple if number == axis else 0) for number, n in enumerate(x.shape)]
    return jnp.pad(x, spare, constant_values=value)


def flash(
    query: Array,
    key: Array,
    value: Array,
    own: Array,
    other: Array,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Array:
    """cuDNN's kernel, with no mask: that would become a dense bias, and fails under `vmap`.

    Queries and keys instead carry their sequence's number as extra channels of ±1. These add one
    constant to the scores within a sequence, which the softmax ignores, and far less to all others.
    """
    bits = np.arange((key.shape[1] - 1).bit_length())

    def coded(x: Array, ids: Array, scale: int) -> Array:
        # The place of the sequence's first key: a number that few bits can hold.
        number = (ids[:, :, None] == other[:, None, :]).argmax(2)
        code = (scale * (2 * (number[:, :, None, None] >> bits & 1) - 1)).astype(x.dtype)
        code = jnp.broadcast_to(code, (*x.shape[:3], len(bits)))
        return _padded(jnp.concatenate([x, code], 3), 3, 8)

    width = value.shape[3]
    query, key = coded(query, own, _CODE_SCALE), coded(key, other, 1)
    value = _padded(value, 3, key.shape[3])
    mixed = jax.nn.dot_product_attention(query, key, value, scale=1, implementation=implementation)
    return mixed[..., :width]


def splash(
    query: Array, key: Array, value: Array, own: Array, other: Array, interpret: bool = False
) -> Array:
    """The TPU's kernel, which works in whole tiles."""
    from jax.experimental.pallas.ops.tpu import splash_attention as tpu

    _, length, heads, width = query.shape
    query, key, value = (
        _padded(_padded(x, 1, _TPU_TILE), 3, _TPU_TILE).swapaxes(1, 2) for x in (query, key, value)
    )
    ids = tpu.SegmentIds(*(_padded(ids, 1, _TPU_TILE, -1) for ids in (own, other)))
    mask = tpu.MultiHeadMask([tpu.FullMask((query.shape[2], key.shape[2]))] * heads)
    kernel = tpu.make_splash_mha_single_device(mask, interpret=interpret)
    return jax.vmap(kernel)(query, key, value, ids).swapaxes(1, 2)[:, :length, :, :width]
