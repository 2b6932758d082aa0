"""What a generative result tells its reader about how it was made, and what it leaves out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxunfold.generative.prior import RARELY_SEEN
from jaxunfold.generative.reference import Sample
from jaxunfold.reweighting.replicas import SEED

_FEWEST_EVENTS = 200  # Effective ones, measured or simulated. Fewer leave the prior as it is.
_FAKES = {
    "fixed": "Fakes keep their simulated shape and share of the total.",
    "shared": "Fakes keep their simulated shape; their number is fitted.",
    "purity": "Fakes keep their simulated share at each detector-level value.",
}


def enough(measured: float, simulation: Sample) -> bool:
    return min(measured, simulation.matched) >= _FEWEST_EVENTS


def of(metadata: Mapping[str, Any], simulation: Sample, has_replicas: bool) -> list[str]:
    notes = [_prior(metadata, simulation)]
    if metadata["iterations"] and "fake_rule" in metadata:
        notes.append(_FAKES[metadata["fake_rule"]])
    if "background_weight" in metadata:
        notes.append(f"A background of weight {metadata['background_weight']:.6g} was subtracted.")
    by_chance = 2 * len(simulation.reco) / simulation.seen
    if (beyond := metadata.get("unsupported_share", 0)) > 0.002 + 2 * by_chance:
        notes.append(
            f"{beyond:.1%} of the measured weight lies beyond the simulation's range in some "
            "observable. There the networks extrapolate and the prior is kept."
        )
    truth = abs(np.delete(simulation.weights, slice(simulation.matched, simulation.seen)))
    if (rare := truth @ (simulation.efficiency < RARELY_SEEN) / truth.sum()) > 0.001:
        notes.append(
            f"{rare:.1%} of the simulated truth has an efficiency below {RARELY_SEEN:.0%}. "
            "The result has few or no samples there, and may lack that yield."
        )
    if not has_replicas:
        notes.append("The uncertainty is the measured sample's counting error alone.")
    elif SEED not in metadata.get("members", ()):
        notes.append("The uncertainty leaves out the training seed: replicas.seeds is 1.")
    return notes


def _prior(metadata: Mapping[str, Any], simulation: Sample) -> str:
    if metadata["prior"] == "kept":
        return "The result carries the simulation's prior: no prior removal was applied."
    if not metadata["iterations"]:
        return (
            f"The result carries the simulation's prior: {metadata['effective_events']:.0f} "
            f"effective measured and {simulation.matched} simulated events are too few to remove "
            f"it, which takes {_FEWEST_EVENTS} of each."
        )
    choice = metadata.get("iteration_choice")
    unsettled = choice is not None and choice["values"][-1] > choice["threshold"]
    return f"The prior was removed in {metadata['iterations']} iterations." + unsettled * (
        " They had not settled: the simulation may not describe the data."
    )
