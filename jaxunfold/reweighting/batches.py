"""Random batches from a table of network inputs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

Words = UInt32[Array, "2"]


class Table(NamedTuple):
    """Inputs, padded to whole blocks. The rows lie in strata, which share a batch equally."""

    inputs: Float[Array, "rows inputs"]
    bounds: Int[Array, " strata+1"]
    ridge: Float[Array, ""]
    jets: Any = None  # The rows' `PackedJets`, for a classifier that reads constituents.


def draw(
    bounds: Int[Array, " strata+1"], batch_size: int, key: PRNGKeyArray
) -> tuple[Int[Array, " batch"], Float[Array, " batch"]]:
    """Rows of a batch, and how many rows of the table each stands for."""
    stratum = np.arange(batch_size) * (len(bounds) - 1) // batch_size
    start, count = bounds[stratum], jnp.diff(bounds)[stratum]
    bits = _bits(jax.random.key_data(key), 32, (batch_size,))
    offset = jax.lax.rem(bits, jnp.maximum(count, 1).astype(jnp.uint32)).astype(jnp.int32)
    return start + offset, count / np.bincount(stratum)[stratum].astype(np.float32)


def cheap_key(words: Words) -> PRNGKeyArray:
    """A key for picking rows, where JAX's own generator would add a quarter to the compile time."""
    return jax.random.wrap_key_data(words, impl=_HASHED_COUNTER)


def _mix(bits: Any) -> Any:
    """MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)


def _bits(words: Words, bit_width: int, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    counter = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape) * np.uint32(0x9E3779B9)
    return _mix(_mix(words[0] + counter) + words[1])


_HASHED_COUNTER = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _mix(jnp.asarray(seed, jnp.uint32) + np.array([1, 2], np.uint32)),
    split=lambda words, shape: _bits(words, 32, (*shape, 2)),
    random_bits=_bits,
    fold_in=lambda words, number: _mix(words + jnp.asarray(number, jnp.uint32)),
    name="hashed_counter",
    tag="hash",
)
