"""The time of one training step at the paper's batch size, beside what its tables imply."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
from stages import jets_a_step, with_pools
from timing import Outcome, load, median_seconds

import jaxunfold
from jaxunfold.training.devices import on_accelerator
from jaxunfold.training.loop import dispatcher
from jaxunfold.training.steps import initial_state

# Hours on an H100, from tables 1 and 2.
PAPER_HOURS = {
    ("zjets", "transformer", "multiplicity"): 1.3,
    ("zjets", "transformer", "jet"): 4.1,
    ("zjets", "transformer", "constituents"): 4.5,
    ("top", "transformer", "multiplicity"): 1.4,
    ("top", "transformer", "jet"): 4.4,
    ("top", "transformer", "constituents"): 7.7,
    ("zjets", "lgatr", "constituents"): 18.3,
    ("top", "lgatr", "constituents"): 47.7,
}
SIZES = ("paper", "medium")


class Case:
    def __init__(self, data: Path | None, size: str, sample: str, network: str, name: str) -> None:
        paper = jaxunfold.get_config(f"{sample}:paper")[name].schedule
        config = jaxunfold.get_config(f"{sample}:{size},{network}")
        config[name].schedule.batch_size = paper.batch_size
        stage, (pool,) = with_pools(config, name, load(data, sample))
        self.pool, self.key, rng = jax.device_put(pool), jax.random.key(0), np.random.default_rng(0)
        # Drawn here, since the initialisers would be one more program to compile for each case.
        shapes = jax.eval_shape(lambda p, key: stage.init(key, p.draw(key)[0]), pool, self.key)
        params = jax.tree.map(lambda x: rng.normal(0, 0.02, x.shape).astype(x.dtype), shapes)
        self.state = jax.jit(partial(initial_state, schedule=stage.schedule))(params)
        self.lowered = dispatcher(stage.loss, stage.schedule).lower(
            self.state, self.pool, self.key, 1
        )
        self.pieces = stage.schedule.pieces
        self.row = {
            "sample": sample,
            "network": network,
            "stage": name,
            "size": size,
            "jets": round(jets_a_step(stage, pool)),
            "paper ms": PAPER_HOURS[sample, network, name] * 3.6e6 / paper.steps,
        }

    def compile(self) -> None:
        start = time.perf_counter()
        self.dispatch = self.lowered.compile()
        self.row["compiling, s"] = time.perf_counter() - start
        # XLA counts a loop's body once: one piece of one step, and one update of the weights.
        costs = self.dispatch.cost_analysis()
        self.row["GFLOP"] = self.pieces * costs["flops"] / 1e9
        self.row["GB moved"] = self.pieces * costs["bytes accessed"] / 1e9

    def timed(self, steps: int) -> dict:
        def advance() -> None:
            self.state, loss = self.dispatch(self.state, self.pool, self.key, steps)
            assert np.isfinite(float(loss))

        ms = median_seconds({"step": advance})["step"] / steps * 1e3
        return self.row | {"ms": ms, "ratio": self.row["paper ms"] / ms}


def run(data: Path | None, network: str = "transformer") -> Outcome:
    """No ratio: the paper's times are not from this run, and only from an H100."""
    keys = [key for key in PAPER_HOURS if key[1] == network]
    with ThreadPoolExecutor(None if on_accelerator() else 1) as threads:
        cases, compiling = [], []
        for size, key in ((size, key) for size in SIZES for key in keys):
            cases.append(Case(data, size, *key))
            compiling.append(threads.submit(cases[-1].compile))
        for each in compiling:
            each.result()
    rows = [case.timed(30 if on_accelerator() else 1) for case in cases]
    return Outcome(rows, None, {"device": jax.devices()[0].device_kind})


lgatr = partial(run, network="lgatr")
