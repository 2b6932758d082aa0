"""Fakes and misses: the chance that an event seen at one level exists at the other.

That is the purity at detector level and the efficiency at particle level. The flows learn from
matched events alone, so a sample is weighted by purity / efficiency.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import expit, logit

from jaxunfold.config.schema import Schedule
from jaxunfold.data.events import Events, Level
from jaxunfold.generative.scaling import Scalers, Table
from jaxunfold.nn.mlp import MLP
from jaxunfold.training import loop
from jaxunfold.training.logs import Record
from jaxunfold.training.steps import Params

# Name: the level that it is a function of, and the kind of event that calls for it.
CORRECTIONS = {"purity": ("reco", "fakes"), "efficiency": ("part", "misses")}

_NETWORK = MLP((32, 32))
_BLOCK = 4096
_LEAST = 1e-3  # So that one stray sample cannot outweigh a histogram.
_logits = jax.jit(lambda params, inputs: _NETWORK.bind(params)(inputs)[:, 0])


def train(
    name: str,
    samples: Sequence[Events],
    inputs_of: Callable[[str, Level], Table],
    scalers: Scalers,
    schedule: Schedule,
    key: PRNGKeyArray,
    workdir: Path | None,
) -> tuple[Params, list[Record]]:
    """Fit one of `CORRECTIONS` to the training and validation `samples`."""
    level = CORRECTIONS[name][0]
    tables = []
    for sample in samples:
        seen = sample[sample.level(level).passed]
        matched = seen.level("part").passed & seen.level("reco").passed
        weights = seen.weights / abs(seen.weights).mean()
        columns = scalers.standardise(name, inputs_of(level, seen.level(level))), matched, weights
        tables.append(tuple(column.astype(np.float32) for column in columns))
    inputs, matched, weights = tables[0]
    # The network starts at the overall rate and learns what depends on the jet.
    rate = (matched @ weights + 0.5) / (weights.sum() + 1)
    start = scalers.constants[name] = float(logit(np.clip(rate, 1e-6, 1 - 1e-6)))

    def loss(params: Params, table: tuple[Array, ...], key: PRNGKeyArray) -> Array:
        rows = jax.random.randint(
            key, (max(schedule.batch_size // schedule.pieces, 1),), 0, len(table[0])
        )
        inputs, matched, weights = (column[rows] for column in table)
        logits = start + _logits(params, inputs)
        return jnp.mean(weights * optax.sigmoid_binary_cross_entropy(logits, matched))

    init_key, loop_key = jax.random.split(key)
    params = jax.jit(_NETWORK.init)(init_key, inputs[:1])
    return loop.train(name, loss, params, tables[0], tables[1], schedule, loop_key, workdir)


def probability(
    name: str, params: Params, table: Table, scalers: Scalers
) -> Float[np.ndarray, " rows"]:
    inputs = np.pad(scalers.standardise(name, table), ((0, -len(table) % _BLOCK), (0, 0)))
    blocks = [_logits(params, block) for block in inputs.reshape(-1, _BLOCK, inputs.shape[1])]
    logits = scalers.constants[name] + np.concatenate(blocks, dtype=np.float64)[: len(table)]
    return np.maximum(expit(logits), _LEAST)
