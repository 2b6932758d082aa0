"""One model applied to one measured sample, in passes whose memory does not grow with it.

The first pass checks and counts the events, the second sums what prior removal needs of them,
and the third draws and weights the samples.
"""

import logging
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple, Self

import numpy as np

from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import Events
from jaxunfold.errors import DivergenceError, InputError
from jaxunfold.generative import notes
from jaxunfold.generative.chain import Chain
from jaxunfold.generative.correction import HISTORY, Correction, Corrector, Plan
from jaxunfold.generative.reference import NOMINAL, References, Sample
from jaxunfold.generative.sampler import CHUNK_ROWS, Draws, Sampler
from jaxunfold.generative.tables import TableChain
from jaxunfold.reweighting.replicas import DATA, SEED, replica_stream
from jaxunfold.training.progress import progress_bar

_UNITERATED, _CALIBRATED = "/uniterated", "/calibrated"
_SPOOL_BYTES = 2**27

Families = dict[str, np.ndarray]  # Weights, [members, rows].

log = logging.getLogger(__name__)


class Tally(NamedTuple):
    rows: int
    passed: int
    total: float
    squares: float

    @classmethod
    def of(cls, chain: Chain | TableChain, measured: Chunked) -> Self:
        """Finds a bad row in seconds, where sampling would reach it after hours."""
        sums = np.zeros(4)
        for events, rows in measured:
            chain.check_measured(events, rows)
            weights = events.weights[events.level("reco").passed]
            sums += len(events), len(weights), weights.sum(), weights @ weights
        if not sums[1]:
            raise InputError(
                "no event passed at detector level. Check reco/passed and reco/counts."
            )
        return cls(int(sums[0]), int(sums[1]), float(sums[2]), float(sums[3]))

    def effective_events(self, background: float = 0) -> float:
        return (self.total - background) ** 2 / self.squares if self.squares else 0.0

    def check_background(self, total: float) -> None:
        if not total < self.total:
            raise InputError(
                f"the background's weights add up to {total:g} and the measured ones to "
                f"{self.total:g}. Give the background that is expected in these events, in the "
                "units of their weights."
            )


def background_total(background: Sample | None) -> float:
    return 0.0 if background is None else float(background.weights.sum())


class Unfolding:
    """Fits the `correction` on construction, and `chunks` then gives the result.

    With the prior kept, no background, and neither variations nor `rivals` (other models) to
    compare with, there is none: samples are weighted by purity / efficiency alone.
    """

    def __init__(
        self,
        sampler: Sampler,
        references: References,
        measured: Chunked,
        tally: Tally,
        plan: Plan,
        rivals: bool = False,
    ) -> None:
        self.sampler, self.measured, self.tally, self.plan = sampler, measured, tally, plan
        simulation, background = self.nominal = references[NOMINAL][0]
        for members in references.values():
            for member in members:
                if member.background is not None:
                    tally.check_background(background_total(member.background))
        self.events = tally.effective_events(background_total(background))
        self.correction: Correction | None = None
        self.bootstraps, self.unsupported = 0, 0.0
        self.too_few = plan.iterations != 0 and not notes.enough(self.events, simulation)
        self._compared = background is not None or len(references) > 1 or rivals
        self._calibration: Correction | None = None
        if tally.total and (self._compared or (plan.iterations != 0 and not self.too_few)):
            self._fit(references)
        elif plan.calibrate_apart and notes.enough(self.events, simulation):
            self.corrector = Corrector(references, np.inf, tally.total)
            self._calibration = self.corrector.fit(self._sums()[0], Plan(0, plan.rule))

    def _sums(self) -> tuple[np.ndarray, float]:
        """What the corrector needs of the measured events, and the weight that it leaves out."""
        log.info("Comparing %d events with the simulation.", self.tally.passed)
        sums, unsupported = np.zeros(1), 0.0
        for chunk, _, weights in self._pieces():
            reco = chunk.level("reco")
            table, weights = self.sampler.chain.summarise("reco", reco), weights[:, reco.passed]
            sums = sums + self.corrector.sums(
                table, self.sampler.probability("purity", reco), weights
            )
            unsupported += float(weights[0] @ ~self.corrector.supports(table))
        return sums, unsupported

    def _fit(self, references: References) -> None:
        plan = self.plan._replace(iterations=0) if self.too_few else self.plan
        # A prior that is kept needs no fineness from the data, only from the simulation.
        events = np.inf if plan.iterations == 0 else self.events
        self.corrector = Corrector(references, events, self.tally.total)
        self.bootstraps = plan.replicas.data_bootstraps if plan.replicas else 0
        sums, self.unsupported = self._sums()
        signal = self.tally.total - background_total(self.nominal.background)
        self.events *= max(1 - self.unsupported / signal, 0)
        if plan.iterations != 0 and not notes.enough(self.events, self.nominal.simulation):
            self.too_few, plan = True, plan._replace(iterations=0)
        if self.events >= 0.5 and (self._compared or not self.too_few):
            self.correction = self.corrector.fit(sums, plan)
        else:
            self.bootstraps = 0

    def _pieces(self) -> Iterator[tuple[Events, np.ndarray, np.ndarray]]:
        """Events, their rows, and their weights in the nominal and in each bootstrap replica."""
        streams = [replica_stream(self.plan.seed, DATA, n) for n in range(self.bootstraps)]
        for chunk, rows in self.measured:
            for start in range(0, len(rows), CHUNK_ROWS):
                span = slice(start, start + CHUNK_ROWS)
                size = len(rows[span])
                counts = np.stack([np.ones(size), *(each.poisson(1, size) for each in streams)])
                if chunk.level("reco").passed[span].any():
                    yield chunk[span], rows[span], counts * chunk.weights[span]

    def _weighted(self, draws: Draws, weights: np.ndarray) -> tuple[Families, np.ndarray]:
        """The rows' weights from those of their events, and how they count towards the yield."""
        weights = weights[:, draws.event] * (draws.purity / draws.efficiency)
        if (correction := self.correction or self._calibration) is None:
            return {NOMINAL: weights}, np.ones(len(draws.event))
        _, first, again = np.unique(draws.event, return_index=True, return_inverse=True)
        reco = self.sampler.chain.summarise("reco", draws.reco[first])[:, again]
        drawn = self.sampler.chain.summarise("part", draws.part)
        found = {
            family: factors * (weights[1:] if family == DATA else weights[0])
            for family, factors in self.corrector.factors(correction, reco, drawn).items()
        }
        if not all(np.isfinite(each).all() for each in found.values()):
            raise DivergenceError(
                "prior removal gave weights that are not finite. Check the simulation for a few "
                "events with extreme or cancelling weights."
            )
        found |= {_UNITERATED: weights[:1]} if HISTORY in found else {}
        if self.correction is None:
            found = {NOMINAL: weights, _CALIBRATED: found[NOMINAL]}
        return found, self.corrector.counted(reco, draws.efficiency)

    def _drawn(self, samples: int) -> Iterator[tuple[Events, Families, np.ndarray]]:
        with progress_bar("unfolding", "sample", self.tally.passed * samples) as bar:
            for events, rows, weights in self._pieces():
                reco = events.level("reco")
                for draws in self.sampler.draw(reco, rows, self.plan.seed, range(samples)):
                    source = rows[draws.event]
                    unfolded = Events(draws.part, draws.reco, radius=events.radius, source=source)
                    yield unfolded, *self._weighted(draws, weights / samples)
                    bar.update(len(source))

    def _normalised(self, samples: int, scratch: Path | None) -> Iterator[tuple[Events, Families]]:
        """The yield is known once the last sample is drawn, so all wait in a scratch file."""
        if (correction := self.correction) is None:
            yield from (piece[:2] for piece in self._drawn(samples))
            return
        totals, count = dict.fromkeys(correction.families, np.zeros(1)), 0
        with SpooledTemporaryFile(_SPOOL_BYTES, dir=str(scratch) if scratch else None) as spool:
            for events, weights, counted in self._drawn(samples):
                pickle.dump((events, weights, counted), spool)
                totals = {name: total + weights[name] @ counted for name, total in totals.items()}
                count += 1
            spool.seek(0)
            for _ in range(count):
                events, weights, counted = pickle.load(spool)
                for name, total in totals.items():
                    weights[name] = correction.normalised(name, weights[name], counted, total)
                yield events, weights

    def chunks(
        self, samples: int, metadata: Mapping[str, Any], scratch: Path | None = None
    ) -> Iterator[Events]:
        """The result. Its last chunk holds the metadata, which extends the model's."""
        described = {**metadata, "seed": int(self.plan.seed), "samples": int(samples)}
        described |= self._record(metadata)
        kept: dict[str, list[np.ndarray]] = {HISTORY: [], _UNITERATED: [], _CALIBRATED: []}
        left = self.tally.passed * samples
        for events, weights in self._normalised(samples, scratch):
            nominal = weights.pop(NOMINAL)[0]
            for name in kept.keys() & weights.keys():
                kept[name].append(weights.pop(name))
            if SEED in metadata.get("members", ()) and self.plan.replicas is not None:
                weights[SEED] = nominal[None]  # The nominal is one of the seeds.
            replicas = {family: each.astype(np.float32) for family, each in weights.items()}
            extras, left = {}, left - len(events)
            if not left and kept[HISTORY]:
                extras["iteration_weights"] = np.hstack(kept[HISTORY])
                extras["uniterated_weights"] = np.hstack(kept[_UNITERATED])[0]
            if not left and kept[_CALIBRATED]:
                extras["calibrated_weights"] = np.hstack(kept[_CALIBRATED])[0]
            yield replace(
                events, weights=nominal, replicas=replicas, extras=extras, metadata=described
            )

    @property
    def iterations(self) -> int:
        return 0 if self.correction is None else self.correction.iterations

    def _record(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        subtracted = self.correction is not None and self.nominal.background is not None
        applied = {"prior_removal": self.iterations, "background": subtracted}
        record = {
            **({} if self.correction is None else self.correction.record),
            "events": {
                "unfolded": self.tally.passed,
                "skipped": self.tally.rows - self.tally.passed,
            },
            "effective_events": self.events,
            "iterations": self.iterations,
            "prior": "removed"
            if self.iterations
            else "kept: too few events"
            if self.too_few
            else "kept",
            "corrections": [
                *metadata["corrections"],
                *(name for name, on in applied.items() if on),
            ],
        }
        if self.unsupported:
            record["unsupported_share"] = self.unsupported / self.tally.total
        if subtracted:
            record["background_weight"] = background_total(self.nominal.background)
        return record | {
            "notes": notes.of(
                {**metadata, **record}, self.nominal.simulation, self.correction is not None
            )
        }
