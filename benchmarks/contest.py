"""A paper-size constituent network and its PyTorch baseline, on the same jets."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import jax
import numpy as np
import torch
import torch_transformer as baseline
from stages import with_pools
from timing import median_seconds

import jaxunfold
from jaxunfold.batches import gather
from jaxunfold.config.generative import Solver
from jaxunfold.data.events import Events
from jaxunfold.data.packing import Slots
from jaxunfold.generative.features import Observed
from jaxunfold.training.devices import on_accelerator

SAMPLES = ("zjets", "top")
BUCKETS = (2, 4, 8)


class Contest:
    """One sample's jets, network and weights, in the form that each side takes."""

    word = "transformer"
    cpu_batch: ClassVar = {"zjets": 256, "top": 64}  # An accelerator takes the paper's.
    modes: ClassVar = ({"compiled": False}, {"compiled": True})  # Of the baseline.

    def __init__(self, name: str, events: Events) -> None:
        config = jaxunfold.get_config(f"{name}:paper,{self.word}")
        config.constituents.solver = Solver().model_dump()
        if not on_accelerator():
            config.constituents.schedule.batch_size = self.cpu_batch[name]
        self.events, self.batch_size = events, config.constituents.schedule.batch_size
        self.stage, (pool,) = with_pools(config, "constituents", events)
        self.pool = jax.device_put(pool)
        params = self.stage.initial_params(self.pool, jax.random.key(0))
        # Heads start at zero, which would hide any difference between the networks.
        rng = np.random.default_rng(0)
        self.params = jax.device_put(
            jax.tree.map(
                lambda x: x if x.any() else rng.normal(0, 0.02, x.shape).astype(x.dtype),
                jax.device_get(params),
            )
        )

    def examples(self, events: Events):
        return self.stage.examples(Observed(events.jets("reco")), Observed(events.jets("part")))

    def network(self, compiled: bool) -> baseline.Transformer:
        weights = jax.device_get(self.params["params"])
        return baseline.Transformer(weights, self.stage.settings.network, compiled)

    def _inputs(self, events: Events) -> tuple:
        """The network's arguments for these jets, one a row, padded to the longest."""
        examples = self.examples(events)
        shelf = []
        for counts in examples.lengths.T:
            real = np.arange(counts.max()) < counts[:, None]
            jet = np.where(real, np.arange(len(counts))[:, None], -1)
            shelf.append(Slots(jet, real * np.arange(counts.max())))
        batch = gather(examples, [tuple(shelf)])
        x = batch[0].values
        return jax.jit(self.stage.network_inputs)(x, np.zeros(len(x), np.float32), batch)

    def table(self, inputs) -> jax.Array:
        """Our network's inputs as the baseline takes them: a row for each token."""
        return inputs

    def padded(self, events: Events, buckets: int) -> list[tuple[torch.Tensor, ...]]:
        """Length buckets, each padded to its longest jet, with the inputs ready on the device."""
        target, (own,), condition, (other,) = self._inputs(events)
        sides = [
            (np.reshape(self.table(x), (*ids.shape, -1)), np.asarray(ids) >= 0)
            for x, ids in ((target, own), (condition, other))
        ]
        size = sum(real.sum(1) / real.sum() for _, real in sides)
        return [
            tuple(
                baseline.tensor(array[jets, : real[jets].sum(1).max()])
                for values, real in sides
                for array in (values, real)
            )
            for jets in np.array_split(np.argsort(size), buckets)
        ]

    def disagreement(self) -> float:
        """The largest difference between the two networks' outputs, over their spread."""
        jet = self.events[:1]
        ours = np.asarray(jax.jit(self.stage.network.apply)(self.params, *self._inputs(jet)))
        network, ((inputs, real, *condition),) = self.network(False), self.padded(jet, 1)
        with torch.no_grad():
            theirs = network.decode(inputs, real, network.remember(*condition))[0].cpu().numpy()
        return float(abs(ours - theirs).max() / theirs.std())

    def fastest(self, events: Events, runner: Callable) -> tuple[str, Callable]:
        """The baseline's best shot: the best number of buckets, then the best mode."""
        networks = {
            " and ".join(k for k, on in mode.items() if on) or "eager": self.network(**mode)
            for mode in self.modes
        }
        batches = {count: self.padded(events, count) for count in BUCKETS}
        seconds = median_seconds({n: runner(networks["eager"], b) for n, b in batches.items()}, 1)
        count = min(seconds, key=seconds.get)
        seconds = median_seconds({k: runner(v, batches[count]) for k, v in networks.items()}, 1)
        mode = min(seconds, key=seconds.get)
        return f"{mode}, {count} buckets", partial(runner, networks[mode], batches[count])
