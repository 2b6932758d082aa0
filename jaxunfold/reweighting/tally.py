"""From the outcomes of a campaign's members to absolute weights."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.histograms import SQUARED_WEIGHTS
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.reweighting.outcomes import Outcome
from jaxunfold.reweighting.replicas import BOOTSTRAPS, CLOSURE, DATA, OTHER_RULE, SEED, Member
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
        self.other_rule: np.ndarray | None = None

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
            weights = self.history[-1] + (drawn.pseudo_data - weights)
        else:
            weights *= self._recentre
        if family in (SEED, *BOOTSTRAPS) and outcome.histograms.size:
            self.histograms[family].append(outcome.histograms)
        if family == OTHER_RULE:
            self.other_rule = weights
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

    def pseudo_data(self) -> Float[np.ndarray, " events"]:
        """A nature that explains the data by its truth, with fakes of the simulation's shape."""
        shared = self._config.fakes == "shared" or self.other_rule is None
        weights = np.array(self.history[-1] if shared else self.other_rule, np.float64)
        fakes = ~self._samples.has_part
        if total := self._prior[fakes].sum():
            weights[fakes] = self._prior[fakes] * (weights[fakes].sum() / total)
        return weights

    def replicas(self) -> dict[str, Float[np.ndarray, "replicas rows"]]:
        lone_seed = SEED if len(self.seeds) == 1 else None
        return {family: rows for family, rows in self._families.items() if family != lone_seed}
