"""What lies next to each constituent of a flow, as inputs for the network.

Near the end of a solve the velocity is a small offset from a neighbour, divided by t. Attention
takes long to learn that; here it costs a few passes over the pairs and nothing in the gradient.
Points are standardised (log pT, η, φ).
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxunfold.batches import Tokens
from jaxunfold.nn.attention import blocks

Pairs = Float[Array, "rows own other"]

_RESOLUTIONS = ((0.04, 0.02, 0.02), (0.3, 0.15, 0.15))  # About a track's, and a calorimeter's.
# Added to sums of weights, so that a far neighbour counts as none.
_UNCLAIMED, _UNMATCHED, _ALONE = 0.003, 0.02, 0.01


def _pairs(
    own: Tokens, other: Tokens, times: Float[Array, " tokens"], fading: bool
) -> Iterator[tuple[list[Pairs], Bool[Array, "rows own other"], Array]]:
    """Block by block: each coordinate's offsets, which pairs are constituents of one jet, and t."""
    mine = (blocks(each, own.segments) for each in (own.values, own.rank, times))
    theirs = (blocks(each, other.segments) for each in (other.values, other.rank))
    for x, rank, t, y, other_rank, jet, other_jet in zip(
        *mine, *theirs, own.segments, other.segments, strict=True
    ):
        t = t[:, :, None]
        offsets = [x[:, :, None, n] - (1 - t * fading) * y[:, None, :, n] for n in range(3)]
        together = jet[:, :, None] == other_jet[:, None, :]
        yield offsets, together & (rank[:, :, None] > 0) & (other_rank[:, None, :] > 0), t


def _joined(features: list[list[Array]]) -> Float[Array, "tokens features"]:
    return jnp.concatenate([jnp.stack(each, -1).reshape(-1, len(each)) for each in features])


def measured(drawn: Tokens, reco: Tokens, times: Array) -> Float[Array, "tokens 10"]:
    """The offset from the measured constituents whose path a point may be on, and how likely."""
    features: list[list[Array]] = []
    for offsets, together, t in _pairs(drawn, reco, times, fading=True):
        features.append([])
        for resolution in _RESOLUTIONS:
            pulls = [
                offset * jax.lax.rsqrt(t**2 + ((1 - t) * width) ** 2)
                for offset, width in zip(offsets, resolution, strict=True)
            ]
            weights = jnp.exp(-0.5 * sum(pull * pull for pull in pulls)) * together
            # The points compete for each measured constituent.
            weights /= _UNCLAIMED + weights.sum(1, keepdims=True)
            total = weights.sum(2)
            sums = [*((weights * pull).sum(2) for pull in pulls), total]
            features[-1] += [*(each / (total + _UNMATCHED) for each in sums), total.clip(max=2)]
    return _joined(features)


def fellows(drawn: Tokens, times: Array) -> Float[Array, "tokens 4"]:
    """The step in log pT and the direction from the nearest other points, and their density."""
    features = []
    for (d_pt, d_eta, d_phi), together, t in _pairs(drawn, drawn, times, fading=False):
        closeness = jax.lax.rsqrt(d_eta**2 + d_phi**2 + t**2 + 1e-4)
        weights = (together & ~np.eye(together.shape[1], dtype=bool)) * closeness**4
        total = weights.sum(2) + _ALONE
        steps = d_pt, 2 * d_eta * closeness, 2 * d_phi * closeness
        features.append([*((weights * s).sum(2) / total for s in steps), jnp.log(total) / 4 - 1])
    return _joined(features)
