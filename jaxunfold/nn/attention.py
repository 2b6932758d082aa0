"""Attention within packed sequences: the one place that chooses a kernel.

Tokens lie in one flat buffer, so each dense layer is a single matrix product. The buffer is a few
blocks of equal rows, end to end, and `Segments` names the sequence of each token, block by block.
A token attends only to tokens of its own row and sequence.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxunfold.nn import fused

Segments = tuple[Int[Array, "rows length"], ...]
Blocks = list[Float[Array, "rows length ..."]]
Columns = list[Float[Array, "heads rows _ _"]]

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
    kernel = _fastest if query.ndim == 3 else _summed_heads
    parts = zip(
        blocks(query, query_segments), keys, values, query_segments, key_segments, strict=True
    )
    outputs = [kernel(*part) for part in parts]
    return jnp.concatenate([output.reshape(-1, *query.shape[1:]) for output in outputs])


def _columns(tokens: Float[Array, "heads width tokens"], segments: Segments) -> Columns:
    """`blocks`, for a buffer whose last axis is the tokens."""
    pieces = jax.lax.split(tokens, [ids.size for ids in segments], 2)
    return [
        piece.reshape(*tokens.shape[:2], *ids.shape).swapaxes(1, 2)
        for piece, ids in zip(pieces, segments, strict=True)
    ]


def exact_memory(
    keys: Float[Array, "heads width tokens"],
    values: Float[Array, "heads width tokens"],
    metric: Float[np.ndarray, " width"],
    segments: Segments,
) -> tuple[Columns, Columns]:
    """Keys and values for `attend_exactly`, whose scores are then Σ metric · query · key."""
    # A last row of ones makes the product with the weights give their sum as well.
    ones = ((0, 0), (0, 0), (0, 1), (0, 0))
    return (
        [block.mT * metric.astype(keys.dtype) for block in _columns(keys, segments)],
        [jnp.pad(block, ones, constant_values=1) for block in _columns(values, segments)],
    )


def attend_exactly(
    query: Float[Array, "heads width queries"],
    keys: Columns,
    values: Columns,
    query_segments: Segments,
    key_segments: Segments,
) -> Float[Array, "heads width queries"]:
    """`attend` for Lorentz tensors: tokens last, and never in less than float32."""
    parts = zip(
        _columns(query, query_segments), keys, values, query_segments, key_segments, strict=True
    )
    with jax.default_matmul_precision("highest"):
        outputs = [_tokens_last(*part).swapaxes(1, 2) for part in parts]
    return jnp.concatenate([output.reshape(*query.shape[:2], -1) for output in outputs], 2)


def _tokens_last(query: Array, key: Array, value: Array, own: Array, other: Array) -> Array:
    scores = _masked(key @ query, other[..., None] == own[:, None])
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(2, keepdims=True))
    mixed, total = jax.lax.split(value @ weights, [query.shape[2], 1], 2)
    return mixed / total


def _masked(scores: Array, allowed: Array) -> Array:
    """In float32, whatever the products' precision."""
    return scores + jnp.where(allowed, np.float32(0), _MASKED)


def _fastest(query: Array, key: Array, value: Array, own: Array, other: Array) -> Array:
    return (fused.kernel_for(query, key) or _separate_heads)(query, key, value, own, other)


def _separate_heads(query: Array, key: Array, value: Array, own: Array, other: Array) -> Array:
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    allowed = own[:, None, :, None] == other[:, None, None, :]
    scores = _masked(jnp.einsum("rhqd,rhkd->rhqk", query, key), allowed)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(-1, keepdims=True))
    # Dividing the outputs, not the weights, spares passes over the largest array, both ways.
    mixed = jnp.einsum("rhqk,rhkd->rhqd", weights.astype(value.dtype), value)
    return (mixed / weights.sum(-1, keepdims=True)).swapaxes(1, 2)


@jax.custom_jvp
def _softmax_over_keys(scores: Float[Array, "rows keys heads queries"]) -> Array:
    return jax.nn.softmax(scores, 1)


@_softmax_over_keys.defjvp
def _softmax_change(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # In terms of the weights alone, so that the backward pass keeps no other large array.
    weights, (change,) = _softmax_over_keys(*primals), tangents
    return weights, weights * (change - (weights * change).sum(1, keepdims=True))


def _summed_heads(query: Array, key: Array, value: Array, own: Array, other: Array) -> Array:
    rows, length, heads, width = key.shape
    key, value = key.reshape(rows, -1, width), value.reshape(rows, -1, width)
    allowed = other[:, :, None, None] == own[:, None, None, :]
    scores = jnp.einsum("rkd,rqd->rkq", key, query)
    weights = _softmax_over_keys(_masked(scores.reshape(rows, length, heads, -1), allowed))
    return jnp.einsum("rkq,rkd->rqd", weights.reshape(scores.shape).astype(value.dtype), value)
