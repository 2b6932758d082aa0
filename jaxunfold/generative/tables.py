"""Tables of features: one flow draws all the particle-level columns of an event at once."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxunfold.batches import Examples, Side, Tokens
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.events import LEVELS, Events, Level
from jaxunfold.errors import InputError
from jaxunfold.generative.basis import Table
from jaxunfold.generative.flow import FlowStage, Geometry, Points
from jaxunfold.generative.quantiles import Quantiles
from jaxunfold.generative.scaling import Scalers
from jaxunfold.generative.stage import Identity
from jaxunfold.physics.kinematics import wrap
from jaxunfold.reweighting.features import periods
from jaxunfold.reweighting.samples import Columns, choose_features, columns
from jaxunfold.training.steps import Params

Rows = Float[np.ndarray, "rows columns"]


class TableStage(FlowStage):
    """A single token holds every column."""

    name = "table"

    @property
    def dimensions(self) -> int:  # type: ignore[override]
        return len(self.scalers.fitted["part"])

    def examples(self, condition: Rows, target: Rows) -> Examples:
        one = np.ones(len(target), int)
        per_jet = {"condition": condition.astype(np.float32)}
        return Examples((Side.of(target, one), Side.of(condition, one)), per_jet)

    def scored_tokens(self, examples: Examples) -> np.ndarray:
        return examples.sides[0].counts

    def geometry(self, target: Tokens) -> Geometry:
        return Geometry(jnp.zeros(()), jnp.array(True), uniform_angles=False)

    def target_channels(self, x: Points, target: Tokens) -> list[Array]:
        return [x, target.per_jet["condition"]]

    def condition_channels(self, condition: Tokens) -> list[Array]:
        return [condition.values]


class TableChain:
    """The counterpart of `Chain`. The flow draws what a linear fit to the detector level leaves
    of each column's Gaussian score, so a well measured column is no harder than another."""

    def __init__(self, config: GenerativeConfig, scalers: Scalers) -> None:
        self.config = config.model_copy(update={"network": "transformer"})
        self.scalers, self.periods = scalers, scalers.fitted["periods"]
        self.table = TableStage(self.config, scalers)
        self.stages = (self.table,)

    @classmethod
    def of(cls, config: GenerativeConfig, sample: Events) -> Self:
        """With its columns and their maps taken from a sample of the simulation."""
        names = choose_features(sample, config.features)
        tables = {level: columns(sample, level, names[level]) for level in LEVELS}
        fitted = {
            level: {name: Quantiles.fit(values) for name, values in table.items()}
            for level, table in tables.items()
        }
        angles = periods([*tables.values()], config.periodic)
        chain = cls(config, Scalers({}, {"radius": sample.radius}, fitted | {"periods": angles}))
        matched = sample[sample.level("part").passed & sample.level("reco").passed]
        targets = chain._targets(matched)
        chain.scalers.fitted["targets"] = {name: Quantiles.fit(v) for name, v in targets.items()}
        inputs = np.pad(chain.inputs("reco", matched.level("reco")), ((0, 0), (0, 1)), "constant")
        inputs[:, -1] = 1
        slopes = np.linalg.lstsq(inputs, chain._target_scores(targets), rcond=1e-3)[0]
        chain.scalers.fitted["slopes"] = slopes[:-1].tolist()
        return chain

    def _columns(self, name: str, level: Level) -> Columns:
        events = Events(**{name: level}, radius=self.scalers.constants["radius"])  # type: ignore[arg-type]
        return columns(events, name, [*self.scalers.fitted[name]])

    def _maps(self, kind: str) -> dict[str, Quantiles]:
        return {name: Quantiles(*each) for name, each in self.scalers.fitted[kind].items()}

    def _paired_angles(self) -> dict[str, float]:
        both = self.scalers.fitted["part"].keys() & self.scalers.fitted["reco"].keys()
        return {name: period for name, period in self.periods.items() if name in both}

    def _targets(self, matched: Events) -> Columns:
        """The particle level, with an angle that is measured too as its offset from that."""
        part, reco = (self._columns(level, matched.level(level)) for level in LEVELS)
        offsets = {n: wrap(part[n] - reco[n], p) for n, p in self._paired_angles().items()}
        return {**part, **offsets}

    def _target_scores(self, targets: Columns) -> Rows:
        rng, maps = np.random.default_rng(0), self._maps("targets")
        return np.stack([maps[n].forward(v, rng.random(len(v))) for n, v in targets.items()], 1)

    def check_measured(self, events: Events, rows: np.ndarray) -> None:
        maps = self._maps("reco")
        for name, values in self._columns("reco", events.level("reco")).items():
            low, high = maps[name].values[0], maps[name].values[-1]
            middle = np.median(values) if len(values) >= 100 and low < high else low
            if not low - 10 * (high - low) <= middle <= high + 10 * (high - low):
                raise InputError(
                    f"the median of {name} is {middle:.4g}, and the simulation's values lie "
                    f"between {low:.4g} and {high:.4g}. Give both in the same unit."
                )

    def inputs(self, name: str, level: Level) -> Rows:
        """What a network sees of the rows that pass: scores, and an angle's sine and cosine."""
        maps, inputs = self._maps(name), []
        for key, values in self._columns(name, level).items():
            if key in self.periods:
                angle = values * (2 * np.pi / self.periods[key])
                inputs += [np.sin(angle), np.cos(angle)]
            else:
                inputs.append(maps[key].forward(values))
        return np.stack(inputs, 1)

    def summarise(self, name: str, level: Level) -> Table:
        table = self._columns(name, level)
        return np.stack([self._in_range(name, key, values) for key, values in table.items()])

    def _in_range(self, level: str, name: str, values: np.ndarray) -> np.ndarray:
        """An angle in the simulation's convention, from 0 or about 0; any other as it is."""
        if name not in self.periods:
            return values.astype(np.float64)
        period, lowest = self.periods[name], self._maps(level)[name].values[0]
        return values % period if lowest >= 0 else wrap(values, period)

    def examples(self, stage: Any, matched: Events) -> Examples:
        condition = self.inputs("reco", matched.level("reco"))
        left = self._target_scores(self._targets(matched)) - self._linear(condition)
        return stage.examples(condition, self.scalers.standardise("table target", left))

    def _linear(self, condition: Rows) -> Rows:
        return condition @ np.array(self.scalers.fitted["slopes"])

    def sample(
        self, params: Mapping[str, Params], reco: Level, identity: Identity, seed: int
    ) -> Level:
        condition = self.inputs("reco", reco)
        examples = self.table.examples(condition, np.zeros((len(reco), self.table.dimensions)))
        key = jax.random.key(np.uint32(seed))
        left = self.table.generate(params["table"], examples, identity, key)
        scores = self.scalers.restore("table target", left) + self._linear(condition)
        maps = self._maps("targets").items()
        drawn = {name: each.inverse(s) for (name, each), s in zip(maps, scores.T, strict=True)}
        measured = self._columns("reco", reco)
        for name in self._paired_angles():
            drawn[name] = self._in_range("part", name, drawn[name] + measured[name])
        return Level(features=drawn)
