"""What the benchmarks share: their inputs, the clock and the outcome."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jaxunfold
from jaxunfold.data.events import Events
from jaxunfold.data.samples import sample_path


@dataclass
class Outcome:
    """`ratio` is our speed over the fastest baseline's; with several samples, the lowest."""

    rows: list[dict[str, Any]]  # The table, a dict a line.
    ratio: float | None
    details: dict[str, Any] = field(default_factory=dict)  # Added to the JSON line.


def path_of(data: Path | None, name: str) -> Path:
    return sample_path(name) if data is None else data / f"{name}.h5"


def load(data: Path | None, name: str) -> Events:
    return jaxunfold.read(path_of(data, name))


def median_seconds(contenders: dict[str, Callable[[], Any]], repeats: int = 3) -> dict[str, float]:
    """Each call's median time after a warm-up. They take turns, so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + repeats):
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}
