"""Trained networks: samples of the posterior, and the purity and efficiency that weight them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxunfold.data.events import Events, Level
from jaxunfold.generative import acceptance
from jaxunfold.generative.chain import Chain
from jaxunfold.generative.reference import Sample
from jaxunfold.generative.tables import TableChain
from jaxunfold.training.progress import progress_bar
from jaxunfold.training.steps import Params

CHUNK_ROWS = 32_768  # Drawn at a time: this bounds the memory for any file and sample count.
# No measured event has this sample number, so none shares its noise with a simulated one.
_REFERENCE_SAMPLE = 2**32 - 1


class Draws(NamedTuple):
    event: Int[np.ndarray, " rows"]  # Among the events that were given.
    reco: Level
    part: Level
    purity: Float[np.ndarray, " rows"]
    efficiency: Float[np.ndarray, " rows"]


@dataclass(frozen=True, eq=False, repr=False)
class Sampler:
    chain: Chain | TableChain
    params: Mapping[str, Params]

    def probability(self, name: str, level: Level) -> Float[np.ndarray, " passed"]:
        """The purity or the efficiency."""
        if name not in self.params or not level.passed.any():
            return np.ones(level.passed.sum())
        inputs = self.chain.inputs(acceptance.CORRECTIONS[name][0], level)
        return acceptance.probability(name, self.params[name], inputs, self.chain.scalers)

    def weigh(self, event: np.ndarray, reco: Level, part: Level) -> Draws:
        purity, efficiency = self.probability("purity", reco), self.probability("efficiency", part)
        return Draws(event, reco, part, purity, efficiency)

    def draw(self, reco: Level, rows: np.ndarray, seed: int, samples: range) -> Iterator[Draws]:
        """These `samples` of each event that passed, event after event, a chunk at a time."""
        seen = np.flatnonzero(reco.passed)
        for start in range(0, len(seen) * len(samples), CHUNK_ROWS):
            stop = min(start + CHUNK_ROWS, len(seen) * len(samples))
            event, sample = np.divmod(np.arange(start, stop), len(samples))
            identity = np.stack([rows[seen[event]], samples.start + sample], 1).astype(np.uint32)
            level = reco[seen[event]]
            yield self.weigh(
                seen[event], level, self.chain.sample(self.params, level, identity, seed)
            )

    def summarise(self, events: Events) -> Sample:
        """For prior removal. The rows are those of `reference_order`."""
        events = events[reference_order(events)]
        reco, samples = events.level("reco"), range(_REFERENCE_SAMPLE, _REFERENCE_SAMPLE + 1)
        pieces = []
        with progress_bar("unfolding the simulation", "event", reco.passed.sum()) as bar:
            for draws in self.draw(reco, np.arange(len(reco)), 0, samples):
                pieces.append((self.chain.summarise("part", draws.part), *draws[3:]))
                bar.update(len(draws.event))
        drawn, purity, drawn_efficiency = map(np.hstack, zip(*pieces, strict=True))
        part, efficiency = drawn[:, :0], np.ones(0)
        if events.part is not None:
            part = self.chain.summarise("part", events.part)
            efficiency = self.probability("efficiency", events.part)
        tables = self.chain.summarise("reco", reco), drawn, part
        return Sample(events.weights, *tables, *_single([purity, drawn_efficiency, efficiency]))


def _single(columns: Iterable[np.ndarray]) -> list[np.ndarray]:
    return [column.astype(np.float32) for column in columns]


def reference_order(events: Events) -> Int[np.ndarray, " rows"]:
    """The matched events, the fakes, then the misses."""
    reco = events.level("reco").passed
    part = np.zeros_like(reco) if events.part is None else events.part.passed
    return np.concatenate([*map(np.flatnonzero, (reco & part, reco & ~part, ~reco & part))])
