"""OmniFold-HI on plain NumPy arrays, named as in the `omnifold` package."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxunfold.analysis.result import Result
from jaxunfold.config.loading import ConfigLike
from jaxunfold.data import checks
from jaxunfold.data.events import Events, Level
from jaxunfold.errors import InputError, located
from jaxunfold.reweighting.omnifold import omnifold


def omnifold_arrays(
    gen: ArrayLike,
    reco: ArrayLike,
    data: ArrayLike,
    *,
    pass_gen: ArrayLike | None = None,
    pass_reco: ArrayLike | None = None,
    pass_data: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    data_weights: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    reco_names: Sequence[str] | None = None,
    sentinel: float | None = None,
    config: ConfigLike | None = None,
    **changes: Any,
) -> Result:
    """Unfold `data` with the simulated pairs `gen` and `reco`, each [events] or [events, features].

    An event is missing where its mask is false or its row is filled with `sentinel`. Columns are
    called x0, x1, ... unless named; `reco_names` defaults to `names`. Other keywords go to
    `omnifold`. `result.weights` has an entry for each row of `gen`. No argument is changed.
    """
    reco_names = names if reco_names is None else reco_names
    with located("simulation"):
        simulation = Events(
            part=_level("gen", gen, pass_gen, names, sentinel),
            reco=_level("reco", reco, pass_reco, reco_names, sentinel),
            weights=weights,  # type: ignore[arg-type]
        )
    with located("measured"):
        observed = _level("data", data, pass_data, reco_names, sentinel)
        measured = Events(reco=observed, weights=data_weights)  # type: ignore[arg-type]
    if len(observed.features) != len(simulation.level("reco").features):
        raise InputError(
            f"reco has shape {np.shape(reco)} and data {np.shape(data)}. Give the same columns."
        )
    return omnifold(config, simulation, measured, **changes)


def _level(
    label: str,
    values: ArrayLike,
    passed: ArrayLike | None,
    names: Sequence[str] | None,
    sentinel: float | None,
) -> Level:
    with located(label):
        table = np.array(values, order="F")  # A copy, so that the result owns its columns.
        if table.ndim not in (1, 2) or not table.size:
            raise InputError(f"its shape is {table.shape}. Give [events] or [events, features].")
        table = table.reshape(len(table), -1)
        if names is None:
            names = [f"x{number}" for number in range(table.shape[1])]
        if not len(names) == len(set(names)) == table.shape[1]:
            raise InputError(f"it has {table.shape[1]} columns. Give each a name of its own.")
        columns = dict(zip(names, table.T, strict=True))
        mask = np.ones(len(table), bool) if passed is None else checks.mask(passed, len(table))
        if sentinel is not None:
            shown = {name: np.where(mask, column, sentinel) for name, column in columns.items()}
            mask = ~checks.sentinel_rows(shown, sentinel)
        return Level(features=columns, passed=mask.copy())
