"""What test_devices.py compares between one device, four devices and two hosts.

As a script it stores a step and a sample in FOLDER, then trains there until SIGTERM comes.
"""

import argparse
import os
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxunfold import command, get_config, read
from jaxunfold.batches import sweep
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.config.schema import Schedule
from jaxunfold.data.samples import sample_path
from jaxunfold.generative.constituents import ConstituentStage
from jaxunfold.generative.features import Observed
from jaxunfold.generative.scaling import Scalers
from jaxunfold.training import loop, mesh
from jaxunfold.training.logs import Log
from jaxunfold.training.steps import initial_state
from jaxunfold.training.workdir import claim

SCHEDULE = Schedule(
    steps=100, batch_size=1, learning_rate=0.1, steps_per_dispatch=10, validations=1
)
STOPPED_AT = 30


def small_stage(precision="float32", shapes=((32, 24), (48, 40))):
    """A stage with its examples, pool and random weights. Its rows do not divide by four."""
    config = get_config("zjets")
    config.precision = precision
    config.constituents.network.update(width=8, heads=1, encoder_blocks=0, decoder_blocks=1)
    config.constituents.schedule.update(batch_size=11, optimizer="adam")
    config.constituents.solver.update(method="euler", steps=2)
    stage = ConstituentStage(
        validate(config, GenerativeConfig), Scalers(constants={"radius": 0.4}), shapes
    )
    events = read(sample_path("zjets"))[:200]
    events = events[(events.jets("part").counts < 40) & (events.jets("reco").counts < 36)]
    examples = stage.examples(Observed(events.jets("reco")), Observed(events.jets("part")))
    rng = np.random.default_rng(0)
    pool = stage.pool(examples, rng.uniform(0.5, 2, len(events)))
    shapes = jax.eval_shape(stage.initial_params, pool, jax.random.key(0))
    params = jax.tree.map(lambda x: rng.normal(0, 0.2, x.shape).astype(np.float32), shapes)
    return stage, examples, pool, params


def step_and_sample(stage, examples, pool, params):
    step = jax.jit(jax.value_and_grad(mesh.shared(stage.loss)))
    loss, gradient = step(mesh.replicated(params), mesh.per_host(pool), jax.random.key(1))
    identity = np.arange(2 * len(examples.lengths), dtype=np.uint32).reshape(-1, 2)
    return {
        "loss": np.asarray(loss),
        "gradient": np.concatenate([np.ravel(x) for x in mesh.fetched(jax.tree.leaves(gradient))]),
        "sample": stage.generate(params, examples, identity, jax.random.key(2)),
    }


def traced_steps(stage, examples, pool, params):
    """The programs that training and sampling dispatch."""
    key, state = jax.random.key(0), jax.eval_shape(lambda: initial_state(params, stage.schedule))
    dispatch = loop.dispatcher(mesh.shared(stage.loss), stage.schedule)
    identity = np.zeros((len(examples.lengths), 2), np.uint32)
    examples = examples._replace(per_jet=examples.per_jet | {"identity": identity})
    batch = next(sweep(examples, stage.shapes, 512, mesh.size()))
    return {
        "train": dispatch.trace(state, mesh.per_host(pool), key, 1),
        "sample": stage._draw_batch.trace((params, key), mesh.divided(batch)),
    }


def train(pool, workdir):
    """Fit a constant to the pool's tokens, which is quick to compile."""

    def loss(params, pool, key):
        (tokens, _), factor = pool.draw(key)
        error = params["mean"] - tokens.values - tokens.random(jax.random.normal, key, 3) - 1
        return (factor * tokens.per_jet["weight"]) @ jnp.square(error).sum(1)

    start = {"mean": np.zeros(3, np.float32)}
    return loop.train("toy", loss, start, pool, pool, SCHEDULE, jax.random.key(0), workdir)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    command.add_host_flags(parser)
    arguments = parser.parse_args()
    command.join_hosts(arguments)
    host, parts = jax.process_index(), small_stage()
    results = step_and_sample(*parts)
    own = mesh.per_host(np.float32([host]))
    results["mean host"] = jax.jit(mesh.shared(lambda _, data, key: data[0]))(0.0, own, 0)
    np.savez(arguments.folder / f"host-{host}.npz", devices=mesh.size(), **results)
    if jax.process_count() == 1:
        for name, traced in traced_steps(*parts).items():
            for platform in ("cuda", "tpu"):
                text = traced.lower(lowering_platforms=(platform,)).as_text()
                (arguments.folder / f"{name}-{platform}.txt").write_text(text)
            (arguments.folder / f"{name}-cpu.txt").write_text(traced.lower().compile().as_text())

    def write(log, record, write=Log.write):
        write(log, record)
        if record["step"] == STOPPED_AT and host == jax.process_count() - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    Log.write = write
    with claim(arguments.folder / "workdir", parts[0].config, {}) as workdir:
        train(parts[2], workdir)


if __name__ == "__main__":
    command.run(main)
