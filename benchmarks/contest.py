"""The paper-size constituent Transformer and its PyTorch twin, on the same jets."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import torch
import torch_transformer as baseline
from timing import median_seconds

import jaxunfold
from jaxunfold.batches import gather
from jaxunfold.config.generative import GenerativeConfig, Solver
from jaxunfold.config.loading import validate
from jaxunfold.data.events import Events
from jaxunfold.data.packing import Slots
from jaxunfold.generative.constituents import ConstituentStage
from jaxunfold.generative.features import Observed
from jaxunfold.generative.scaling import Scalers
from jaxunfold.training.devices import enable_compilation_cache, on_accelerator

SAMPLES = ("zjets", "top")
CPU_BATCH = {"zjets": 256, "top": 64}  # An accelerator takes the paper's batch size.
BUCKETS = (2, 4, 8)


class Contest:
    """One sample's jets, network and weights, in the form that each side takes."""

    def __init__(self, name: str, events: Events) -> None:
        enable_compilation_cache()
        config = jaxunfold.get_config(f"{name}:paper")
        config.constituents.solver = Solver().model_dump()
        if not on_accelerator():
            config.constituents.schedule.batch_size = CPU_BATCH[name]
        self.events, self.batch_size = events, config.constituents.schedule.batch_size
        self.stage = ConstituentStage(validate(config, GenerativeConfig), Scalers())
        examples = self.examples(events)
        self.stage.plan(examples)
        self.pool = jax.device_put(self.stage.pool(examples, events.weights))
        self.params = self.stage.initial_params(self.pool, jax.random.key(0))
        # The head starts at zero, which would hide any difference between the networks.
        head = self.params["params"]["head"]
        head["kernel"] = 0.02 * jax.random.normal(jax.random.key(1), head["kernel"].shape)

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

    def padded(self, events: Events, buckets: int) -> list[tuple[torch.Tensor, ...]]:
        """Length buckets, each padded to its longest jet, with the inputs ready on the device."""
        target, (own,), condition, (other,) = jax.device_get(self._inputs(events))
        sides = [
            (x.reshape(*ids.shape, -1), ids >= 0) for x, ids in ((target, own), (condition, other))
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
        """The baseline's best shot: the best number of buckets, then eager or compiled."""
        eager = self.network(compiled=False)
        batches = {count: self.padded(events, count) for count in BUCKETS}
        seconds = median_seconds({n: runner(eager, batch) for n, batch in batches.items()}, 1)
        count = min(seconds, key=seconds.get)
        networks = {"eager": eager, "compiled": self.network(compiled=True)}
        seconds = median_seconds({k: runner(v, batches[count]) for k, v in networks.items()}, 2)
        mode = min(seconds, key=seconds.get)
        return f"{mode}, {count} buckets", partial(runner, networks[mode], batches[count])
