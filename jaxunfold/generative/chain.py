"""The three stages in a row: from detector-level jets to particle-level jets."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Float

from jaxunfold.batches import Examples
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.events import Events, Level
from jaxunfold.errors import DivergenceError, InputError
from jaxunfold.generative import sharpening, summaries
from jaxunfold.generative.basis import Table
from jaxunfold.generative.equivariant import stage_types
from jaxunfold.generative.features import Observed, kinematics, log_counts
from jaxunfold.generative.scaling import Scalers
from jaxunfold.generative.shards import is_matched
from jaxunfold.generative.stage import Identity
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.training.steps import Params

MOST_CONSTITUENTS = 1000
# Sharpening is fitted on one jet for this many that training drew, at about 15% of its cost.
_TRAINING_JETS_A_FITTED_ONE = 150
_FEWEST_FITTED_JETS = 100


def _passing(level: Level) -> Jets:
    assert level.jets is not None  # The checks have seen to it.
    return level.jets if level.passed.all() else level.jets[level.passed]


def check_jets(events: Events, rows: np.ndarray, level: str) -> None:
    counts = events.jets(level).counts
    if counts.max(initial=0) > MOST_CONSTITUENTS:
        raise InputError(
            f"{level}/counts is {counts.max()} in row {rows[counts.argmax()]}; the limit is "
            f"{MOST_CONSTITUENTS} constituents a jet. Apply a pT cut to data and simulation alike."
        )


class Chain:
    def __init__(self, config: GenerativeConfig, scalers: Scalers) -> None:
        self.config, self.scalers = config, scalers
        multiplicity, jet, constituents = stage_types(config.network)
        self.multiplicity = multiplicity(config, scalers)
        self.jet = jet(config, scalers)
        self.constituents = constituents(config, scalers)
        self.stages = (self.multiplicity, self.jet, self.constituents)

    @classmethod
    def of(cls, config: GenerativeConfig, sample: Events) -> Self:
        """For jets like those in this sample of the simulation."""
        pt = jet_momenta(sample.jets("reco")).pt[sample.level("reco").passed]
        constants = {
            "radius": sample.radius,
            "typical pt": float(np.median(pt)) if len(pt) else 1.0,
        }
        return cls(config, Scalers(constants=constants))

    def check_measured(self, events: Events, rows: np.ndarray) -> None:
        """Refuse events, with these rows in their file, that this chain cannot unfold."""
        check_jets(events, rows, "reco")
        radius, typical = (self.scalers.constants[name] for name in ("radius", "typical pt"))
        if not np.isclose(events.radius, radius):
            raise InputError(
                f"the jet radius is {events.radius:g} and the simulation's is {radius:g}. "
                "Train on jets that are defined like the measured ones."
            )
        pt = jet_momenta(events.jets("reco")).pt[events.level("reco").passed]
        ratio = np.median(pt) / typical if len(pt) else 1
        # A few soft jets, such as a file's last chunk, say nothing about the unit.
        if ratio > 100 or (ratio < 0.01 and len(pt) >= 100):
            raise InputError(
                f"the median jet pT is {np.median(pt):.4g} and the simulation's is {typical:.4g}. "
                "Give both in GeV."
            )

    def inputs(self, name: str, level: Level) -> Float[np.ndarray, "jets 6"]:
        """What the purity or the efficiency depends on, for the rows that pass."""
        jets = _passing(level)
        return np.hstack([kinematics(jet_momenta(jets)), log_counts(jets.counts)])

    def summarise(self, name: str, level: Level) -> Table:
        """What prior removal compares, for the rows that pass."""
        return summaries.summarise(_passing(level), self.scalers.constants["radius"])

    def examples(self, stage: Any, matched: Events) -> Examples:
        return stage.examples(Observed(matched.jets("reco")), Observed(matched.jets("part")))

    def fit_sharpening(self, params: Params, validation: Events) -> sharpening.Strengths:
        """From the constituent stage's samples, given the true outline."""
        stage, radius = self.constituents, self.scalers.constants["radius"]
        most = stage.schedule.steps * stage.schedule.batch_size // _TRAINING_JETS_A_FITTED_ONE
        usable = np.flatnonzero(is_matched(validation) & (validation.weights > 0))
        if (count := min(most, len(usable))) < _FEWEST_FITTED_JETS:
            return sharpening.NONE
        events = validation[usable[np.arange(count) * len(usable) // count]]
        reco, part = Observed(events.jets("reco")), Observed(events.jets("part"))
        identity = np.arange(2 * count, dtype=np.uint32).reshape(-1, 2)
        outline = stage.outline(part)

        def drawn(strengths: sharpening.Strengths) -> Table:
            sharpened, key = stage.sharpened(params, strengths), jax.random.key(0)
            jets = stage.sample(sharpened, reco, outline, identity, key)
            return sharpening.substructure(jets, radius)

        return sharpening.fit(drawn, sharpening.substructure(part.jets, radius), events.weights)

    def sample(
        self, params: Mapping[str, Params], measured: Level, identity: Identity, seed: int
    ) -> Level:
        """One particle-level jet for each measured jet."""
        reco = Observed(_passing(measured))
        keys = jax.random.split(jax.random.key(np.uint32(seed)), 3)
        counts = self.multiplicity.sample(params["multiplicity"], reco, identity, keys[0])
        if counts.max() > 4 * MOST_CONSTITUENTS:
            raise DivergenceError(
                f"the multiplicity stage drew {counts.max()} constituents for row "
                f"{identity[counts.argmax(), 0]}. Train on a simulation that covers such jets."
            )
        outline = self.jet.sample(params["jet"], reco, counts, identity, keys[1])
        drawn = self.constituents.sample(params["constituents"], reco, outline, identity, keys[2])
        columns = (column.astype(np.float32) for column in (drawn.pt, drawn.eta, drawn.phi))
        jets = Jets(counts, *columns).by_falling_pt()
        jet = outline.momenta._asdict()
        return Level(jets, {f"stage_{name}": values for name, values in jet.items()})
