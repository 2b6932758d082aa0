"""The members of a campaign: which there are, and the weights that each unfolds."""

from typing import NamedTuple

import numpy as np

from jaxunfold.analysis.histograms import SQUARED_WEIGHTS
from jaxunfold.config.reweighting import Replicas
from jaxunfold.reweighting.samples import Samples, Weights

SEED = "seed"
DATA = "data_bootstrap"
SIMULATION = "simulation_bootstrap"
BACKGROUND = "background_bootstrap"
CLOSURE = "closure"
OTHER_RULE = "other_fake_rule"
_STREAMS = {SEED: 0, DATA: 1, SIMULATION: 2, BACKGROUND: 4}


def poisson_counts(seed: int, family: str, number: int, size: int) -> np.ndarray:
    """How often each of `size` events occurs in one replica of a bootstrap family."""
    return np.random.default_rng([seed, _STREAMS[family], number]).poisson(1, size)


class Member(NamedTuple):
    family: str
    number: int

    def training_stream(self, seed: int) -> np.random.Generator:
        """The other families train just as the first seed does, so they hold no seed noise."""
        return np.random.default_rng([seed, _STREAMS[SEED], self.number * (self.family == SEED)])

    def weights(self, samples: Samples, seed: int) -> Weights:
        simulation, measured = samples.weights
        if self.family == SQUARED_WEIGHTS:
            return Weights(simulation**2, measured**2)
        if self.family not in (DATA, SIMULATION):
            return samples.weights
        rng = np.random.default_rng([seed, _STREAMS[self.family], self.number])
        # Only a sample of a few events can draw a total that cannot be unfolded.
        while True:
            if self.family == DATA:
                drawn = Weights(simulation, measured * rng.poisson(1, len(measured)))
            else:
                drawn = Weights(simulation * rng.poisson(1, len(simulation)), measured)
            totals = (drawn.simulation[rows].sum() for rows in (samples.matched, samples.has_reco))
            if min(drawn.measured.sum(), *totals) > 0:
                return drawn


def bootstraps(replicas: Replicas) -> list[Member]:
    counts = {DATA: replicas.data_bootstraps, SIMULATION: replicas.simulation_bootstraps}
    return [Member(family, number) for family, count in counts.items() for number in range(count)]


def members(replicas: Replicas, has_fakes: bool) -> list[Member]:
    """The seeds come first."""
    return [
        *(Member(SEED, number) for number in range(replicas.seeds)),
        *[Member(OTHER_RULE, 0)] * (replicas.other_fake_rule and has_fakes),
        *[Member(SQUARED_WEIGHTS, 0)] * replicas.squared_weights,
        *bootstraps(replicas),
    ]
