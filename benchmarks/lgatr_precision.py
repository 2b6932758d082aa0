"""What TF32 and bfloat16 would do to L-GATr's velocity, one kind of operation at a time.

Operands are rounded to the format and sums kept in float32, as matrix units do. So any machine
gives the same answer.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from sampling import quick_model
from timing import Outcome, load

import jaxunfold
from jaxunfold.batches import sweep
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.data.events import Events
from jaxunfold.generative.equivariant import EquivariantConstituents
from jaxunfold.generative.features import Observed
from jaxunfold.generative.scaling import Scalers
from jaxunfold.nn.lgatr import attention, layers
from jaxunfold.physics.jets import Jets

JETS, PT = 64, 500.0
DROPPED_BITS = {"TF32": 13, "bfloat16": 16}
# Each kind of operation: the function that does it, and which of its arguments are operands.
OPERATIONS = {
    "linear, invariants": (layers, "mix_invariants", (0, 1)),
    "linear, components": (layers, "mix_components", (0, 1)),
    "geometric product": (layers, "geometric_product", (0, 1)),
    "attention, queries and keys": (attention, "attend_exactly", (0, 1)),
    "attention, values": (attention, "attend_exactly", (2,)),
}


def rounded(x: jax.Array, dropped: jax.Array) -> jax.Array:
    bits = x.view(jnp.uint32) + ((jnp.uint32(1) << dropped) >> 1)
    return (bits >> dropped << dropped).view(jnp.float32)


def coarse(function: Callable, operands: tuple[int, ...], dropped: jax.Array) -> Callable:
    def call(*arguments):
        arguments = list(arguments)
        for i in operands:
            arguments[i] = jax.tree.map(lambda x: rounded(x, dropped), arguments[i])
        return function(*arguments)

    return call


def errors(stage: EquivariantConstituents, params: dict, reco: Observed, part: Observed) -> dict:
    """The velocity's root mean square error over its size, near the end of a solve."""
    examples = stage.examples(reco, part)
    shape = tuple(examples.lengths.max(0))
    batch = next(sweep(examples, [shape], JETS * shape[0]))
    moving = np.asarray(batch[0].real & (batch[0].rank > 0))

    def velocity(params: dict, batch: tuple) -> jax.Array:
        return stage.evaluate(params, batch, stage.remember(params, batch), batch[0].values, 0.1)

    @jax.jit
    def lowered(dropped: jax.Array, params: dict, batch: tuple) -> jax.Array:
        with ExitStack() as patches:
            for (module, name, operands), bits in zip(OPERATIONS.values(), dropped, strict=True):
                function = coarse(getattr(module, name), operands, bits)
                patches.enter_context(patch.object(module, name, function))
            return velocity(params, batch)

    with jax.enable_x64():
        wide = jax.tree.map(
            lambda x: np.float64(x) if x.dtype == np.float32 else x, (params, batch)
        )
        exact = np.asarray(jax.jit(velocity)(*wide))[moving]
    cases = {("all", "float32"): np.zeros(len(OPERATIONS))}
    for name, only in zip(OPERATIONS, np.eye(len(OPERATIONS)), strict=True):
        cases |= {(name, kind): bits * only for kind, bits in DROPPED_BITS.items()}
    return {
        case: float(
            np.linalg.norm(
                np.asarray(lowered(bits.astype(np.uint32), params, batch))[moving] - exact
            )
            / np.linalg.norm(exact)
        )
        for case, bits in cases.items()
    }


def light_jets(events: Events) -> dict:
    """The paper's network with its initial weights, on light jets scaled to 500 GeV."""
    scale = PT / Observed(events.jets("part")).momenta.pt
    reco, part = (
        Observed(Jets(jets.counts, jets.pt * jets.spread(scale), jets.eta, jets.phi))
        for jets in map(events.jets, ("reco", "part"))
    )
    config = jaxunfold.get_config("zjets:paper,lgatr")
    config.precision = "float32"
    stage = EquivariantConstituents(validate(config, GenerativeConfig), Scalers())
    examples = stage.examples(reco, part)
    stage.plan(examples)
    params = stage.initial_params(stage.pool(examples, events.weights), jax.random.key(0))
    rng, head = np.random.default_rng(0), params["params"]["decoder"]["head"]
    head |= {name: rng.normal(0, 0.1, zero.shape).astype(np.float32) for name, zero in head.items()}
    return errors(stage, params, reco, part)


def top_jets(events: Events, data: Path | None) -> dict:
    model = quick_model("top", "lgatr", data)
    stage, levels = model.chain.constituents, (Observed(events.jets(x)) for x in ("reco", "part"))
    stage.dtype = jnp.float32
    return errors(stage, model.params["constituents"], *levels)


def run(data: Path | None) -> Outcome:
    columns = {
        "paper network, light jets": light_jets(load(data, "zjets")[:JETS]),
        "trained quick network, top jets": top_jets(load(data, "top")[:JETS], data),
    }
    cases = next(iter(columns.values()))
    rows = [
        {"operation": name, "format": kind} | {k: v[name, kind] for k, v in columns.items()}
        for name, kind in cases
    ]
    return Outcome(rows, None)
