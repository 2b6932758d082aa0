"""What the first two stages settle about a jet, and the third fills with constituents."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from jaxunfold.generative.features import Observed
from jaxunfold.generative.quantiles import Quantiles
from jaxunfold.generative.scaling import Scalers
from jaxunfold.physics.kinematics import Momenta
from jaxunfold.physics.observables import observables

Scores = Float[np.ndarray, "jets observables"]


def scores(jets: Observed, names: tuple[str, ...], scalers: Scalers, level: str) -> Scores:
    """These observables, 0 where undefined, as Gaussian scores. The first jets fix the maps."""
    if not names:
        return np.zeros((len(jets.counts), 0), np.float32)
    table = np.nan_to_num([*observables(jets.jets, scalers.constants["radius"], names).values()])
    if (key := f"{level} substructure") not in scalers.fitted:
        scalers.fitted[key] = [*map(Quantiles.fit, table)]
    # A flow cannot draw a spike, so a value that many jets share is spread over its scores. What
    # is measured stays as it is, since it must not depend on a jet's place among the others.
    place = np.random.default_rng(0).random(len(jets.counts)) if level == "part" else 0.5
    maps = (Quantiles(*each) for each in scalers.fitted[key])
    columns = [each.forward(values, place) for each, values in zip(maps, table, strict=True)]
    return np.stack(columns, 1, dtype=np.float32)


class Outline(NamedTuple):
    counts: Int[np.ndarray, " jets"]
    momenta: Momenta
    substructure: Scores

    @classmethod
    def of(cls, part: Observed, names: tuple[str, ...], scalers: Scalers) -> Self:
        return cls(part.counts, part.momenta, scores(part, names, scalers, "part"))
