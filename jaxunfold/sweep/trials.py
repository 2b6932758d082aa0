"""Trials: their configs, what they are ranked by, which train together, and their records."""

import difflib
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import flatten, validate
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data.chunks import Chunked
from jaxunfold.errors import InputError
from jaxunfold.files import write_json
from jaxunfold.sweep.space import Sweep

SCHEMAS: dict[str, Any] = {
    "generative": GenerativeConfig,
    "omnifold": ReweightingConfig,
    "ibu": ReweightingConfig,
}
DONE, DIVERGED, FAILED = "done", "diverged", "failed"

# The keys whose values are traced, for each method.
_TRACED = {
    "generative": r"seed|\w+\.schedule\.(learning_rate|weight_decay)",
    "omnifold": r"seed|step[12]\.learning_rate",
}
# Any other key changes what a stage's loss means, or does not show in it.
_IN_THE_LOSS = re.compile(
    r"(?P<stage>\w+)\.(schedule\.\w+|network\.\w+|components|neighbours)"
    r"|seed|precision|enriched_inputs|fourier_scale"
)


class Ranking(NamedTuple):
    metric: str
    stages: tuple[str, ...] = ()  # Whose losses are added. None named: all.
    pseudo_data: str | None = None
    observables: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # The base config's, which serve if no observables are named.

    @classmethod
    def of(cls, sweep: Sweep, settings: Mapping[str, Any]) -> "Ranking":
        matches = [_IN_THE_LOSS.fullmatch(key) for key in sweep.keys]
        comparable = settings["method"] == "generative" and all(matches)
        wants_delta = bool(sweep.pseudo_data or sweep.observables)
        if sweep.metric == "loss" and (wants_delta or not comparable):
            raise InputError(
                "the validation loss ranks only generative networks and schedules, and takes no "
                "pseudo_data or observables. Set metric='delta'."
            )
        if sweep.metric == "delta" or wants_delta or not comparable:
            named = [sweep.observables] if isinstance(sweep.observables, str) else sweep.observables
            return cls("delta", (), sweep.pseudo_data, tuple(named), settings["features"])
        stages = {match["stage"] for match in matches if match and match[0] != "seed"}
        return cls("loss", () if None in stages else tuple(sorted(stages)))


class Record(NamedTuple):
    status: str
    score: float | None = None  # Lower is better.
    details: Mapping[str, float] = {}
    message: str = ""


class Trial(NamedTuple):
    name: str  # A digest of all that decides its score.
    changes: Mapping[str, Any]
    config: Any  # Validated; None if the changes make no valid config, and then:
    problem: str = ""

    def record(self, workdir: Path) -> Record | None:
        if self.config is None:
            return Record(FAILED, message=self.problem)
        path = self._path(workdir)
        return Record(**json.loads(path.read_text())["record"]) if path.exists() else None

    def store(self, workdir: Path, record: Record) -> None:
        config = self.config.model_dump(mode="json")
        write_json(self._path(workdir), {"record": record._asdict(), "config": config})

    def forget(self, workdir: Path) -> None:
        self._path(workdir).unlink(missing_ok=True)

    def _path(self, workdir: Path) -> Path:
        return workdir / "trials" / f"{self.name}.json"


def checked(settings: Mapping[str, Any]) -> Any:
    if (method := settings.get("method")) not in SCHEMAS:
        raise InputError(f"config.method = {method!r}: choose one of {', '.join(SCHEMAS)}.")
    return validate(ConfigDict(settings), SCHEMAS[method])


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]


class Maker:
    """Turns a sweep's changes of `base` into trials."""

    def __init__(self, base: Any, sweep: Sweep) -> None:
        self.settings = base.model_dump()
        known = flatten(self.settings)
        for key in sweep.keys:
            if key not in known:
                closest = ", ".join(difflib.get_close_matches(key, known, n=3, cutoff=0))
                raise InputError(f"the sweep's {key} is no config key. Closest: {closest}.")
            if re.match(r"data\.(?!simulation)|validation\.|name$|size$", key):
                raise InputError(
                    f"{key} has no effect on validation data. Take it out of the sweep."
                )
        self.ranking = Ranking.of(sweep, self.settings)
        self._checksum = cache(lambda source: Chunked.of(source).summary.checksum)
        self._checksum(base.data.simulation)  # Bad inputs are the user's to fix, not failed trials.
        self._pseudo_data = sweep.pseudo_data and self._checksum(sweep.pseudo_data)

    def __call__(self, changes: Mapping[str, Any]) -> Trial:
        changes = {k: v.tolist() if isinstance(v, np.generic) else v for k, v in changes.items()}
        settings = deepcopy(self.settings)
        for key, value in changes.items():
            *parents, leaf = key.split(".")
            branch = settings
            for parent in parents:
                branch = branch[parent]
            branch[leaf] = value
        try:
            config = checked(settings)
            inputs = self._checksum(config.data.simulation), self._pseudo_data
        except InputError as error:
            return Trial(digest(repr(changes)), changes, None, str(error))
        # Inputs count by their content, so that a file may move but not change.
        decisive = config.model_dump(mode="json", exclude={"data", "name", "size", "validation"})
        name = digest([decisive, inputs, self.ranking._replace(pseudo_data=None)])
        return Trial(name, changes, config)


def traced_keys(config: Any) -> list[str]:
    pattern = _TRACED.get(config.method, "")
    return [key for key in flatten(config.model_dump()) if re.fullmatch(pattern, key)]


def grouped(trials: Iterable[Trial], most: int) -> list[list[Trial]]:
    """Trials that differ only in traced values, up to `most` at a time."""
    alike = defaultdict(list)
    for trial in trials:
        fixed = flatten(trial.config.model_dump(mode="json"))
        alike[digest(fixed | dict.fromkeys(traced_keys(trial.config)))].append(trial)
    return [group[n : n + most] for group in alike.values() for n in range(0, len(group), most)]
