"""From the sums of a measured sample to the factors on its unfolded rows, replicas included."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis.histograms import effective_size
from jaxunfold.config.generative import Replicas
from jaxunfold.generative import choices
from jaxunfold.generative.basis import Basis, Table
from jaxunfold.generative.prior import Bases, Expansion, Inputs, Removal, Rule, Solution, reach
from jaxunfold.generative.raking import Weights
from jaxunfold.generative.reference import NOMINAL, Reference, References
from jaxunfold.reweighting.ratio import Ratio
from jaxunfold.reweighting.replicas import BACKGROUND, DATA, OTHER_RULE, SIMULATION, poisson_counts

MORE_ITERATIONS = "more_iterations"
HISTORY = "/iterations"  # Beside the families; no name of a user's has a slash.
_LARGEST_LOG = 4.0  # No sample stands for more than 55 events, whatever the bases extrapolate to.

Sums = Float[np.ndarray, "members 2 functions"]


class Plan(NamedTuple):
    """What is left open here is chosen from the data."""

    iterations: int | None
    rule: Rule | None
    replicas: Replicas | None = None
    history: bool = False
    seed: int = 0
    calibrate_apart: bool = False  # If no weight is corrected, store the calibrated ones too.


@dataclass(frozen=True)
class Correction:
    families: Mapping[str, Solution]
    iterations: int
    rule: Rule
    record: Mapping[str, Any] = field(default_factory=dict)

    def normalised(
        self, family: str, weights: Weights, counted: np.ndarray, found: np.ndarray
    ) -> Weights:
        """Some of the rows, if all of them give `found` for weights @ `Corrector.counted`.

        The iterations know the yield better than the sum of unequal weights on random draws does.
        """
        total = self.families[family].total
        scale = np.divide(total, found, out=np.ones(len(total)), where=total * found > 0)
        return np.where(counted > 0, scale[:, None] * weights, weights)


class Corrector:
    """Compares samples of about `events` effective events with a model's references."""

    def __init__(self, references: References, events: float, total: float) -> None:
        self.references, self.events, self.total = references, events, total
        simulation, background = self.nominal = references[NOMINAL][0]
        size = min(events, effective_size(simulation.weights[: simulation.matched]))
        seen = np.hstack([sample.reco for sample in (simulation, background) if sample is not None])
        self.bases = Bases(Basis.fit(seen, size), Basis.fit(simulation.part, size))

    @cached_property
    def _signal_share(self) -> Callable[[Table], np.ndarray]:
        """A classifier finds a background's sharp features, which the bases would round off."""
        simulation, background = self.nominal
        if background is None or not background.weights.sum() > 0:
            return lambda table: np.ones(table.shape[1])

        def named(table: Table) -> dict[str, np.ndarray]:
            return {str(number): column for number, column in enumerate(table)}

        signal = simulation.weights[: simulation.seen]
        signal = signal * (self.total - background.weights.sum()) / signal.sum()
        ratio = Ratio.fit(
            named(np.hstack([simulation.reco, background.reco])),
            np.pad(background.weights, (len(signal), 0)),
            np.pad(signal, (0, len(background.weights))),
        )
        return lambda table: 1 / (1 + ratio(named(table)))

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion(self.nominal, self.bases, self.events, self._signal_share)

    def supports(self, reco: Table) -> np.ndarray:
        """No reweighting of the simulation can describe the other events. They are left out of
        the comparison, which they would distort, and their samples keep their weights."""
        return self.bases.reco.covers(reco)

    def counted(self, reco: Table, efficiency: np.ndarray) -> np.ndarray:
        """How much of each sample's weight counts towards the yield that the iterations find."""
        return self.supports(reco) * reach(efficiency)

    def sums(self, reco: Table, purity: np.ndarray, weights: Weights) -> Sums:
        """All that is needed of some measured events. The sums of a file's chunks add up."""
        design, weights = self.bases.reco(reco).T.astype(np.float64), weights * self.supports(reco)
        return np.stack([weights @ design, (weights * purity) @ design], 1)

    def factors(self, correction: Correction, reco: Table, drawn: Table) -> dict[str, Weights]:
        """By family, what multiplies purity / efficiency for the samples `drawn` for `reco`."""
        design = np.vstack([self.bases.reco(reco), self.bases.part(drawn)])
        share, supported = self._signal_share(reco), self.supports(reco)

        def of(members: Solution) -> Weights:
            coefficients = np.hstack([members.alpha, members.theta + members.beta])
            logs = coefficients.astype(np.float32) @ design
            return np.where(supported, share * np.exp(np.minimum(logs, _LARGEST_LOG)), 1)

        return {family: of(members) for family, members in correction.families.items()}

    def fit(self, sums: Sums, plan: Plan) -> Correction:
        """`sums` holds the data's, then those of their bootstrap replicas."""
        expansion, nominal = self._expansion, _inputs(self.nominal, sums)
        rule, *others = choices.fake_rules(expansion, nominal, plan.rule)
        inputs, bootstraps = _with_bootstraps(nominal, sums, plan)
        removal = Removal(expansion, inputs, rule)
        states, choice, moving = choices.iterate(removal, plan.iterations, [*bootstraps.values()])
        iterations = max(states)
        members = removal.solve(states[iterations])
        families = {
            family: Solution(*(each[rows] for each in members))
            for family, rows in {NOMINAL: slice(1), **bootstraps}.items()
        }

        def alone(
            expansion: Expansion, inputs: Inputs, rule: Rule, count: int = iterations
        ) -> Solution:
            removal = Removal(expansion, inputs, rule)
            return removal.solve(choices.iterate(removal, count).states[count], near=members)

        if plan.replicas is not None:
            if others and iterations and plan.replicas.other_fake_rule:
                families[OTHER_RULE] = alone(expansion, nominal, others[0])
            if moving:
                families[MORE_ITERATIONS] = alone(expansion, nominal, rule, 4 * iterations)
            for family, references in self.references.items():
                if family != NOMINAL:
                    families[family] = _joined(
                        alone(self._expanded(each), _inputs(each, sums), rule)
                        for each in references
                    )
        record: dict[str, Any] = {"fake_rule": rule} if expansion.seen > expansion.matched else {}
        if choice is not None:
            record["iteration_choice"] = choice
        if plan.history and iterations:
            single = Removal(expansion, nominal, rule)
            found = [families[NOMINAL]]
            for state in reversed([*states.values()][:-1]):
                found.insert(0, single.solve(state.nominal(), near=found[0]))
            families[HISTORY] = _joined(found)
            record["iteration_numbers"] = [*states]
        return Correction(families, iterations, rule, record)

    def _expanded(self, reference: Reference) -> Expansion:
        ours, theirs = (
            getattr(each.background, "reco", None) for each in (self.nominal, reference)
        )
        if ours is theirs:
            return self._expansion
        return Expansion(reference, self.bases, self.events, self._signal_share)


def _inputs(reference: Reference, sums: Sums) -> Inputs:
    background = np.zeros(0) if reference.background is None else reference.background.weights
    return Inputs(reference.simulation.weights[None], background[None], sums[:1])


def _with_bootstraps(nominal: Inputs, sums: Sums, plan: Plan) -> tuple[Inputs, dict[str, slice]]:
    """The nominal and then its replicas, and where each family lies among them."""
    if plan.replicas is None:
        return nominal, {}
    sizes = {
        DATA: len(sums) - 1,
        SIMULATION: plan.replicas.simulation_bootstraps,
        BACKGROUND: plan.replicas.background_bootstraps * bool(nominal.background.size),
    }
    ends = 1 + np.cumsum([*sizes.values()])
    places = {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}
    inputs = Inputs(*(np.repeat(each, ends[-1], 0) for each in nominal))
    inputs.sums[places[DATA]] = sums[1:]
    for family, weights in ((SIMULATION, inputs.simulation), (BACKGROUND, inputs.background)):
        for number, row in enumerate(weights[places[family]]):
            row *= poisson_counts(plan.seed, family, number, len(row))
    return inputs, {family: rows for family, rows in places.items() if sizes[family]}


def _joined(members: Iterable[Solution]) -> Solution:
    return Solution(*map(np.concatenate, zip(*members, strict=True)))
