"""From weights to the result that OmniFold-HI and IBU both return."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxunfold.analysis import cuts
from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located
from jaxunfold.reweighting.regions import Region
from jaxunfold.reweighting.replicas import DATA, SIMULATION
from jaxunfold.reweighting.samples import Samples

log = logging.getLogger(__name__)


def check_cuts(config: ReweightingConfig, simulation: Events) -> None:
    with located("config.cuts"):
        if not cuts.selected(simulation, config.cuts).any():
            raise InputError("no simulated event passes them. Loosen them.")


def warn(regions: Sequence[Region]) -> None:
    for region in regions:
        log.warning("%s", region)


def assemble(
    config: ReweightingConfig,
    samples: Samples,
    history: Float[np.ndarray, "iterations events"],
    replicas: Mapping[str, Float[np.ndarray, "replicas events"]],
    regions: Sequence[Region],
    metadata: Mapping[str, Any],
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
        replicas={family: samples.to_rows(values) for family, values in replicas.items()},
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
    if config.cuts:
        notes.append(f"Cut after unfolding: {', '.join(config.cuts)}.")
    if census["dropped"]:
        notes.append(f"{census['dropped']:,} simulated events pass at neither level: dropped.")
    if lacking := [family for family in (DATA, SIMULATION) if family not in replicas]:
        notes.append(f"The uncertainty is incomplete: there is no {' or '.join(lacking)}.")
    described = {
        **metadata,
        "iterations": len(history),
        "census": census,
        "fake_fraction": fakes,
        "miss_fraction": misses,
        "regions": [region.record() for region in regions],
        "notes": [*notes, *metadata.get("notes", ()), *map(str, regions)],
    }
    return replace(result, metadata={**result.metadata, **described})


def _share(weights: np.ndarray, some: np.ndarray, whole: np.ndarray) -> float:
    total = weights[whole].sum()
    return float(weights[some].sum() / total) if total else 0.0


def with_weights(result: Result, weights: Float[np.ndarray, " rows"]) -> Result:
    """The result's events under other weights, such as an earlier iteration's."""
    return Result(part=result.part, reco=result.reco, weights=weights, radius=result.radius)
