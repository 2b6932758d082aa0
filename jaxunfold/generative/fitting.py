"""Train the three stages, and the corrections for fakes and misses, on a simulation."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxunfold.batches import Examples
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import ConfigLike, validate
from jaxunfold.config.schema import Data
from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.generative import acceptance
from jaxunfold.generative.chain import Chain, check_jets
from jaxunfold.generative.features import Observed
from jaxunfold.generative.feeding import stage_data
from jaxunfold.generative.jets import pt_offset
from jaxunfold.generative.model import Model
from jaxunfold.generative.scaling import Scalers
from jaxunfold.generative.shards import Shards, Survey, is_matched
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.training.devices import enable_compilation_cache
from jaxunfold.training.logs import Record
from jaxunfold.training.workdir import claim, provenance, scratch

_FEWEST_EVENTS = 10
_CURVE_POINTS = 200

log = logging.getLogger(__name__)


def fit(
    config: ConfigLike | Events | None = None,
    simulation: Events | None = None,
    workdir: PathLike | None = None,
) -> Model:
    """Train a generative model on `simulation`, or else on the config's `data.simulation`.

    `fit(simulation)` takes the quick preset that suits the jets' multiplicity. With a `workdir`
    the run is logged, can resume, and leaves the model there.
    """
    if isinstance(config, Events):
        config, simulation = None, config
    if config is None:
        if simulation is None:
            raise InputError("fit needs a simulation, a config or both.")
        config = "top" if simulation.jets("part").counts.mean() > 50 else "zjets"
    settings = validate(config, GenerativeConfig)
    sample = Chunked.of(settings.data.simulation if simulation is None else simulation)
    if simulation is not None:
        settings = settings.model_copy(update={"data": Data(simulation="(in memory)")})
    checksums = {"simulation": sample.summary.checksum}
    trainer = Trainer(settings, sample)
    with nullcontext() if workdir is None else claim(workdir, settings, checksums) as directory:
        return trainer.train(checksums, directory)


def check_chunk(events: Events, rows: np.ndarray, level: str) -> None:
    """`check_jets`, naming the row in the input although others were split off."""
    counts = events.jets(level).counts
    if len(counts):
        check_jets(events[counts.argmax(0, keepdims=True)], level, rows[counts.argmax()])


def describe(stage: Any, matched: Events) -> Examples:
    return stage.examples(Observed(matched.jets("reco")), Observed(matched.jets("part")))


def _thinned(records: list[Record]) -> list[Record]:
    stride = max(len(records) // _CURVE_POINTS, 1)
    return [
        {key: value for key, value in record.items() if key != "steps_per_second"}
        for number, record in enumerate(records)
        if number % stride == 0 or "validation_loss" in record
    ]


class Trainer:
    """Checks a simulation of any size on construction, before anything is written."""

    def __init__(self, config: GenerativeConfig, simulation: Chunked) -> None:
        self.config, self.simulation = config, simulation
        census: Counter[str] = Counter()
        medians = []

        def inspect(events: Events, rows: np.ndarray) -> None:
            for level in LEVELS:
                check_chunk(events, rows, level)
            census.update(events.census())
            if (matched := is_matched(events)).any():
                medians.append(np.median(jet_momenta(events.jets("reco")).pt[matched]))

        survey = self.survey = Survey.of(simulation, inspect)
        if survey.matched < _FEWEST_EVENTS or survey.matched_weight <= 0:
            raise InputError(
                f"{survey.matched} events to train on pass at both levels, with a total weight of "
                f"{survey.matched_weight:g}. Give at least {_FEWEST_EVENTS} with a "
                "positive total, and thousands for a useful model."
            )
        self.radius, self.census = survey.extremes.radius, dict(census)
        self.typical_pt = float(np.median(medians))
        self._pt_offset(survey.extremes)  # Refuses one that is set above the softest jet.

    def _pt_offset(self, *samples: Events) -> float:
        pt = [jet_momenta(events.jets("part")).pt[is_matched(events)] for events in samples]
        return pt_offset(self.config.jet, np.concatenate(pt))

    @contextmanager
    def prepared(self, workdir: Path | None) -> Iterator[tuple[Chain, Shards]]:
        """The untrained stages, and the shards that `feeding.stage_data` makes their data from."""
        with scratch(workdir) as folder:
            shards = Shards(self.simulation, self.survey, self.config.split.validation, folder)
            offset = self._pt_offset(shards.first, self.survey.extremes)
            yield Chain(self.config, Scalers(constants={"pt offset": offset})), shards

    def train(self, checksums: Mapping[str, str], workdir: Path | None) -> Model:
        enable_compilation_cache()
        config = self.config
        log.info(
            "Training on %s: %s.",
            jax.devices()[0].device_kind,
            ", ".join(f"{count} {kind}" for kind, count in self.census.items()),
        )
        keys = iter(jax.random.split(jax.random.key(np.uint32(config.seed)), 5))
        params, records = {}, {}
        with self.prepared(workdir) as (chain, shards):
            for stage in chain.stages:
                data = stage_data(stage, shards, partial(describe, stage))
                params[stage.name], records[stage.name] = stage.train(*data, next(keys), workdir)
                del data  # Before the next stage's are made.
        for (name, (_, kind)), key in zip(acceptance.CORRECTIONS.items(), keys, strict=True):
            if self.census[kind]:
                samples = shards.first, shards.validation
                params[name], records[name] = acceptance.train(
                    name, samples, chain.scalers, config.acceptance, key, workdir
                )
        metadata = provenance(config, checksums) | {
            "method": "generative",
            "simulation": self.census,
            "corrections": [name for name in acceptance.CORRECTIONS if name in params],
            "loss_curves": {name: _thinned(curve) for name, curve in records.items()},
        }
        on_device = jax.device_put(params, jax.local_devices()[0])
        model = Model(chain, on_device, self.radius, self.typical_pt, metadata)
        if workdir is not None:
            model.write(workdir)
        return model
