"""From weights to the result that OmniFold-HI and IBU both return."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from jaxunfold.analysis import cuts
from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located
from jaxunfold.reweighting.regions import Region
from jaxunfold.reweighting.replicas import DATA, SIMULATION
from jaxunfold.reweighting.samples import Samples

log = logging.getLogger(__name__)


def selected(config: ReweightingConfig, simulation: Events) -> Bool[np.ndarray, " rows"]:
    """The rows that pass at particle level and meet the cuts."""
    with located("config.cuts"):
        rows = cuts.selected(simulation, config.cuts)
        if not rows.any():
            raise InputError("no simulated event passes them. Loosen them.")
    return rows


def warn(regions: Sequence[Region]) -> None:
    for region in regions:
        log.warning("%s", region)


def assemble(
    config: ReweightingConfig,
    samples: Samples,
    history: Float[np.ndarray, "iterations events"],
    replicas: Mapping[str, Float[np.ndarray, "replicas rows"]],
    regions: Sequence[Region],
) -> Result:
    """`history` holds the absolute weights after each iteration."""
    simulation = samples.simulation
    census = simulation.census()
    prior = samples.weights.simulation * samples.scale(samples.weights)
    result = Result(
        part=simulation.part,
        reco=simulation.reco,
        weights=samples.to_rows(history[-1].copy()),
        radius=simulation.radius,
        source=np.arange(len(simulation)),
        replicas=replicas,
        extras={
            "prior_weights": samples.to_rows(prior),
            "iteration_weights": samples.to_rows(history),
        },
    )
    result = cuts.cut(result, *config.cuts)
    part, reco = result.level("part").passed, result.level("reco").passed
    fakes = _share(result.weights, reco & ~part, reco)
    misses = _share(result.weights, part & ~reco, part)
    notes = [f"After {len(history)} iterations, fakes are {fakes:.1%} and misses {misses:.1%}."]
    corrections = {
        "purity": census["fakes"],
        "efficiency": census["misses"],
        "prior_removal": len(history) > 1,
        "background": samples.has_background,
        "negative_weights": any((e.weights < 0).any() for e in (simulation, *samples.observed)),
    }
    data, subtracted = (w.sum() for w in np.split(samples.weights.measured, [samples.data_size]))
    if samples.has_background:
        notes.append(f"A background of {-subtracted / data:.1%} of the data is subtracted.")
    if config.cuts:
        notes.append(f"Cut after unfolding: {', '.join(config.cuts)}.")
    if census["dropped"]:
        notes.append(f"{census['dropped']:,} simulated events pass at neither level: dropped.")
    if lacking := [family for family in (DATA, SIMULATION) if family not in replicas]:
        notes.append(f"The uncertainty is incomplete: there is no {' or '.join(lacking)}.")
    described = {
        "iterations": len(history),
        "corrections": [name for name, applied in corrections.items() if applied],
        "census": census,
        "background_fraction": float(abs(subtracted) / data),
        "fake_fraction": fakes,
        "miss_fraction": misses,
        "regions": [region.record() for region in regions],
        "notes": [*notes, *map(str, regions)],
    }
    return replace(result, metadata={**result.metadata, **described})


def as_variation(result: Result) -> Result:
    """Its rows and weights alone, to be nested in the nominal result."""
    kept = ("fake_fraction", "miss_fraction", "background_fraction", "census", "regions")
    metadata = {key: result.metadata[key] for key in kept}
    return replace(result, replicas={}, extras={}, metadata=metadata)


def _share(weights: np.ndarray, some: np.ndarray, whole: np.ndarray) -> float:
    total = weights[whole].sum()
    return float(weights[some].sum() / total) if total else 0.0
