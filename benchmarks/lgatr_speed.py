"""The paper-size constituent L-GATr against the `lgatr` package."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch_lgatr
import torch_transformer
import transformer_train
from contest import SAMPLES, Contest
from timing import Outcome, load, median_seconds

from jaxunfold.batches import sweep
from jaxunfold.nn.lgatr import Particles

OUR_BATCHES = 8  # Of the baseline's size, so that the last rows of each shape weigh little.


class LGATrContest(Contest):
    word = "lgatr"
    cpu_batch: ClassVar = {"zjets": 128, "top": 32}
    modes: ClassVar = [
        {"compiled": compiled, "sparse_linear": sparse}
        for compiled in (False, True)
        for sparse in (False, True)
    ]

    def table(self, inputs: Particles) -> jax.Array:
        return jnp.hstack([inputs.embedded().blades()[:, 0], inputs.scalars])

    def network(self, compiled: bool, sparse_linear: bool) -> torch_lgatr.Network:
        target, _, condition, _ = self._inputs(self.events[:1])
        scalars = target.scalars.shape[1], condition.scalars.shape[1]
        return torch_lgatr.Network(self.stage.settings.network, scalars, compiled, sparse_linear)


def train(data: Path | None) -> Outcome:
    contests = ((name, LGATrContest(name, load(data, name))) for name in SAMPLES)
    rows = [transformer_train.compare(*contest) for contest in contests]
    return Outcome(rows, min(row["ratio"] for row in rows))


def _velocity(name: str, contest: Contest) -> dict:
    """One evaluation, with each side's condition encoded in advance."""

    @torch.no_grad()
    def runner(network: torch_lgatr.Network, buckets: list) -> Callable:
        with torch.compiler.set_stance("force_eager"):  # Not timed, so not worth compiling.
            prepared = [(x, real, network.remember(*condition)) for x, real, *condition in buckets]

        @torch.no_grad()
        def evaluate() -> None:
            for arguments in prepared:
                network.decode(*arguments)
            torch_transformer.wait()

        return evaluate

    mode, theirs = contest.fastest(contest.events[: contest.batch_size], runner)
    stage, params = contest.stage, contest.params
    events = contest.events[: OUR_BATCHES * contest.batch_size]
    batches = jax.device_put(
        list(sweep(contest.examples(events), stage.shapes, stage.sweep_tokens))
    )
    memories = [*map(jax.jit(stage.remember), [params] * len(batches), batches, strict=True)]
    evaluate, t = jax.jit(stage.evaluate), np.float32(0.5)

    def ours() -> None:
        items = zip(batches, memories, strict=True)
        list(stage.in_turn(lambda item: evaluate(params, *item, item[0][0].values, t), items))

    seconds = median_seconds({"ours": ours, "theirs": theirs()}, 3)
    our_rate, their_rate = len(events) / seconds["ours"], contest.batch_size / seconds["theirs"]
    return {
        "sample": name,
        "jaxunfold jets/s": our_rate,
        "PyTorch jets/s": their_rate,
        "PyTorch mode": mode,
        "ratio": our_rate / their_rate,
    }


def velocity(data: Path | None) -> Outcome:
    rows = [_velocity(name, LGATrContest(name, load(data, name))) for name in SAMPLES]
    return Outcome(rows, min(row["ratio"] for row in rows))
