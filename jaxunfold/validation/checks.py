"""Every check of one measurement."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxunfold.analysis import cuts
from jaxunfold.analysis.comparison import Comparison
from jaxunfold.analysis.measurement import Measurement
from jaxunfold.analysis.result import Result
from jaxunfold.config.schema import Validation
from jaxunfold.data.events import Events
from jaxunfold.errors import DivergenceError, InputError
from jaxunfold.reweighting.replicas import BOOTSTRAPS, DATA
from jaxunfold.validation import iterations, support, two_sample
from jaxunfold.validation.closure import Closure
from jaxunfold.validation.observables import Observables, difference, reweighted
from jaxunfold.validation.pseudo_data import PseudoData
from jaxunfold.validation.refolding import Refolding, refolded_weights
from jaxunfold.validation.rehearsals import ByReweighting, BySampling, Rehearsal
from jaxunfold.validation.two_sample import Separation

log = logging.getLogger(__name__)


class Checks:
    """Each runs when it is first asked for. A `directory` keeps the unfolded pseudo-data."""

    def __init__(
        self, measurement: Measurement, settings: Validation, directory: Path | None = None
    ) -> None:
        self.measurement, self._settings, self._directory = measurement, settings, directory
        self._result = measurement.result
        self._seed = self._result.provenance["seed"] or 0
        self._comparison = Comparison(self._result, measurement.measured)
        self._simulation = Result.from_events(measurement.simulation)
        given = self._comparison.detector, measurement.background
        self._observed = [Result.from_events(each) for each in given if each is not None]
        self.observables = Observables(self._result, self._simulation, self._observed)
        self.unfolded = self.observables.table(self._result, "part")
        self.notes: list[str] = []

    @cached_property
    def against_truth(self) -> Closure | None:
        """If the measured file is pseudo-data with a particle level."""
        comparison = self._comparison
        if comparison.truth is None or not self.observables.covers(comparison.truth, "part"):
            return None
        truth, replicas = self.observables.table(comparison.truth, "part"), {}
        counts = self._result.extras.get(f"{DATA}_counts")
        if counts is not None and counts.shape[1] == len(self.measurement.measured):
            counts = counts if comparison.rows is None else counts[:, comparison.rows]
            replicas[DATA] = counts * np.float32(truth.weights)
        truth = Result(truth.part, None, truth.weights, source=comparison.rows, replicas=replicas)
        return Closure(self.observables, self.unfolded, truth)

    @cached_property
    def pseudo_data(self) -> PseudoData | None:
        given, toys = self.measurement, self._settings.toys
        rehearsal: Rehearsal
        if self._comparison.is_reweighted:
            # No more than the measurement's own bootstraps, so that the check costs less than it.
            toys = min(toys, sum(len(self._result.replicas.get(each, ())) for each in BOOTSTRAPS))
            size = int(self._observed[0].level("reco").passed.sum())
            rehearsal = ByReweighting(self._result, self._simulation, size, self._directory)
        elif given.pseudo_data is not None and given.rehearse is not None:
            rehearsal = BySampling(given.pseudo_data, given.rehearse, self._seed)
        else:
            self.notes.append("No pseudo-data were unfolded: that needs held-out simulated events.")
            return None
        if rehearsal.pseudo_data.effective_size() < two_sample.FEWEST_EVENTS:
            self.notes.append("No pseudo-data were unfolded: the samples are too small.")
            return None
        log.info("Validating on %s events of pseudo-data.", f"{len(rehearsal.pseudo_data):,}")
        recorded, stresses = self._result.provenance, self._settings.stresses
        try:
            return PseudoData.unfold(rehearsal, self.observables, recorded, stresses, toys)
        except (InputError, DivergenceError) as error:
            # A finding about the method, which must not cost the measurement its report.
            self.notes.append(f"The pseudo-data could not be unfolded: {error}")
            return None

    @cached_property
    def refolding(self) -> Refolding:
        data, *background = self._seen
        if background:
            data = replace(difference(data, *background), source=None)
        reco = self._bare(self._simulation, "reco")
        weights = self._result.weights
        if not self._comparison.is_reweighted:
            seen, total = reco.level("reco").passed, data.total("reco")
            weights = refolded_weights(self.unfolded, self._part, seen, total, self._seed)
        prior = reweighted(reco, reco.weights * data.total("reco") / reco.total("reco"))
        return Refolding(self.observables, data, reweighted(reco, weights), prior)

    @cached_property
    def separations(self) -> dict[str, Separation]:
        """The data against the "prior" and the "refolded" result, and the "truth" against it."""
        folded = self.refolding
        pairs = {"prior": (folded.data, folded.prior), "refolded": (folded.data, folded.refolded)}
        if self.against_truth is not None:
            pairs["truth"] = self.against_truth.truth, self.unfolded
        found = {key: two_sample.separate(*pair, self._seed) for key, pair in pairs.items()}
        return {key: each for key, each in found.items() if each is not None}

    @cached_property
    def numbers(self) -> dict[str, Any]:
        """As `validation` in metrics.json. A check that does not apply is None."""
        truth, pseudo, folded = self.against_truth, self.pseudo_data, self.refolding
        regions = self._result.metadata.get("regions")
        if regions is None:
            regions = support.find_regions(self._part, folded.prior, *self._seen)
        rows = {"part": self.unfolded}
        if self._comparison.is_reweighted:
            rows["reco"] = folded.refolded
        targets = {"part": truth.truth if truth else None, "reco": folded.data}
        histories = pseudo.histories if pseudo else {}
        scored = self.separations.get("prior")
        return {
            "truth": truth and truth.numbers(),
            "pseudo_data": pseudo and pseudo.numbers(),
            "stresses": [*map(pseudo.stress_numbers, pseudo.stresses)] if pseudo else [],
            "refolded": folded.numbers(),
            "two_sample": {key: each.numbers() for key, each in self.separations.items()},
            "effective_sizes": support.effective_sizes(self.unfolded, self.observables),
            "support": support.missing(folded.data, folded.prior, regions, scored),
            "iterations": iterations.follow(
                self._result, rows, targets, histories, self.observables
            ),
            "notes": self.notes,
        }

    @cached_property
    def _part(self) -> Result:
        conditions = self._result.provenance["cuts"]
        return self._bare(cuts.cut(self._simulation, *conditions), "part")

    @cached_property
    def _seen(self) -> list[Result]:
        """The data's table, and then any background's."""
        return [self._bare(each, "reco") for each in self._observed]

    def _bare(self, events: Events, level: str) -> Result:
        """Its table with the nominal weights alone, each row an event of its own."""
        table = self.observables.table(events, level)
        return Result(table.part, table.reco, table.weights)
