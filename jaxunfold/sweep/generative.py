"""Generative trials that differ only in traced values, from their data to their scores."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.chunks import Chunked
from jaxunfold.errors import DivergenceError, InputError
from jaxunfold.generative import job
from jaxunfold.generative.campaign import Campaign
from jaxunfold.generative.feeding import stage_data
from jaxunfold.generative.stage import Stage
from jaxunfold.generative.trainer import Trainer, network_keys
from jaxunfold.sweep import closure
from jaxunfold.sweep.together import over_trials, train_together
from jaxunfold.sweep.trials import DIVERGED, DONE, Ranking, Record
from jaxunfold.training import checkpoints, loop
from jaxunfold.training.loop import Progress
from jaxunfold.training.steps import TUNABLE

_DRAWS_AN_EVENT, _MOST_DRAWS = 20, 50_000  # For the final validation loss.
_PSEUDO_SHARE, _MOST_PSEUDO_EVENTS = 0.2, 20_000


def run(configs: Sequence[GenerativeConfig], ranking: Ranking, folder: Path) -> Iterator[Record]:
    simulation = job.split(configs[0], Chunked.of(configs[0].data.simulation))[0]
    if ranking.metric == "loss":
        losses = {name: loss for name, _, loss in trained(configs, simulation, ranking, folder)}
        for each in np.transpose([*losses.values()]).tolist():
            details = {f"loss_{name}": loss for name, loss in zip(losses, each, strict=True)}
            yield _diverged(details) or Record(DONE, sum(each), details)
        return

    count = min(round(_PSEUDO_SHARE * simulation.summary.events), _MOST_PSEUDO_EVENTS)
    simulation, truth, names = closure.held_out(ranking, simulation, count)
    stages = list(trained(configs, simulation, ranking, folder))
    for number, config in enumerate(configs):
        if record := _diverged({f"loss_{name}": loss[number] for name, _, loss in stages}):
            yield record
            continue
        # The usual training then finds these stages finished, and adds the corrections.
        workdir = folder / f"trial-{number}"
        for name, progress, _ in stages:
            own = jax.tree.map(itemgetter(number), progress)
            checkpoints.save(workdir / "checkpoints" / name, int(own.state.step), own)
        data = config.data.model_copy(update={"background": None, "variations": ()})
        replicas = config.replicas.model_copy(update={"seeds": 1})
        plain = config.model_copy(update={"data": data, "replicas": replicas})
        try:
            model = Campaign(plain, simulation).train({}, workdir)
            yield closure.score(model.unfold(truth, config.seed, config.samples), truth, names)
        except DivergenceError as error:
            yield Record(DIVERGED, message=str(error))


def _diverged(losses: dict[str, float]) -> Record | None:
    broken = [name for name, loss in losses.items() if not math.isfinite(loss)]
    return Record(DIVERGED, message=f"{broken[0]} is not finite.") if broken else None


def trained(
    configs: Sequence[GenerativeConfig], simulation: Chunked, ranking: Ranking, folder: Path
) -> Iterator[tuple[str, Progress, np.ndarray]]:
    """The name of each ranked stage, its trials' final states, and their validation losses."""
    with Trainer(configs[0], simulation).prepared(folder) as (chain, shards):
        if unused := set(ranking.stages) - {stage.name for stage in chain.stages}:
            raise InputError(f"this simulation trains no {unused.pop()} stage. Scan another.")
        for number, stage in enumerate(chain.stages):
            if ranking.stages and stage.name not in ranking.stages:
                continue
            data = stage_data(stage, shards, partial(chain.examples, stage))
            keys = jnp.stack([network_keys(config.seed)[number] for config in configs])
            progress = _train(stage, configs, data, keys, folder / stage.name)
            draws = min(_DRAWS_AN_EVENT * len(shards.validation), _MOST_DRAWS)
            batches = math.ceil(draws * stage.schedule.pieces / stage.schedule.batch_size)
            # The same batches and noise for all trials, whatever their seeds.
            mean = over_trials(partial(loop.mean_loss, stage.loss, batches), len(configs))
            losses = mean(progress.best, data[1], jax.random.key(0))
            yield stage.name, progress, np.where(np.isnan(progress.best_loss), np.nan, losses)


def _train(
    stage: Stage, configs: Sequence[GenerativeConfig], data: Any, keys: jax.Array, folder: Path
) -> Progress:
    """What `Stage.train` does for each."""
    init_keys, loop_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    params = jax.vmap(partial(stage.initial_params, data[1]))(init_keys)
    own = (
        getattr(config, stage.name).schedule.model_dump(include={*TUNABLE}) for config in configs
    )
    schedules = [stage.schedule.model_copy(update=values) for values in own]
    training, validation = data
    return train_together(
        stage.name, stage.loss, params, training, validation, schedules, loop_keys, folder
    )
