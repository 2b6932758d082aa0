"""Negative weights turned positive for training: a flow's loss has no lower bound under them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxunfold.data.chunks import Chunk, Chunked
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.generative.chain import Chain
from jaxunfold.generative.tables import TableChain
from jaxunfold.reweighting.ratio import net_share

# The levels at which matched events, fakes and misses pass.
_KINDS = (LEVELS, ("reco",), ("part",))
_LEAST_SHARE = 1e-3  # An event of weight 0 would leave the shards.


def made_positive(
    simulation: Chunked, sample: Events, chain: Chain | TableChain, seed: int
) -> Chunked:
    """Each weight becomes its size times the share of net weight among events like it, which is
    learned from `sample` as a function of both levels, so that the response is kept."""

    def rows_of(events: Events, kind: tuple[str, ...]) -> np.ndarray:
        return np.all([events.level(name).passed == (name in kind) for name in LEVELS], 0)

    def columns(events: Events, kind: tuple[str, ...]) -> dict[str, np.ndarray]:
        table = np.vstack([chain.summarise(name, events.level(name)) for name in kind])
        return {str(number): column for number, column in enumerate(table)}

    shares = {}
    for kind in _KINDS:
        some = sample[rows_of(sample, kind)]
        if (some.weights < 0).any() and some.weights.sum() > 0:
            shares[kind] = net_share(columns(some, kind), some.weights, seed)

    def chunks() -> Iterator[Chunk]:
        for events, rows in simulation:
            share = np.sign(events.weights)
            for kind, learned in shares.items():
                if (chosen := rows_of(events, kind)).any():
                    share[chosen] = learned(columns(events[chosen], kind))
            weights = abs(events.weights) * np.maximum(share, _LEAST_SHARE)
            yield replace(events, weights=weights), rows

    return Chunked(chunks)
