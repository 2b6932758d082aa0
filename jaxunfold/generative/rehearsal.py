"""Unfolding the same pseudo-data under many weights, for closure tests and toys."""

import numpy as np

from jaxunfold.analysis.histograms import effective_size
from jaxunfold.analysis.measurement import Trial
from jaxunfold.analysis.result import Result
from jaxunfold.data.events import Events, Level
from jaxunfold.generative.correction import HISTORY, Corrector, Plan
from jaxunfold.generative.reference import NOMINAL, Reference, Sample
from jaxunfold.generative.sampler import Sampler


def rehearse(
    model: Sampler, simulation: Sample, pseudo_data: Events, samples: int, plan: Plan
) -> Trial:
    """Draws the samples once. A trial only weights them, and has no randomness of its own."""
    reco = pseudo_data.level("reco")
    pieces = [*model.draw(reco, np.arange(len(reco)), plan.seed, range(samples))]
    source = np.concatenate([each.event for each in pieces])
    purity = np.concatenate([each.purity for each in pieces])
    efficiency = np.concatenate([each.efficiency for each in pieces])
    factor = purity / efficiency / samples
    part = Level.concatenate([each.part for each in pieces])

    seen_rows = reco[source]

    def result(weights: np.ndarray, **extras: np.ndarray) -> Result:
        return Result(part, seen_rows, weights, pseudo_data.radius, source, extras=extras)

    if not plan.iterations:
        return lambda weights, toy: result(weights[source] * factor)

    # Pseudo-data hold no background.
    size = effective_size(pseudo_data.weights[reco.passed])
    corrector = Corrector({NOMINAL: [Reference(simulation)]}, size, 1)
    seen, drawn = model.chain.summarise("reco", reco), model.chain.summarise("part", part)
    repeated = np.repeat(seen, samples, 1)
    counted = corrector.counted(repeated, efficiency)

    def trial(weights: np.ndarray, toy: int) -> Result:
        sums = corrector.sums(seen, purity[::samples], weights[None, reco.passed])
        correction = corrector.fit(sums, plan)
        found = corrector.factors(correction, repeated, drawn)[HISTORY] * weights[source] * factor
        found = correction.normalised(HISTORY, found, counted, found @ counted)
        return result(found[-1], iteration_weights=found)

    return trial
