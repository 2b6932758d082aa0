"""Reversible maps after which a flow's coordinates are Gaussian in the simulation.

A flow blurs what is sharp. Here a mass peak, a jet's core and its edge are as smooth as the noise.
Unlike `Quantiles`, these maps go on beyond the simulation's range, and take JAX arrays too.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

Table = Float[np.ndarray, "constituents 3"]  # Columns 1 and 2 are offsets in η and φ.
Knots = list[list[float]]  # Values before the map, and after. Lists, since they are stored as JSON.

_SCORES = np.linspace(-3, 3, 41)
_SIZE_LEVELS = ndtr(np.linspace(-2.3, 3.7, 31))
_FAR = 100


def _knots(before: np.ndarray, after: np.ndarray, unit: float = 1) -> Knots:
    """Past the outer knots, the map rises by one for each `unit`."""
    before, first = np.unique(before, return_index=True)
    return [
        [float(each[0] - far), *each.tolist(), float(each[-1] + far)]
        for each, far in ((before, _FAR * unit), (after[first], _FAR))
    ]


def fit(column: Float[np.ndarray, " rows"]) -> Knots:
    return _knots(np.quantile(column, ndtr(_SCORES)), _SCORES, max(float(column.std()), 1e-6))


def forward(column: Any, knots: Knots) -> Any:
    xp = column.__array_namespace__()
    return xp.interp(column, *map(xp.asarray, knots))


def inverse(column: Any, knots: Knots) -> Any:
    return forward(column, knots[::-1])


def _size_knots(sizes: np.ndarray, wanted: np.ndarray) -> Knots:
    found = np.quantile(sizes, _SIZE_LEVELS)
    return [each[1:] for each in _knots(np.append(0, found), np.append(0, wanted))]


def _resized(table: Any, columns: tuple[int, ...], knots: Knots) -> Any:
    """With the length of the vector in these columns mapped."""
    xp, chosen = table.__array_namespace__(), np.isin(np.arange(3), columns)
    size = xp.sqrt(xp.square(table * chosen).sum(1, keepdims=True) + 1e-20)
    return table * xp.where(chosen, forward(size, knots) / size, 1)


class Angles(NamedTuple):
    """First the distance, then φ alone: a jet's edge is sharp in φ and soft in pseudorapidity."""

    distance: Knots
    phi: Knots

    @classmethod
    def fit(cls, table: Table) -> Self:
        rayleigh, half_normal = np.sqrt(-2 * np.log1p(-_SIZE_LEVELS)), ndtri((1 + _SIZE_LEVELS) / 2)
        distance = _size_knots(np.hypot(*table[:, 1:].T), rayleigh)
        phi = abs(_resized(table, (1, 2), distance)[:, 2])
        return cls(distance, _size_knots(phi, half_normal))

    def forward(self, table: Table) -> Table:
        return _resized(_resized(table, (1, 2), self.distance), (2,), self.phi)

    def inverse(self, table: Table) -> Table:
        return _resized(_resized(table, (2,), self.phi[::-1]), (1, 2), self.distance[::-1])
