"""What a sweep file describes, and the points that its search tries."""

import itertools
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jaxunfold.errors import InputError, located

SEARCHES = ("grid", "random", "optuna")

Key = str | tuple[str, ...]  # Several config keys take the same value.
Point = tuple[Any, ...]  # For each parameter, a number in its range or an index into its list.


@dataclass(frozen=True)
class Range:
    """Whole numbers if both ends are."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise InputError(f"{self} needs low < high, and low > 0 with log.")


@dataclass(frozen=True)
class Sweep:
    """docs/sweeps.md explains each field."""

    parameters: Mapping[Key, Sequence[Any] | Range]
    search: Literal["grid", "random", "optuna"] = "grid"
    trials: int | None = None
    together: int = 8
    seed: int = 0
    metric: Literal["loss", "delta"] | None = None
    pseudo_data: str | None = None
    observables: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.search not in SEARCHES:
            raise InputError(f"search is {self.search!r}. Choose from {', '.join(SEARCHES)}.")
        if self.metric not in (None, "loss", "delta"):
            raise InputError(f"metric is {self.metric!r}. Choose loss or delta.")
        if not self.parameters or len(set(self.keys)) < len(self.keys):
            raise InputError("parameters must name one or more config keys, each once.")
        for key, values in self.parameters.items():
            if isinstance(values, Range):
                if self.search == "grid":
                    raise InputError(f"a grid needs a list for {key}. Or set search='random'.")
            elif isinstance(values, str | set) or not hasattr(values, "__len__") or not len(values):
                raise InputError(f"{key} is {values!r}. Give a list of values or a Range.")
        if (self.trials is None) != (self.search == "grid"):
            raise InputError("set trials for a random or optuna search, and not for a grid.")
        if self.together < 1 or self.size < 1:
            raise InputError("trials and together must be 1 or more.")

    @property
    def keys(self) -> list[str]:
        return [name for key in self.parameters for name in _names(key)]

    @property
    def size(self) -> int:
        return len(self._grid()) if self.trials is None else self.trials

    def changes(self, point: Point) -> dict[str, Any]:
        return {
            name: place if isinstance(values, Range) else values[place]
            for (key, values), place in zip(self.parameters.items(), point, strict=True)
            for name in _names(key)
        }

    def propose(self, history: Sequence[tuple[Point, float | None]]) -> list[Point]:
        """The points to try after these, whose score is None where they failed.

        The same history gives the same points, so a rerun finds its trials done.
        """
        if len(history) >= self.size:
            return []
        if self.search == "grid":
            return self._grid()

        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space = {str(n): _distribution(values) for n, values in enumerate(self.parameters.values())}
        count = self.size - len(history)
        sampler: Any = optuna.samplers.RandomSampler(self.seed)
        if self.search == "optuna":
            count = min(count, self.together)
            seed = self.seed * 2**16 + len(history)
            sampler = optuna.samplers.TPESampler(
                seed=seed % 2**32, n_startup_trials=self.together, constant_liar=True
            )
        study = optuna.create_study(sampler=sampler)
        for point, score in history:
            # As the worst score, not as a failure, which the sampler would ignore and try again.
            value, values = (
                float("inf") if score is None else score,
                dict(zip(space, point, strict=True)),
            )
            study.add_trial(
                optuna.trial.create_trial(params=values, distributions=space, value=value)
            )
        asked = [study.ask(space).params for _ in range(count)]
        return [tuple(values[name] for name in space) for values in asked]

    def _grid(self) -> list[Point]:
        lists = (values for values in self.parameters.values() if not isinstance(values, Range))
        return list(itertools.product(*(range(len(values)) for values in lists)))


def _names(key: Key) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def _distribution(values: Sequence[Any] | Range) -> Any:
    from optuna import distributions

    if not isinstance(values, Range):
        return distributions.CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int) and isinstance(values.high, int):
        return distributions.IntDistribution(values.low, values.high, values.log)
    return distributions.FloatDistribution(values.low, values.high, values.log)


def load(spec: str, config: Any) -> Sweep:
    """What a file's `get_sweep(config)` returns. A word after a colon is a second argument."""
    name, *words = spec.rsplit(":", 1) if ":" in Path(spec).name else [spec]
    path = Path(name).expanduser()
    with located(f"sweep {name}"):
        if not path.is_file():
            raise InputError("no such file. Start from a copy of launch/sweeps/learning_rate.py.")
        try:
            build = runpy.run_path(str(path)).get("get_sweep")
            sweep = build and build(config, *words)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{type(error).__name__}: {error}") from None
        if not isinstance(sweep, Sweep):
            raise InputError("it needs a get_sweep(config) that returns a jaxunfold.sweep.Sweep.")
    return sweep
