"""The three stages in a row: from detector-level jets to weighted particle-level jets."""

from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Float

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.events import Events, Level
from jaxunfold.errors import DivergenceError, InputError
from jaxunfold.generative import acceptance
from jaxunfold.generative.constituents import ConstituentStage
from jaxunfold.generative.features import Observed
from jaxunfold.generative.jets import JetStage
from jaxunfold.generative.multiplicity import MultiplicityStage
from jaxunfold.generative.scaling import Scalers
from jaxunfold.generative.stage import Identity
from jaxunfold.physics.jets import Jets
from jaxunfold.training.steps import Params

MOST_CONSTITUENTS = 1000


def check_jets(events: Events, level: str, first_row: int = 0) -> None:
    counts = events.jets(level).counts
    if counts.max(initial=0) > MOST_CONSTITUENTS:
        raise InputError(
            f"{level}/counts is {counts.max()} in row {first_row + counts.argmax()}; the limit is "
            f"{MOST_CONSTITUENTS} constituents a jet. Apply a pT cut to data and simulation alike."
        )


class Chain:
    def __init__(self, config: GenerativeConfig, scalers: Scalers) -> None:
        self.config, self.scalers = config, scalers
        self.multiplicity = MultiplicityStage(config, scalers)
        self.jet = JetStage(config, scalers)
        self.constituents = ConstituentStage(config, scalers)
        self.stages = (self.multiplicity, self.jet, self.constituents)

    def sample(
        self, params: Mapping[str, Params], measured: Jets, identity: Identity, seed: int
    ) -> tuple[Level, Float[np.ndarray, " jets"]]:
        """One particle-level jet for each measured jet, and the factor on its weight."""
        reco = Observed(measured)
        keys = jax.random.split(jax.random.key(np.uint32(seed)), 3)
        counts = self.multiplicity.sample(params["multiplicity"], reco, identity, keys[0])
        if counts.max() > 4 * MOST_CONSTITUENTS:
            raise DivergenceError(
                f"the multiplicity stage drew {counts.max()} constituents for row "
                f"{identity[counts.argmax(), 0]}. Train on a simulation that covers such jets."
            )
        jet = self.jet.sample(params["jet"], reco, counts, identity, keys[1])
        drawn = self.constituents.sample(
            params["constituents"], reco, counts, jet, identity, keys[2]
        )
        columns = (column.astype(np.float32) for column in (drawn.pt, drawn.eta, drawn.phi))
        jets = Jets(counts, *columns).by_falling_pt()

        factor = np.ones(len(jets))
        if "purity" in params:
            factor *= acceptance.probability("purity", params["purity"], measured, self.scalers)
        if "efficiency" in params:
            factor /= acceptance.probability("efficiency", params["efficiency"], jets, self.scalers)
        return Level(jets, {f"stage_{name}": v for name, v in jet._asdict().items()}), factor
