"""Eight jet-stage trials under vmap, against eight ordinary trainings of that stage."""

import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
from timing import Outcome, path_of

from jaxunfold.config.loading import get_config
from jaxunfold.data.chunks import Chunked
from jaxunfold.generative.feeding import stage_data
from jaxunfold.generative.trainer import Trainer, network_keys
from jaxunfold.sweep import generative
from jaxunfold.sweep.trials import Ranking, checked

STEPS = 500
RATES, SEEDS = (1.25e-3, 2.5e-3, 5e-3, 1e-2), (0, 1)


def together(configs, simulation: Chunked, folder: Path) -> list[float]:
    """Each trial's best validation loss. The time includes the sweep's final scoring."""
    ((_, progress, _),) = generative.trained(configs, simulation, Ranking("loss", ("jet",)), folder)
    return progress.best_loss.tolist()


def separate(config, simulation: Chunked) -> float:
    with Trainer(config, simulation).prepared(None) as (chain, shards):
        data = stage_data(chain.jet, shards, partial(chain.examples, chain.jet))
        _, records = chain.jet.train(*data, network_keys(config.seed)[1], None)
    return min(record["validation_loss"] for record in records if "validation_loss" in record)


def run(data: Path | None) -> Outcome:
    simulation = Chunked.of(path_of(data, "zjets"))
    simulation.summary  # noqa: B018  Read before either side is timed.
    configs = []
    for rate, seed in itertools.product(RATES, SEEDS):
        config = get_config("zjets")
        config.seed, config.jet.schedule.steps = seed, STEPS
        config.jet.schedule.update(learning_rate=rate, batch_size=256)
        config.jet.update(substructure=(), leading=0, gaussian=False)
        config.jet.network.update(width=32, heads=2, decoder_blocks=2)
        configs.append(checked(config.to_dict()))

    compiling = []

    def listen(event: str, seconds: float, **_) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            compiling.append(seconds)

    def timed(name: str, call) -> tuple[list[float], dict]:
        compiling.clear()
        start, losses = time.perf_counter(), call()
        row = {"8 trials": name, "steps": STEPS, "seconds": time.perf_counter() - start}
        return losses, row | {"of which compiling": sum(compiling)}

    # The compilation cache starts empty. The separate runs share it, and one process.
    jax.monitoring.register_event_duration_secs_listener(listen)
    with tempfile.TemporaryDirectory() as folder:
        jax.config.update("jax_compilation_cache_dir", f"{folder}/cache")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        ours, joint = timed("together", lambda: together(configs, simulation, Path(folder)))
        theirs, apart = timed("apart", lambda: [separate(c, simulation) for c in configs])

    rows = [
        {
            "learning rate": config.jet.schedule.learning_rate,
            "seed": config.seed,
            "loss together": one,
            "loss apart": other,
            "relative difference": abs(one / other - 1),
        }
        for config, one, other in zip(configs, ours, theirs, strict=True)
    ]
    rest = [row["seconds"] - row["of which compiling"] for row in (joint, apart)]
    details = {
        "ratio_without_compiling": rest[1] / rest[0],
        "largest_difference": max(row["relative difference"] for row in rows),
    }
    return Outcome([*rows, joint, apart], apart["seconds"] / joint["seconds"], details)
