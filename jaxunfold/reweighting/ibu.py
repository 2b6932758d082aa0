"""Iterative Bayesian unfolding (eq. 4) in any number of dimensions, straight from events.

Only filled bins and filled entries of the response exist, so memory follows the number of events.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxunfold.analysis.binning import default_edges
from jaxunfold.analysis.histograms import checked_edges, find_cells
from jaxunfold.analysis.result import Result
from jaxunfold.config.loading import ConfigLike
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.errors import InputError, located
from jaxunfold.reweighting import arguments, outputs, regions
from jaxunfold.reweighting.arguments import Inputs
from jaxunfold.reweighting.convergence import Spectra
from jaxunfold.reweighting.outcomes import Outcome
from jaxunfold.reweighting.regions import UNSUPPORTED, Region
from jaxunfold.reweighting.replicas import SEED, Member
from jaxunfold.reweighting.samples import Columns, Samples, Weights
from jaxunfold.reweighting.unfolding import Unfolding
from jaxunfold.training.workdir import provenance

Bins = Mapping[str, Any]
_DEFAULTS = {"replicas": {"data_bootstraps": 50, "simulation_bootstraps": 50}}
_NO_NETWORKS = {"seeds": 1, "other_fake_rule": False, "squared_weights": False}
_NONE = -1
_CANCELLED = 1e-12  # A sum of signed weights this far below their size is zero.


def ibu(
    config: ConfigLike | Events | None = None,
    simulation: Events | None = None,
    measured: Events | None = None,
    *,
    bins: Bins | None = None,
    reco_bins: Bins | None = None,
    background: Events | None = None,
    variations: Mapping[str, Any] | None = None,
    **changes: Any,
) -> Result:
    """Unfold the observables in `bins`, which gives each name its edges or a number of bins.

    `reco_bins` does so for the detector level, if it differs. Events outside them count as misses,
    and events outside `bins` as fakes. `background` and `variations` are as for `omnifold`.
    Without a `config` there are 50 bootstraps of each sample.
    """
    config, *samples = arguments.ordered(config, simulation, measured)
    base = arguments.settings(**_DEFAULTS) if config is None else config  # type: ignore[arg-type]
    config, inputs = arguments.for_call(base, "ibu", changes, *samples, background, variations)
    result = IBU(config, inputs, bins, reco_bins).run()
    return replace(result, metadata={**result.metadata, **provenance(config, inputs.checksums())})


class IBU(Unfolding):
    """It takes seconds, so it keeps no members in a workdir."""

    def __init__(
        self,
        config: ReweightingConfig,
        inputs: Inputs,
        bins: Bins | None = None,
        reco_bins: Bins | None = None,
    ) -> None:
        for given in (bins, reco_bins):
            if given is not None and not (isinstance(given, Mapping) and given):
                raise InputError("give the bins by name, such as bins={'pt': [250, 300, 500]}.")
        reco_bins = reco_bins or bins
        names = [*(bins or config.features), *(reco_bins or ())]
        self._inputs = inputs
        self.samples = samples = Samples.of(*inputs[:3], names)
        with located("bins"):
            part_edges = _edges(samples.part, bins or dict.fromkeys(samples.part, config.bins))
        with located("reco_bins"):
            reco_edges = _edges(samples.reco, reco_bins or dict.fromkeys(samples.reco, config.bins))

        # Cause 0 is the fake bin. Effects are numbered over simulation and data together.
        self._cause = np.zeros(len(samples.has_part), np.intp)
        self._cause[samples.has_part] = 1 + _filled_bins(samples.part, part_edges)
        both = {name: np.append(samples.reco[name], samples.measured[name]) for name in reco_edges}
        effects = _filled_bins(both, reco_edges)
        effect = np.full(len(samples.has_reco), _NONE)
        effect[samples.has_reco], self._observed = np.split(effects, [samples.has_reco.sum()])
        self._seen = effect != _NONE
        self._shape = (effects.max() + 1, self._cause.max() + 1)
        self._effect, self._edges = effect[self._seen], (part_edges, reco_edges)
        found = self._check(effect, reco_edges) + regions.negative(samples)
        entries, self._entry = np.unique(
            effect[self._seen] * self._shape[1] + self._cause[self._seen], return_inverse=True
        )
        self._places = np.divmod(entries, self._shape[1])
        self._selected = outputs.selected(config, samples.simulation)[samples.kept]
        rule = "fixed" if config.fakes == "fixed" else "shared"
        replicas = config.replicas.model_copy(update=_NO_NETWORKS)
        config = config.model_copy(update={"replicas": replicas, "fakes": rule})
        super().__init__(config, samples, found, inputs.variations)

    def _of(self, config: ReweightingConfig, simulation: Events, background: Events | None) -> Self:
        return type(self)(config, self._inputs.varied(simulation, background), *self._edges)

    @cached_property
    def spectra(self) -> Spectra:
        """Over the causes, each of which is represented by one of its events."""
        row = np.zeros(self._shape[1], np.intp)
        row[self._cause[self.samples.has_part]] = np.arange(self.samples.has_part.sum())
        edges = self._edges[0]
        return Spectra({name: self.samples.part[name][row[1:]] for name in edges}, edges)

    def _check(self, effect: np.ndarray, edges: Mapping[str, np.ndarray]) -> list[Region]:
        inside = self._observed != _NONE
        if not inside.any():
            ranges = ", ".join(f"{name} {e[0]:g} to {e[-1]:g}" for name, e in edges.items())
            raise InputError(
                f"all measured events are outside the bins ({ranges}). Widen the bins, or give "
                "reco_bins for the detector level."
            )
        if not (self._seen & (self._cause > 0)).any():
            raise InputError("no simulated event is inside the bins at both levels. Widen them.")
        simulation, measured, _ = self.samples.weights
        lacking = inside & ~np.isin(self._observed, effect[simulation != 0])
        if not regions.is_unexplained(self.samples, lacking):
            return []
        share = measured[lacking].sum() / measured[inside].sum()
        if share > 0.5:
            raise InputError(
                f"{share:.0%} of the measured events lie in bins without "
                "a simulated event. Use fewer bins or observables (config.features), and check "
                "the units."
            )
        columns = {name: self.samples.measured[name] for name in edges}
        return [Region.around(UNSUPPORTED, "data", columns, measured, lacking)]

    def _iterations(self, weights: Weights, rule: str) -> Iterator[Float[np.ndarray, " causes"]]:
        """The factor on each cause bin's simulated weight, iteration by iteration."""
        entries = np.bincount(self._entry, weights.simulation[self._seen])
        response = sparse.coo_array((entries, self._places), self._shape)
        if weights.pseudo_data is None:
            data = np.bincount(self._observed + 1, weights.measured, self._shape[0] + 1)[1:]
        else:
            data = np.bincount(self._effect, weights.pseudo_data[self._seen], self._shape[0])
        seen, sizes = response.sum(0), abs(response)
        # A cause that the detector never sees keeps its prior.
        usable = np.abs(seen) > _CANCELLED * sizes.sum(0)
        prior = self.samples.scale(weights)
        factors = np.full(self._shape[1], prior)
        while True:
            folded = response @ factors
            cancels = np.abs(folded) <= _CANCELLED * (sizes @ np.abs(factors))
            omega = np.divide(data, folded, out=np.zeros(len(data)), where=~cancels)
            factors = factors * np.divide(omega @ response, seen, np.ones(len(seen)), where=usable)
            if rule == "fixed":
                # What fixed fakes may not take up goes to the other causes.
                factors *= 1 + seen[0] * (factors[0] - prior) / np.sum(seen[1:] * factors[1:])
                factors[0] = prior
            yield factors

    def _unfolded(self, member: Member) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each iteration's factors on the scaled simulation, and its histograms."""
        weights = member.weights(self.samples, self.config.seed)
        scale = self.samples.scale(weights)
        prior = np.bincount(self._cause, weights.simulation * self._selected)
        for factors in self._iterations(weights, member.fake_rule(self.config.fakes)):
            yield factors / scale, self.spectra((prior * factors)[1:])

    def _histograms(self, members: Sequence[Member]) -> Iterator[np.ndarray]:
        runs = map(self._unfolded, members)
        return (
            np.stack([histograms for _, histograms in step]) for step in zip(*runs, strict=True)
        )

    def _outcomes(
        self, members: Sequence[Member], iterations: int, directory: Path | None
    ) -> Iterator[Outcome]:
        # An event outside the bins at both levels takes no part, and keeps its prior.
        idle = ~self._seen & (self._cause == 0)
        for member in members:
            factors, histograms = zip(*islice(self._unfolded(member), iterations), strict=True)
            kept = np.stack(factors if member.family == SEED else factors[-1:])
            ratios = kept[:, self._cause]
            ratios[:, idle] = 1
            yield Outcome(ratios, np.stack(histograms), {})

    def _described(self, result: Result, seeds: Sequence[Outcome]) -> Result:
        bins = dict(zip(LEVELS, map(_listed, self._edges), strict=True))
        notes = [
            *result.metadata["notes"],
            f"IBU unfolded {', '.join(bins['part'])}; all fakes share one bin.",
        ]
        metadata = {**result.metadata, "method": "ibu", "bins": bins, "notes": notes}
        return replace(result, metadata=metadata)


def _edges(columns: Columns, bins: Bins) -> dict[str, np.ndarray]:
    edges = {}
    for name, given in bins.items():
        if name not in columns:
            raise InputError(f"this level has no {name!r}. Give bins and reco_bins separately.")
        if isinstance(given, int | np.integer) and given > 0:
            # Open-ended outer bins, so that nothing overflows.
            given = [-np.inf, *default_edges(columns[name], int(given))[1:-1], np.inf]
        edges[name] = checked_edges(given)
    return edges


def _listed(edges: Mapping[str, np.ndarray]) -> dict[str, list[float | None]]:
    """For JSON, which has no infinity."""
    return {
        name: [float(e) if np.isfinite(e) else None for e in axis] for name, axis in edges.items()
    }


def _filled_bins(columns: Columns, edges: Mapping[str, np.ndarray]) -> Int[np.ndarray, " rows"]:
    """Each row's number among the bins that hold a row, or _NONE if it is outside them."""
    cells = [find_cells([columns[name]], [axis]) for name, axis in edges.items()]
    sizes = [len(axis) - 1 for axis in edges.values()]
    inside = np.all([cell < size for cell, size in zip(cells, sizes, strict=True)], axis=0)
    number = np.zeros(inside.sum(), np.int64)
    for cell, size in zip(cells, sizes, strict=True):
        # Renumbering after each axis keeps the numbers small in any dimension.
        number = np.unique(number * size + cell[inside], return_inverse=True)[1]
    found = np.full(len(inside), _NONE)
    found[inside] = number
    return found
