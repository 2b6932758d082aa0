"""OmniFold-HI: unbinned unfolding with fakes, misses, signed weights and absolute yields."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxunfold.analysis.histograms import SQUARED_WEIGHTS
from jaxunfold.analysis.result import Result
from jaxunfold.config.loading import ConfigLike
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.reweighting import arguments, fake_rules, outputs, regions, replicas, truth_network
from jaxunfold.reweighting.campaign import Campaign, Outcome
from jaxunfold.reweighting.features import periods
from jaxunfold.reweighting.regions import UNSUPPORTED, Region
from jaxunfold.reweighting.samples import Samples
from jaxunfold.training.devices import enable_compilation_cache
from jaxunfold.training.workdir import claim, provenance

_REPORTED_SHARE = 1e-3  # Of the measured events, for a region that only the classifier finds.


def omnifold(
    config: ConfigLike | Events | None = None,
    simulation: Events | None = None,
    measured: Events | None = None,
    *,
    workdir: PathLike | None = None,
    **changes: Any,
) -> Result:
    """Reweight `simulation` until its detector level matches that of `measured`.

    `config` may be left out, and keywords change its settings: `omnifold(mc, data, iterations=5)`.
    With a `workdir`, a second call resumes a campaign that was interrupted.
    """
    config, simulation, measured = arguments.ordered(config, simulation, measured)
    config = arguments.for_call(config, "omnifold", changes)
    unfolding = OmniFold(config, simulation, measured)
    checksums = {}
    if workdir is not None:
        checksums = {"simulation": simulation.checksum(), "measured": measured.checksum()}
    with nullcontext() if workdir is None else claim(workdir, config, checksums) as directory:
        result = unfolding.run(directory)
    return replace(result, metadata={**result.metadata, **provenance(config, checksums)})


class OmniFold:
    """Building one checks the inputs; `run` trains."""

    def __init__(self, config: ReweightingConfig, simulation: Events, measured: Events) -> None:
        samples = Samples.of(simulation, measured, config.features)
        outputs.check_cuts(config, simulation)
        self.config = config
        self._angles = periods([samples.part, samples.reco], config.periodic)
        outside, found = regions.unsupported(samples, self._angles)
        if not samples.weights.measured[~outside].sum() > 0:
            name = next(iter(found[0].ranges))
            raise InputError(
                f"the simulation covers none of the data: its {name} runs from "
                f"{samples.reco[name].min():.4g} to {samples.reco[name].max():.4g} and theirs from "
                f"{samples.measured[name].min():.4g} to {samples.measured[name].max():.4g}. "
                "Check that both samples have the same units and selection."
            )
        self._regions = found + regions.negative(samples)
        self._samples = samples.without_measured(outside)

    def run(self, workdir: Path | None = None) -> Result:
        config, samples = self.config, self._samples
        outputs.warn(self._regions)
        enable_compilation_cache()
        campaign = Campaign(config, samples, self._angles)
        members = replicas.members(config.replicas, has_fakes=not samples.has_part.all())
        outcomes = campaign.run(members, workdir and workdir / "checkpoints")
        seeds, others = outcomes[: config.replicas.seeds], outcomes[config.replicas.seeds :]
        mean: np.ndarray = np.stack([seed.ratios for seed in seeds]).mean(0, np.float64)
        scale = samples.scale(samples.weights)
        prior = samples.weights.simulation * scale

        # The other members vary the first seed. This moves them over to the mean of all seeds.
        first = seeds[0].ratios[-1]
        recentre = np.divide(mean[-1], first, out=np.ones(len(first)), where=first > 0)
        families = {replicas.SEED: [prior * seed.ratios[-1] for seed in seeds]} if seeds[1:] else {}
        for outcome, member in zip(others, members[len(seeds) :], strict=True):
            drawn = member.weights(samples, config.seed)
            weights = drawn.simulation * samples.scale(drawn) * outcome.ratios[-1]
            weights = np.sqrt(weights) if member.family == SQUARED_WEIGHTS else weights * recentre
            families.setdefault(member.family, []).append(weights.astype(np.float32))
        other_rule = families.pop(replicas.OTHER_RULE, None)

        result = outputs.assemble(
            config,
            samples,
            prior * mean,
            {family: np.array(rows, np.float32) for family, rows in families.items()},
            self._regions + self._sparse_regions(seeds[0]),
            {"method": "omnifold", "loss_curves": _loss_curves(seeds, campaign.steps)},
        )
        result = truth_network.attach(result, campaign, seeds, scale)
        if other_rule is None:
            return result
        return fake_rules.attach(result, config.fakes, samples.to_rows(other_rule[0]))

    def _sparse_regions(self, outcome: Outcome) -> list[Region]:
        """Holes in the simulation that no single feature shows."""
        if outcome.unsupported.sum() < max(10, _REPORTED_SHARE * len(outcome.unsupported)):
            return []
        columns, weights = self._samples.measured, self._samples.weights.measured
        found = [Region.around(UNSUPPORTED, "data", columns, weights, outcome.unsupported)]
        outputs.warn(found)
        return found


def _loss_curves(seeds: list[Outcome], steps: list[int]) -> dict[str, list[dict[str, float]]]:
    """Each iteration's mean loss. A classifier that cannot tell its classes apart has 2 ln 2."""
    losses = np.mean([seed.losses for seed in seeds], axis=0).T.tolist()
    return {
        name: [{"step": number * count, "loss": loss} for number, loss in enumerate(curve, 1)]
        for name, count, curve in zip(("Step I", "Step II"), steps, losses, strict=True)
    }
