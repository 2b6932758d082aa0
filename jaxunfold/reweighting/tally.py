"""From the outcomes of a campaign's members to absolute weights."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.histograms import SQUARED_WEIGHTS
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.reweighting.outcomes import Outcome
from jaxunfold.reweighting.replicas import (
    BOOTSTRAPS,
    CLOSURE,
    DATA,
    FIXED_RULE,
    OTHER_RULE,
    SEED,
    Member,
)
from jaxunfold.reweighting.samples import Samples


class Tally:
    """Takes the outcomes one by one, seeds first, and keeps only what the result holds."""

    history: Float[np.ndarray, "iterations events"]  # The mean of the seeds.

    def __init__(
        self, config: ReweightingConfig, samples: Samples, members: Sequence[Member]
    ) -> None:
        self._config, self._samples = config, samples
        self._sizes = Counter(member.family for member in members)
        self._prior = samples.weights.simulation * samples.scale(samples.weights)
        self._families: dict[str, np.ndarray] = {}
        self._filled: Counter[str] = Counter()
        self.seeds: list[Outcome] = []
        self.counts: list[np.ndarray] = []
        self.histograms: dict[str, list[np.ndarray]] = defaultdict(list)
        self.other_rules: dict[str, np.ndarray] = {}
        self._missed: list[np.ndarray] = []  # By each closure test.

    def add(self, member: Member, outcome: Outcome) -> None:
        family, samples = member.family, self._samples
        if family == DATA:
            drawn, counts = member.bootstrap(samples, self._config.seed)
            self.counts.append(counts.astype(np.uint8))
        else:
            drawn = member.weights(samples, self._config.seed)
        weights = drawn.simulation * samples.scale(drawn) * outcome.ratios[-1]
        if family == SEED:
            self._add_seed(outcome)
        elif family == SQUARED_WEIGHTS:
            weights = np.sqrt(weights)
        elif family == CLOSURE:
            self._missed.append(drawn.pseudo_data - weights)
            return
        else:
            weights *= self._recentre
        if family in (SEED, *BOOTSTRAPS) and outcome.histograms.size:
            self.histograms[family].append(outcome.histograms)
        if family in (OTHER_RULE, FIXED_RULE):
            self.other_rules[family] = weights
            return
        if family not in self._families:
            self._families[family] = np.zeros((self._sizes[family], len(samples.kept)), np.float32)
        self._families[family][self._filled[family], samples.kept] = weights
        self._filled[family] += 1

    def _add_seed(self, outcome: Outcome) -> None:
        if not self.seeds:
            self.history, self._first = outcome.ratios, outcome.ratios[-1].copy()
        else:
            self.history += outcome.ratios
        self.seeds.append(outcome._replace(ratios=np.empty((0, 0))))
        if len(self.seeds) == self._sizes[SEED]:
            self.history /= len(self.seeds)
            # The other members vary the first seed. This moves them over to the mean of all seeds.
            first, ones = self._first, np.ones(len(self._first))
            self._recentre = np.divide(self.history[-1], first, out=ones, where=first > 0)
            self.history *= self._prior

    def pseudo_data(self, family: str) -> Float[np.ndarray, " events"]:
        """A nature with this family's truth, and fakes of the simulation's shape."""
        weights = np.array(self.other_rules.get(family, self.history[-1]), np.float64)
        fakes = ~self._samples.has_part
        if total := self._prior[fakes].sum():
            weights[fakes] = self._prior[fakes] * (weights[fakes].sum() / total)
        return weights

    def replicas(self) -> dict[str, Float[np.ndarray, "replicas rows"]]:
        lone_seed = SEED if len(self.seeds) == 1 else None
        found = {family: rows for family, rows in self._families.items() if family != lone_seed}
        if self._missed:
            worst = max(self._missed, key=lambda each: np.abs(each[self._samples.has_part]).sum())
            corrected = (self.history[-1:] + worst).astype(np.float32)
            found[CLOSURE] = self._samples.to_rows(corrected)
        return found
