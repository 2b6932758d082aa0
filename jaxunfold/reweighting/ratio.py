"""One classifier on a table of features: a density ratio, and the share of net weight."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.histograms import effective_size
from jaxunfold.config.reweighting import Network, Training
from jaxunfold.errors import InputError
from jaxunfold.reweighting.batches import Table, cheap_key
from jaxunfold.reweighting.classifier import Classifier, padded, schedule, signed_classes
from jaxunfold.reweighting.features import Scaler, periods
from jaxunfold.reweighting.samples import Columns
from jaxunfold.training.steps import Params

Rows = Float[np.ndarray, " rows"]

TRAINING = Training(steps=1000, batch_size=1024, max_passes=8, learning_rate=4e-3, ridge=30)
_NETWORK = Network()
_fit = jax.jit(Classifier.fit, static_argnums=(0, 1, 2))
_evaluate = jax.jit(Classifier.evaluate, static_argnums=0)


@dataclass(frozen=True, eq=False)
class Ratio:
    """The ratio of two weighted densities as a function of the features: `ratio(columns)`."""

    network: Network
    scaler: Scaler
    params: Params
    norm: float

    @classmethod
    def fit(
        cls,
        columns: Columns,
        numerator: Rows,
        denominator: Rows,
        seed: int | np.random.Generator = 0,
        network: Network = _NETWORK,
        training: Training = TRAINING,
    ) -> Self:
        """Each row has a weight in either sample: 0 if it is not in it, and maybe negative.

        The ratio is absolute, so that Σ denominator · ratio = Σ numerator.
        """
        weights = np.stack([numerator, denominator]).astype(np.float64)
        totals = weights.sum(1)
        if not (totals > 0).all():
            raise InputError("a sample's weights do not have a positive sum. Check their signs.")
        # Half of each batch comes from either sample, however unequal they are.
        order = np.argsort(weights[1] == 0, kind="stable")
        split = np.count_nonzero(weights[1])
        split = split if split < len(order) else split // 2
        scaler = Scaler.fit(columns, periods([columns], ()), network.decorrelate)
        scarcer = min(map(effective_size, weights))
        ridge = np.float32((training.ridge or 0) / scarcer)
        bounds = np.array([0, split, len(order)], np.int32)
        table: Any = (padded(scaler(columns)[order]), bounds, ridge)
        shares = padded((weights.T[order] / totals).astype(np.float32)).T

        rng = np.random.default_rng(seed)
        classifier = Classifier(network, signed_classes(*weights))
        plan = schedule(training, int(np.count_nonzero(weights)), scarcer)
        key = cheap_key(jax.numpy.asarray(rng.integers(2**32, size=2, dtype=np.uint32)))
        params = classifier.initial(scaler.width, rng)
        fit = _fit(classifier, training, plan, params, Table(*table), shares, key)
        found = np.sum(np.exp(np.asarray(fit.logits, np.float64)) * shares[1])
        return cls(network, scaler, jax.device_get(fit.params), totals[0] / totals[1] / found)

    def __call__(self, columns: Columns) -> Rows:
        inputs = self.scaler(columns)
        logits = _evaluate(Classifier(self.network), self.params, padded(inputs))[0]
        return self.norm * np.exp(np.asarray(logits, np.float64)[: len(inputs)])


def net_share(
    columns: Columns, weights: Rows, seed: int | np.random.Generator = 0
) -> Callable[[Columns], Rows]:
    """Net over absolute weight as a function of the features; 0 where the net weight is negative.

    It is (1 − q) / (1 + q), where q is the learned ratio of negative to positive weight.
    """
    if not weights.sum() > 0:
        raise InputError(f"the weights add up to {weights.sum():g}. Give a positive sum.")
    if not (weights < 0).any():
        return lambda others: np.ones(len(next(iter(others.values()))))
    odds = Ratio.fit(columns, np.maximum(-weights, 0), np.maximum(weights, 0), seed)
    return lambda others: np.maximum(2 / (1 + odds(others)) - 1, 0)
