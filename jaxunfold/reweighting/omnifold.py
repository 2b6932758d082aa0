"""OmniFold-HI: unbinned unfolding with fakes, misses, signed weights and absolute yields."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxunfold.analysis.result import Result
from jaxunfold.config.loading import ConfigLike
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.reweighting import arguments, outputs, regions, truth_network
from jaxunfold.reweighting.arguments import Inputs
from jaxunfold.reweighting.campaign import Campaign
from jaxunfold.reweighting.convergence import Spectra
from jaxunfold.reweighting.features import periods
from jaxunfold.reweighting.outcomes import Outcome
from jaxunfold.reweighting.regions import UNSUPPORTED, Region
from jaxunfold.reweighting.replicas import Member
from jaxunfold.reweighting.samples import Samples
from jaxunfold.reweighting.unfolding import Unfolding
from jaxunfold.training.devices import enable_compilation_cache
from jaxunfold.training.workdir import claim, provenance

log = logging.getLogger(__name__)

_REPORTED_SHARE = 1e-3  # Of the measured events, for a region that only the classifier finds.


def omnifold(
    config: ConfigLike | Events | None = None,
    simulation: Events | None = None,
    measured: Events | None = None,
    *,
    background: Events | None = None,
    variations: Mapping[str, Any] | None = None,
    workdir: PathLike | None = None,
    **changes: Any,
) -> Result:
    """Reweight `simulation` until its detector level matches `measured` less the `background`.

    `config` may be left out, and keywords change its settings: `omnifold(mc, data, iterations=5)`.
    `variations` gives each systematic's name one or more simulations, weight arrays or
    `Variation`s. With a `workdir`, a second call resumes a campaign that was interrupted.
    """
    config, *samples = arguments.ordered(config, simulation, measured)
    config, inputs = arguments.for_call(
        config, "omnifold", changes, *samples, background, variations
    )
    unfolding, checksums = OmniFold(config, inputs), inputs.checksums()
    with nullcontext() if workdir is None else claim(workdir, config, checksums) as directory:
        result = unfolding.run(directory)
    return replace(result, metadata={**result.metadata, **provenance(config, checksums)})


class OmniFold(Unfolding):
    def __init__(self, config: ReweightingConfig, inputs: Inputs) -> None:
        encoding = config.network.kind != "mlp"
        samples = Samples.of(*inputs[:3], config.features, encoding)
        if encoding and all(level.jets is None for level in samples.simulation.levels().values()):
            log.warning("The simulation has no constituents, so the classifier is an MLP.")
        self._inputs, self._features = inputs, (*samples.part, *samples.reco)
        self._angles = periods([samples.part, samples.reco], config.periodic)
        outside, found = regions.unsupported(samples, self._angles)
        if not samples.weights.measured[~outside].sum() > 0:
            name = next(iter(found[0].ranges if found else samples.reco))
            raise InputError(
                f"the simulation covers none of the data: its {name} runs from "
                f"{samples.reco[name].min():.4g} to {samples.reco[name].max():.4g} and theirs from "
                f"{samples.measured[name].min():.4g} to {samples.measured[name].max():.4g}. "
                "Check that both samples have the same units and selection."
            )
        found += regions.negative(samples)
        super().__init__(config, samples.without_measured(outside), found, inputs.variations)

    def _of(self, config: ReweightingConfig, simulation: Events, background: Events | None) -> Self:
        inputs = self._inputs.varied(simulation, background)
        return type(self)(config.model_copy(update={"features": self._features}), inputs)

    @cached_property
    def _campaign(self) -> Campaign:
        enable_compilation_cache()
        return Campaign(self.config, self.samples, self._angles, self.members)

    @property
    def spectra(self) -> Spectra:
        return self._campaign.spectra

    @property
    def chunk_size(self) -> int:
        return self._campaign.chunk_size

    def _outcomes(
        self, members: Sequence[Member], iterations: int, directory: Path | None
    ) -> Iterator[Outcome]:
        return self._campaign.run(members, iterations, directory)

    def _histograms(self, members: Sequence[Member]) -> Iterator[np.ndarray]:
        return self._campaign.histograms(members, self.config.max_iterations)

    def _described(self, result: Result, seeds: Sequence[Outcome]) -> Result:
        sparse = self._sparse_regions(seeds[0].details["unsupported"])
        metadata = {
            **result.metadata,
            "method": "omnifold",
            "loss_curves": _loss_curves(seeds, self._campaign.steps),
            "regions": [*result.metadata["regions"], *(region.record() for region in sparse)],
            "notes": [*result.metadata["notes"], *map(str, sparse)],
        }
        scale = self.samples.scale(self.samples.weights)
        return truth_network.attach(
            replace(result, metadata=metadata), self._campaign, seeds, scale
        )

    def _sparse_regions(self, unsupported: np.ndarray) -> list[Region]:
        """Holes in the simulation that no single feature shows."""
        if unsupported.sum() < max(10, _REPORTED_SHARE * len(unsupported)):
            return []
        columns, weights = self.samples.measured, self.samples.weights.measured
        found = [Region.around(UNSUPPORTED, "data", columns, weights, unsupported)]
        outputs.warn(found)
        return found


def _loss_curves(seeds: Sequence[Outcome], steps: list[int]) -> dict[str, list[dict[str, float]]]:
    """Each iteration's mean loss. A classifier that cannot tell its classes apart has 2 ln 2."""
    losses = np.mean([seed.details["losses"] for seed in seeds], axis=0).T.tolist()
    return {
        name: [{"step": number * count, "loss": loss} for number, loss in enumerate(curve, 1)]
        for name, count, curve in zip(("Step I", "Step II"), steps, losses, strict=True)
    }
