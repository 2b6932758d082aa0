"""Attention within packed sequences: the one place that chooses a kernel.

Tokens lie in one flat buffer, so each dense layer is a single matrix product. The buffer is a few
blocks of equal rows, end to end, and `Segments` names the sequence of each token, block by block.
A token attends only to tokens of its own row and sequence.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Segments = tuple[Int[Array, "rows length"], ...]
Blocks = list[Float[Array, "rows length ..."]]

_MASKED = -1e30  # Finite, so that a padding token with no key to see stays finite too.


def blocks(tokens: Float[Array, "tokens ..."], segments: Segments) -> Blocks:
    """The flat buffer as its blocks of rows."""
    pieces = jax.lax.split(tokens, [ids.size for ids in segments])
    return [
        piece.reshape(*ids.shape, *tokens.shape[1:])
        for piece, ids in zip(pieces, segments, strict=True)
    ]


def attend(
    query: Float[Array, "queries *heads width"],
    keys: Blocks,
    values: Blocks,
    query_segments: Segments,
    key_segments: Segments,
) -> Float[Array, "queries *heads width"]:
    """softmax(query · key) · value for each head; the query comes scaled.

    Keys and values are blocks of [rows, length, heads, width]. A query without a head axis serves
    all heads, and their outputs are then summed.
    """
    kernel = _separate_heads if query.ndim == 3 else _summed_heads
    parts = zip(
        blocks(query, query_segments), keys, values, query_segments, key_segments, strict=True
    )
    outputs = [kernel(*part) for part in parts]
    return jnp.concatenate([output.reshape(-1, *query.shape[1:]) for output in outputs])


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _softmax(scores: Array, allowed: Array, axis: int) -> Array:
    masked = jnp.where(allowed, scores.astype(jnp.float32), _MASKED)
    return jax.nn.softmax(masked, axis).astype(scores.dtype)


@_softmax.defjvp
def _softmax_jvp(axis: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Keeps one array for the backward pass, where automatic differentiation keeps three.
    weights, change = _softmax(*primals, axis), tangents[0]
    return weights, weights * (change - (weights * change).sum(axis, keepdims=True))


def _separate_heads(query: Array, key: Array, value: Array, own: Array, other: Array) -> Array:
    allowed = own[:, None, :, None] == other[:, None, None, :]
    scores = jnp.einsum("rqhd,rkhd->rhqk", query, key)
    return jnp.einsum("rhqk,rkhd->rqhd", _softmax(scores, allowed, -1), value)


def _summed_heads(query: Array, key: Array, value: Array, own: Array, other: Array) -> Array:
    rows, length, heads, width = key.shape
    key, value = key.reshape(rows, -1, width), value.reshape(rows, -1, width)
    allowed = other[:, :, None, None] == own[:, None, None, :]
    scores = jnp.einsum("rkd,rqd->rkq", key, query).reshape(rows, length, heads, -1)
    weights = _softmax(scores, allowed, 1).reshape(rows, length * heads, -1)
    return jnp.einsum("rkq,rkd->rqd", weights, value)
