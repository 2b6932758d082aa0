"""Prior removal: iterate the simulation's truth towards the data, then weight the posterior.

The new prior is the simulation's times ν(z) = exp(θ · T(z)). An iteration is a step of expectation
maximisation. The data over the folded simulation is expanded in functions S(x), carried to
particle level through the simulated pairs, and expanded in T(z) there. The data enter through
their sums of S alone, so one pass over a file of any size serves every iteration and replica.

By Bayes' rule, a sample z drawn for the event x under the old prior then gets the weight
ν(z) · (matched simulation / everything expected)(x) / efficiency(z). Both factors are raked, so
that these weights turn the model's own unfolding of the fitted simulation into that simulation's
truth. This also takes out what the networks got wrong in T.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxunfold.generative import raking
from jaxunfold.generative.basis import Basis, Design, Table
from jaxunfold.generative.raking import Vectors, Weights
from jaxunfold.generative.reference import Reference

# Fakes keep their shape and share of the total; their shape alone; or their share at each x.
Rule = Literal["fixed", "shared", "purity"]

RARELY_SEEN = 0.02
_RIDGE_EVENTS = 10.0


class Bases(NamedTuple):
    reco: Basis
    part: Basis


class Inputs(NamedTuple):
    """What tells the members apart. Measured and background weights share one unit."""

    simulation: Weights
    background: Weights
    sums: Float[np.ndarray, "members 2 functions"]  # Of S over the data: plain, and times purity.


class State(NamedTuple):
    theta: Vectors
    fakes: Float[np.ndarray, "members 1"]  # The factor on their weights.
    moments: Vectors  # The new prior's sums of the leading functions.
    residual: Float[np.ndarray, " functions"]  # The nominal's data minus folded simulation.

    def nominal(self) -> "State":
        return State(self.theta[:1], self.fakes[:1], self.moments[:1], self.residual)


class Solution(NamedTuple):
    """A sample's weight is purity · signal share · exp(α · S + (θ + β) · T) / efficiency."""

    alpha: Vectors
    beta: Vectors
    theta: Vectors
    total: Float[np.ndarray, " members"]  # What weights times `reach` add up to; NaN if unknown.


def reach(efficiency: np.ndarray) -> np.ndarray:
    """The share of a weight that is raked: truth that is rarely seen has too few samples."""
    return np.minimum(efficiency / RARELY_SEEN, 1)


class Expansion:
    """A reference in the bases. Its detector-level rows are matched, fakes, then background.

    `events` is the data's effective size, and `signal_share` a first guess of the share of the
    data at each detector level that is not background.
    """

    def __init__(
        self,
        reference: Reference,
        bases: Bases,
        events: float,
        signal_share: Callable[[Table], np.ndarray],
    ) -> None:
        self.reference, self.bases, self.events = reference, bases, events
        self.matched, self.seen = reference.simulation.matched, reference.simulation.seen
        self.reco, self.part = (
            bases.reco(self._rows("reco")),
            bases.part(reference.simulation.part),
        )
        self.purity = self._rows("purity")
        self.signal_share = signal_share(self._rows("reco")).astype(np.float32)
        self.drawn_efficiency = self._rows("drawn_efficiency")

    @cached_property
    def drawn(self) -> Design:
        return self.bases.part(self._rows("drawn"))

    def _rows(self, name: str) -> np.ndarray:
        samples = [sample for sample in self.reference if sample is not None]
        return np.concatenate([getattr(sample, name) for sample in samples], -1)


class Removal:
    """The iterations of a nominal and its replicas under one rule for the fakes."""

    def __init__(self, expansion: Expansion, inputs: Inputs, rule: Rule) -> None:
        self.expansion, self.rule = expansion, rule
        matched, seen = expansion.matched, expansion.seen
        # In units of the nominal data, whatever the scale and sign of the weights.
        unit = inputs.sums[0, 0, 0]
        self.sums = inputs.sums[:, int(rule == "purity")] / unit
        self.unit, self.signal = unit, inputs.sums[:, 0, 0] - inputs.background.sum(1)
        share = np.maximum(self.signal / unit, 0.1 * self.signal[0] / unit)
        simulation = inputs.simulation * (share / inputs.simulation[:, :seen].sum(1))[:, None]
        self.truth = np.delete(simulation, slice(matched, seen), 1).astype(np.float32)
        self.prior = np.hstack([simulation[:, :seen], inputs.background / unit], dtype=np.float32)

    def _folded(self, truth: Weights, fakes: np.ndarray) -> Weights:
        """The weights of the detector-level rows that should reproduce `sums`."""
        matched, seen = self.expansion.matched, self.expansion.seen
        # Under the purity rule the learned purity multiplies data and simulation alike, so that
        # its own errors cancel.
        prior = self.prior[: len(truth)]
        folded = prior * (self.expansion.purity if self.rule == "purity" else 1)
        folded[:, :matched] += truth[:, :matched] - prior[:, :matched]
        folded[:, matched:seen] *= fakes
        return folded

    def _tilted(self, theta: Vectors) -> Weights:
        return self.truth * raking.factors(theta.astype(np.float32) @ self.expansion.part)

    def _ridge(self, design: Design, weights: np.ndarray) -> np.ndarray:
        unit = raking.event_weight(design, weights)
        # The scarcer of data and simulation decides what one event is.
        return _RIDGE_EVENTS * unit * max(1, 1 / (self.expansion.events * unit[0]))

    def _expected(self, truth: Weights, fakes: np.ndarray) -> np.ndarray:
        """The nominal's `_folded` in the mean, which is free of the purity rule's cancellations."""
        expected = self._folded(truth[:1], fakes[:1])[0]
        if self.rule == "purity":
            expected[: self.expansion.matched] = truth[0, : self.expansion.matched]
            expected[self.expansion.matched : self.expansion.seen] = 0
        return expected

    def states(self) -> Iterator[State]:
        """The simulation's own prior, then the state after each iteration, without end."""
        matched, seen = self.expansion.matched, self.expansion.seen
        reco, part = self.expansion.reco, self.expansion.part
        paired, leading = part[:, :matched], part[: self.expansion.bases.part.leading]
        theta, fakes = np.zeros((len(self.sums), len(part))), np.ones((len(self.sums), 1))
        truth, logs, then = self.truth, np.zeros_like(self.truth), None
        ridges = self._ridge(reco, self.prior[0]), self._ridge(paired, self.truth[0, :matched])
        while True:
            folded = self._folded(truth, fakes)
            residual = self.sums - folded @ reco.T
            yield State(theta, fakes, truth @ leading.T, residual[0])

            if raking.is_stale(logs[0], then):
                weights = self._expected(truth, fakes), truth[0, :matched]
                grams = map(raking.gram, (reco, paired), weights, strict=True)
                (at_reco, at_part), then = map(raking.inverse, grams, ridges, strict=True), logs[0]
            # Data over simulation, less one. Bounded, since the step takes it for a logarithm.
            excess = np.clip((residual @ at_reco).astype(np.float32) @ reco[:, :seen], -1, 1)
            pulled = (truth[:, :matched] * excess[:, :matched]) @ paired.T
            step, change = raking.bounded(pulled @ at_part, part)
            total = truth[:, :matched].sum(1, dtype=float) + pulled[:, 0]
            truth = self.truth * raking.factors(logs + change)
            # The step is linear and its exponential is not, which would inflate the total.
            norm = np.clip(total / truth[:, :matched].sum(1, dtype=float), 0.2, 5)[:, None]
            step[:, :1] += np.log(norm)
            theta, logs = theta + step, logs + change + np.log(norm, dtype=np.float32)
            truth *= norm
            if self.rule == "shared" and seen > matched:
                theirs = self.prior[:, matched:seen]
                gain = np.sum(theirs * excess[:, matched:], 1) / max(abs(theirs[0].sum()), 1e-30)
                fakes = fakes * (1 + np.clip(gain, -0.5, 1)[:, None])

    def chi_squared(self, state: State) -> float:
        """Of the nominal's residual, from the sizes of the data and of the simulation."""
        reco, seen = self.expansion.reco, self.expansion.seen
        expected = self._expected(self._tilted(state.theta[:1]), state.fakes)
        if self.rule == "purity":
            expected *= self.expansion.purity
        matrix = raking.inverse(raking.gram(reco, expected), self._ridge(reco, self.prior[0]))
        variance = 1 / self.expansion.events + np.square(self.prior[0, :seen]).sum()
        return float(state.residual @ matrix @ state.residual / variance)

    def solve(self, state: State, near: Solution | None = None) -> Solution:
        """The weights of the samples under a state's prior. A solution `near` it saves time."""
        expansion, truth = self.expansion, self._tilted(state.theta)
        weights = self._folded(truth, state.fakes) * expansion.signal_share
        if self.rule != "purity":
            weights *= expansion.purity
        paired = self.prior[:, : expansion.matched] @ expansion.reco[:, : expansion.matched].T
        zeros = np.zeros(paired.shape), np.zeros(state.theta.shape)
        guesses = [each[:1] for each in (zeros if near is None else near[:2])]
        alpha = raking.rake(expansion.reco, weights, paired, zeros[0], guesses[0])

        weights *= raking.factors(alpha.astype(np.float32) @ expansion.reco)
        weights *= reach(expansion.drawn_efficiency) / expansion.drawn_efficiency
        simulation = expansion.reference.simulation
        wanted = (truth * reach(simulation.efficiency)) @ expansion.part.T
        beta = raking.rake(expansion.drawn, weights, wanted, state.theta, guesses[1])
        if simulation.matched == len(simulation.weights):
            return Solution(alpha, beta, state.theta, self.signal)
        # A prior that is kept knows less about the yield than the samples do.
        total = wanted[:, 0].astype(float) * (self.unit if state.theta.any() else np.nan)
        return Solution(alpha, beta, state.theta, total)
