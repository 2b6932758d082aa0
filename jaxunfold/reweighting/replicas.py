"""The members of a campaign: which there are, and the weights that each unfolds."""

from itertools import count
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxunfold.analysis.histograms import SQUARED_WEIGHTS
from jaxunfold.config.reweighting import FakeRule, ReweightingConfig
from jaxunfold.reweighting.samples import Samples, Weights
from jaxunfold.reweighting.systematics import Variation

SEED = "seed"
DATA = "data_bootstrap"
SIMULATION = "simulation_bootstrap"
BACKGROUND = "background_bootstrap"
CLOSURE = "closure"
OTHER_RULE = "other_fake_rule"
FIXED_RULE = "fixed_fake_rule"
PILOT = "pilot_bootstrap"
BOOTSTRAPS = (DATA, SIMULATION, BACKGROUND)
_STREAMS = {SEED: 0, DATA: 1, SIMULATION: 2, BACKGROUND: 4, PILOT: 5}
_REDRAW = 2**20  # Added to a replica's number to draw it again.


def replica_stream(seed: int, family: str, number: int) -> np.random.Generator:
    return np.random.default_rng([seed, _STREAMS[family], number])


def poisson_counts(seed: int, family: str, number: int, size: int) -> np.ndarray:
    """How often each of `size` events occurs in one replica of a bootstrap family."""
    return replica_stream(seed, family, number).poisson(1, size)


class Member(NamedTuple):
    family: str
    number: int
    variation: Variation | None = None  # Samples with the nominal rows and other weights.
    pseudo_data: np.ndarray | None = None
    measured: np.ndarray | None = None  # Other weights for the rows of the measured file.
    config: ReweightingConfig | None = None  # A sweep's trial, with its own seed and rates.

    def training_stream(self, seed: int) -> np.random.Generator:
        """The other families train just as the first seed does, so they hold no seed noise."""
        own = self.family in (SEED, PILOT)
        return replica_stream(seed, SEED, self.number * own)

    def fake_rule(self, nominal: FakeRule) -> FakeRule:
        if self.family == OTHER_RULE:
            return "shared" if nominal == "individual" else "individual"
        return "fixed" if self.family == FIXED_RULE else nominal

    def weights(self, samples: Samples, seed: int) -> Weights:
        if self.variation is not None:
            return samples.weights_of(*self.variation)
        if self.measured is not None:
            background = samples.weights.measured[samples.data_size :]
            measured = np.concatenate([self.measured[samples.used[0]], background])
            return samples.weights._replace(measured=measured)
        if self.family == SQUARED_WEIGHTS:
            return Weights(samples.weights.simulation**2, samples.weights.measured**2)
        if self.family in (*BOOTSTRAPS, PILOT):
            return self.bootstrap(samples, seed)[0]
        return samples.weights._replace(pseudo_data=self.pseudo_data)

    def bootstrap(self, samples: Samples, seed: int) -> tuple[Weights, Int[np.ndarray, " rows"]]:
        """Redrawn weights, and the count of each row of the files that are redrawn.

        A pilot redraws all samples at once.
        """
        masks = dict(
            zip((SIMULATION, DATA, BACKGROUND), (samples.kept, *samples.used), strict=False)
        )
        sizes = [len(mask) * (self.family in (name, PILOT)) for name, mask in masks.items()]
        # Only a sample of a few events can draw a total that cannot be unfolded.
        for number in count(self.number, _REDRAW):
            counts = poisson_counts(seed, self.family, number, sum(sizes))
            simulation, *observed = (
                drawn[mask] if len(drawn) else np.ones(mask.sum())
                for drawn, mask in zip(
                    np.split(counts, np.cumsum(sizes)[:-1]), masks.values(), strict=True
                )
            )
            simulation = simulation * samples.weights.simulation
            measured = np.concatenate(observed) * samples.weights.measured
            totals = (simulation[rows].sum() for rows in (samples.matched, samples.has_reco))
            if min(measured.sum(), *totals) > 0:
                break
        return Weights(simulation, measured), counts


def natures(config: ReweightingConfig, samples: Samples) -> list[str]:
    """The families whose results the closure tests take for nature.

    Where there are fakes, these are the rules that leave them less freedom than the nominal one.
    """
    if not (config.replicas.closure and config.replicas.data_bootstraps):
        return []
    if samples.has_part.all() or config.fakes == "fixed":
        return [SEED]
    has_shared = config.fakes == "individual" and config.replicas.other_fake_rule
    return [FIXED_RULE, *[OTHER_RULE] * has_shared]


def members(config: ReweightingConfig, samples: Samples) -> list[Member]:
    """All but variations and closure tests. The seeds come first, and then other rules."""
    replicas = config.replicas
    of_background = replicas.background_bootstraps
    of_background = replicas.data_bootstraps if of_background is None else of_background
    sizes = {
        SEED: replicas.seeds,
        OTHER_RULE: replicas.other_fake_rule and not samples.has_part.all(),
        FIXED_RULE: FIXED_RULE in natures(config, samples),
        SQUARED_WEIGHTS: replicas.squared_weights,
        DATA: replicas.data_bootstraps,
        SIMULATION: replicas.simulation_bootstraps,
        BACKGROUND: of_background * samples.has_background,
    }
    return [Member(family, number) for family, size in sizes.items() for number in range(size)]
