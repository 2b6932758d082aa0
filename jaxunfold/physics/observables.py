"""Jet observables by name, a whole array at a time. docs/observables.md defines them."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from jaxtyping import Float

from jaxunfold.errors import InputError
from jaxunfold.physics import grooming
from jaxunfold.physics.blocks import map_blocks
from jaxunfold.physics.clustering import Clusterings, Tree, merging_tree
from jaxunfold.physics.grooming import Columns
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.physics.subjettiness import tau_exclusive, tau_one_pass

_UNCLUSTERED = ("pt", "eta", "phi", "m", "n")
STANDARD = (
    *_UNCLUSTERED,
    *("z_dyg", "theta_dyg", "kt_dyg"),
    *("pt_sd", "m_sd", "z_sd"),
    *("pt_rsd", "n_rsd"),
    *("tau1", "tau2", "tau3", "tau4", "tau5"),
)

# Constituents a block: enough to hide the fixed cost of a call to FastJet or NumPy.
BLOCK = 80_000


class _Block(Clusterings):
    """The observables of a few jets, each computed when first asked for."""

    def __init__(self, jets: Jets, radius: float) -> None:
        super().__init__(jets)
        self.radius = radius
        self._known: Columns = {}

    def __getitem__(self, name: str) -> Float[np.ndarray, " jets"]:
        if name not in self._known:
            self._known |= _RECIPES[name](self)
        return self._known[name]

    @cached_property
    def tree(self) -> Tree:
        return merging_tree(self.cambridge_aachen, self.jets.counts)


def _tau(number: int, axes: str, block: _Block) -> Columns:
    sequence = block.kt_winner_takes_all if axes == "_wta" else block.kt
    measure = tau_one_pass if axes == "_onepass" else tau_exclusive
    return {f"tau{number}{axes}": measure(block.jets, sequence, number, block.radius)}


def _tau_ratio(number: int, axes: str, block: _Block) -> Columns:
    above, below = block[f"tau{number}{axes}"], block[f"tau{number - 1}{axes}"]
    return {f"tau{number}{number - 1}{axes}": above / _nan_for_zero(below)}


def _ln_rho(block: _Block) -> Columns:
    return {"ln_rho": 2 * np.log(_nan_for_zero(block["m_sd"]) / _nan_for_zero(block["pt"]))}


def _nan_for_zero(values: Float[np.ndarray, " jets"]) -> Float[np.ndarray, " jets"]:
    return np.where(values > 0, values, np.nan)


_AXES = ("", "_wta", "_onepass")
# A recipe returns its observable and all others that come with it for free.
_RECIPES: dict[str, Callable[[_Block], Columns]] = {
    **dict.fromkeys(("pt", "eta", "phi", "m"), lambda block: jet_momenta(block.jets)._asdict()),
    "n": lambda block: {"n": block.jets.counts},
    **dict.fromkeys(
        ("z_dyg", "theta_dyg", "kt_dyg"), lambda block: grooming.dynamical_grooming(block.tree)
    ),
    **dict.fromkeys(("pt_sd", "m_sd", "z_sd"), lambda block: grooming.soft_drop(block.tree)),
    **dict.fromkeys(("pt_rsd", "n_rsd"), lambda block: grooming.recursive_soft_drop(block.tree)),
    **{f"tau{n}{axes}": partial(_tau, n, axes) for axes in _AXES for n in range(1, 6)},
    **{f"tau{n}{n - 1}{axes}": partial(_tau_ratio, n, axes) for axes in _AXES for n in range(2, 6)},
    "width": lambda block: {"width": block["tau1"]},
    "ln_rho": _ln_rho,
}
NAMES = tuple(_RECIPES)


def observables(jets: Jets, radius: float, names: Sequence[str] = STANDARD) -> Columns:
    """One float64 value a jet for each of `names`; NaN for an empty jet or an undefined value.

    `radius` is the R that normalises N-subjettiness. Nothing else depends on it.
    """
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name not in _RECIPES:
            raise InputError(f"there is no observable {name!r}. Choose from {', '.join(NAMES)}.")
    if not 0 < radius < np.inf:
        raise InputError(f"radius is {radius}. Give the jet radius, such as 0.4.")
    columns = {name: np.full(len(jets), np.nan) for name in names}
    measure = partial(_measure, tuple(columns), float(radius))
    costly = any(name not in _UNCLUSTERED for name in columns)
    for rows, values in map_blocks(measure, jets, BLOCK, costly):
        for name, column in columns.items():
            column[rows] = values[name]
    return columns


def _measure(names: Sequence[str], radius: float, jets: Jets) -> Columns:
    block = _Block(jets, radius)
    return {name: block[name] for name in names}
