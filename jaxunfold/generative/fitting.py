"""Train the three stages, and the corrections for fakes and misses, on a simulation."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

import jax
import numpy as np

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import ConfigLike, validate
from jaxunfold.config.schema import Data
from jaxunfold.data import eventfile
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.generative import acceptance
from jaxunfold.generative.chain import Chain, check_jets
from jaxunfold.generative.features import Observed
from jaxunfold.generative.jets import pt_offset
from jaxunfold.generative.model import Model
from jaxunfold.generative.scaling import Scalers
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.training.devices import enable_compilation_cache
from jaxunfold.training.logs import Record
from jaxunfold.training.workdir import claim, provenance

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
    if simulation is None:
        simulation = eventfile.read(settings.data.simulation)
    else:
        settings = settings.model_copy(update={"data": Data(simulation="(in memory)")})
    trainer = Trainer(settings, simulation)
    checksums = {"simulation": simulation.checksum()}
    with nullcontext() if workdir is None else claim(workdir, settings, checksums) as directory:
        return trainer.train(checksums, directory)


def split_rows(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The other rows, and `count` random ones. No seed changes them, so runs compare."""
    chosen = np.random.default_rng(len(rows)).permutation(len(rows)) < count
    return rows[~chosen], rows[chosen]


def _thinned(records: list[Record]) -> list[Record]:
    stride = max(len(records) // _CURVE_POINTS, 1)
    return [
        {key: value for key, value in record.items() if key != "steps_per_second"}
        for number, record in enumerate(records)
        if number % stride == 0 or "validation_loss" in record
    ]


class Trainer:
    """Checks and splits a simulation on construction, before anything is written."""

    def __init__(self, config: GenerativeConfig, simulation: Events) -> None:
        self.config, self.radius, self.census = config, simulation.radius, simulation.census()
        for level in LEVELS:
            check_jets(simulation, level)
        used = simulation.weights != 0
        both = simulation.level("part").passed & simulation.level("reco").passed
        matched = np.flatnonzero(both & used)
        if len(matched) < _FEWEST_EVENTS or simulation.weights[matched].sum() <= 0:
            raise InputError(
                f"{len(matched)} events to train on pass at both levels, with a total weight of "
                f"{simulation.weights[matched].sum():g}. Give at least {_FEWEST_EVENTS} with a "
                "positive total, and thousands for a useful model."
            )
        share = config.split.validation
        held = min(max(round(share * len(matched)), 1), len(matched) - 1)
        unmatched = np.flatnonzero(~both & used)
        matched_rows = split_rows(matched, held)
        unmatched_rows = split_rows(unmatched, round(held / len(matched) * len(unmatched)))
        self.simulation, self.matched_rows, self.unmatched_rows = (
            simulation,
            matched_rows,
            unmatched_rows,
        )
        part_pt, reco_pt = (jet_momenta(simulation.jets(level)).pt[matched] for level in LEVELS)
        self.typical_pt = float(np.median(reco_pt))
        self.pt_offset = pt_offset(config.jet, part_pt)

    def train(self, checksums: Mapping[str, str], workdir: Path | None) -> Model:
        enable_compilation_cache()
        config = self.config
        log.info(
            "Training on %s: %s.",
            jax.devices()[0].device_kind,
            ", ".join(f"{count} {kind}" for kind, count in self.census.items()),
        )
        chain = Chain(config, Scalers(constants={"pt offset": self.pt_offset}))
        keys = iter(jax.random.split(jax.random.key(np.uint32(config.seed)), 5))
        samples = [self.simulation[rows] for rows in self.matched_rows]
        levels = [
            (Observed(events.jets("reco")), Observed(events.jets("part"))) for events in samples
        ]
        params, records = {}, {}
        for stage in chain.stages:
            examples = [stage.examples(reco, part) for reco, part in levels]
            stage.plan(*examples)
            training, validation = map(stage.pool, examples, (events.weights for events in samples))
            trained = stage.train(training, validation, next(keys), workdir)
            params[stage.name], records[stage.name] = trained
        for (name, (_, kind)), key in zip(acceptance.CORRECTIONS.items(), keys, strict=True):
            if self.census[kind]:
                rows = zip(self.matched_rows, self.unmatched_rows, strict=True)
                everything = [self.simulation[np.concatenate(pair)] for pair in rows]
                params[name], records[name] = acceptance.train(
                    name, everything, chain.scalers, config.acceptance, key, workdir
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
