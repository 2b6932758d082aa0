"""Train the flows, and the corrections for fakes and misses, on one simulation."""

import copy
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.errors import InputError
from jaxunfold.generative import acceptance
from jaxunfold.generative.chain import Chain, check_jets
from jaxunfold.generative.feeding import stage_data
from jaxunfold.generative.jets import pt_offset
from jaxunfold.generative.positive import made_positive
from jaxunfold.generative.sampler import Sampler
from jaxunfold.generative.scaling import Scalers
from jaxunfold.generative.shards import Shards, Survey, is_matched
from jaxunfold.generative.tables import TableChain
from jaxunfold.generative.thinning import thinned
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.training import mesh
from jaxunfold.training.devices import enable_compilation_cache
from jaxunfold.training.logs import Record
from jaxunfold.training.workdir import scratch

_FEWEST_EVENTS = 10
_CURVE_POINTS = 200

log = logging.getLogger(__name__)


def is_table(config: GenerativeConfig, events: Events) -> bool:
    return bool(config.features) or any(events.level(level).jets is None for level in LEVELS)


def network_keys(seed: int) -> PRNGKeyArray:
    """For three stages, the purity and the efficiency."""
    return jax.random.split(jax.random.key(np.uint32(seed)), 5)


def _curve(records: list[Record]) -> list[Record]:
    stride = max(len(records) // _CURVE_POINTS, 1)
    return [
        {key: value for key, value in record.items() if key != "steps_per_second"}
        for number, record in enumerate(records)
        if number % stride == 0 or "validation_loss" in record
    ]


class Trainer:
    """Checks a simulation of any size on construction, before anything is written.

    `sample` is the part of it that the model keeps, and `chain` can check other events.
    """

    def __init__(self, config: GenerativeConfig, simulation: Chunked) -> None:
        self.config, self.simulation, self.signed = config, simulation, False
        census: Counter[str] = Counter()

        def inspect(events: Events, rows: np.ndarray) -> None:
            for level in () if is_table(config, events) else LEVELS:
                check_jets(events, rows, level)
            census.update(events.census())
            self.signed |= bool((events.weights < 0).any())

        survey = self.survey = Survey.of(simulation, inspect)
        if survey.matched < _FEWEST_EVENTS or survey.matched_weight <= 0:
            raise InputError(
                f"{survey.matched} events to train on pass at both levels, with a total weight of "
                f"{survey.matched_weight:g}. Give at least {_FEWEST_EVENTS} with a "
                "positive total, and thousands for a useful model."
            )
        self.census, self.sample = dict(census), thinned(simulation, config.prior.most_events)
        check_weights(self.sample)
        kind = TableChain if is_table(config, self.sample) else Chain
        self.chain: Chain | TableChain = kind.of(config, self.sample)
        if isinstance(self.chain, Chain):
            self._pt_offset(survey.extremes)  # Refuses one that is set above the softest jet.

    def reseeded(self, seed: int) -> "Trainer":
        other = copy.copy(self)
        other.config = self.config.model_copy(update={"seed": seed})
        return other

    def _pt_offset(self, *samples: Events) -> float:
        pt = [jet_momenta(events.jets("part")).pt[is_matched(events)] for events in samples]
        return pt_offset(self.config.jet, np.concatenate(pt))

    @contextmanager
    def prepared(self, workdir: Path | None) -> Iterator[tuple[Chain | TableChain, Shards]]:
        """The untrained stages, and the shards that `feeding.stage_data` makes their data from."""
        scalers: Scalers = copy.deepcopy(self.chain.scalers)
        simulation = self.simulation
        if self.signed:
            simulation = made_positive(simulation, self.sample, self.chain, self.config.seed)
        with scratch(workdir) as folder:
            shards = Shards(simulation, self.survey, self.config.split.validation, folder)
            if isinstance(self.chain, Chain):
                scalers.constants["pt offset"] = self._pt_offset(shards.first, self.survey.extremes)
            yield type(self.chain)(self.config, scalers), shards

    def train(self, workdir: Path | None) -> tuple[Sampler, dict[str, Any]]:
        """The networks, and what results record of their training."""
        enable_compilation_cache()
        config = self.config
        log.info(
            "Training on %s: %s.",
            mesh.describe(),
            ", ".join(f"{count} {kind}" for kind, count in self.census.items()),
        )
        *keys, first, second = network_keys(config.seed)
        params, records = {}, {}
        with self.prepared(workdir) as (chain, shards):
            for stage, key in zip(chain.stages, keys, strict=False):
                data = stage_data(stage, shards, partial(chain.examples, stage))
                params[stage.name], records[stage.name] = stage.train(*data, key, workdir)
                del data  # Before the next stage's are made.
        fitted = {}
        if isinstance(chain, Chain) and config.constituents.sharpen:
            strengths = chain.fit_sharpening(params["constituents"], shards.validation)
            params["constituents"] = chain.constituents.sharpened(params["constituents"], strengths)
            fitted["sharpening"] = strengths.tolist()
        samples = shards.first, shards.validation
        for (name, (_, kind)), key in zip(
            acceptance.CORRECTIONS.items(), (first, second), strict=True
        ):
            if self.census[kind]:
                params[name], records[name] = acceptance.train(
                    name, samples, chain.inputs, chain.scalers, config.acceptance, key, workdir
                )
        corrections = [name for name in acceptance.CORRECTIONS if name in params]
        record = {
            "method": "generative",
            "simulation": self.census,
            "corrections": corrections + ["negative_weights"] * self.signed,
            "loss_curves": {name: _curve(curve) for name, curve in records.items()},
            **fitted,
        }
        return Sampler(chain, jax.device_put(params, jax.local_devices()[0])), record


def check_weights(sample: Events) -> None:
    """Of the part of a simulation that a model keeps."""
    totals = (sample.weights @ rows for rows in (is_matched(sample), sample.level("reco").passed))
    if not min(totals) > 0:
        raise InputError(
            f"of {len(sample)} simulated events, those that pass at detector level or at both "
            "levels have no positive total weight. Check the weights and config.prior.most_events."
        )
