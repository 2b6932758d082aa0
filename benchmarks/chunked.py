"""Peak memory of generative training on a Z+jets file, and on one ten times as large."""

import logging
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import jax
from timing import Outcome, load, path_of

import jaxunfold
from jaxunfold.data import eventfile


def train(path: Path) -> dict:
    """Small networks and large batches, so that few steps go through three shards a stage."""
    config = jaxunfold.get_config("zjets")
    config.data.simulation, config.prior.most_events = str(path), 2000
    for name in ("multiplicity", "jet", "constituents"):
        config[name].network.update(width=8, heads=1, encoder_blocks=0)
        config[name].schedule.update(steps=600, batch_size=512, optimizer="adam", validations=1)
    config.jet.network.decoder_blocks = config.constituents.network.decoder_blocks = 1
    messages = BufferingHandler(10**6)
    logging.getLogger("jax").handlers, logging.getLogger("jax").propagate = [messages], False
    with jax.log_compiles():
        model = jaxunfold.fit(config)
    compiled = ["Compiling jit(dispatch)" in record.getMessage() for record in messages.buffer]
    last = model.metadata["loss_curves"]["constituents"][-1]
    return {
        "events": sum(model.metadata["simulation"].values()),
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "steps compiled": sum(compiled),
        "CPU seconds": time.process_time(),
        "constituent loss": last["validation_loss"],
    }


def run(data: Path | None) -> Outcome:
    fresh = multiprocessing.get_context("forkserver")
    with TemporaryDirectory() as folder:
        large = Path(folder, "large.h5")
        eventfile.write_chunks(large, [load(data, "zjets")] * 10)
        with ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as processes:
            rows = list(processes.map(train, [path_of(data, "zjets"), large]))
    return Outcome(rows, None, {"memory growth": rows[1]["peak GB"] / rows[0]["peak GB"]})
