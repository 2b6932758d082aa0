"""From features of any name and scale to network inputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxunfold.errors import InputError
from jaxunfold.reweighting.samples import Columns

_AZIMUTH = re.compile(r"(?<![a-zA-Z])(phi|PHI)(?![a-z])|Phi(?![a-z])|[φϕ]")
_QUANTILE_ROWS = 20_000
# Added to each eigenvalue of the correlation matrix, so that whitening blows up no noise.
_EIGENVALUE_FLOOR = 0.01
_FARTHEST = 1e3  # In standard deviations.


def periods(tables: Sequence[Columns], declared: Sequence[str]) -> dict[str, float]:
    """The period of each angle: those declared, and those named like φ that look like radians."""
    found = {
        name: 2 * np.pi
        for table in tables
        for name, values in table.items()
        if _AZIMUTH.search(name) and np.abs(values).max() <= 4 * np.pi
    }
    for entry in declared:
        name, _, text = entry.rpartition("=") if "=" in entry else (entry, "", str(2 * np.pi))
        try:
            period = float(text)
        except ValueError:
            period = np.nan
        if not 0 <= period < np.inf or not any(name in table for table in tables):
            raise InputError(
                f"config.periodic has {entry!r}. Give an unfolded feature's NAME for radians, "
                "NAME=PERIOD, or NAME=0 if it is no angle."
            )
        found[name] = period
    return {name: period for name, period in found.items() if period}


@dataclass(frozen=True, eq=False)
class Scaler:
    """Each feature becomes asinh((x − centre) / width), or an angle its sine and cosine.

    The table is then centred by `mean` and multiplied by `matrix`.
    """

    names: tuple[str, ...]
    shapes: Float[np.ndarray, "features 3"]  # Period (0 if none), centre and width.
    mean: Float[np.ndarray, " inputs"]
    matrix: Float[np.ndarray, "inputs inputs"]

    @classmethod
    def fit(cls, columns: Columns, angles: Mapping[str, float], decorrelate: bool) -> Self:
        sample = {name: _thinned(values) for name, values in columns.items()}
        shapes = [(angles.get(name, 0), *_shape(sample[name], decorrelate)) for name in columns]
        shaping = cls(tuple(columns), np.array(shapes), np.zeros(1), np.zeros(1))
        table = shaping._shaped(sample, np.float64)
        # What varies only by rounding is constant, and gives zero.
        varies = np.ptp(table, axis=1) > 1e-12 * np.abs(table).max(1)
        matrix = np.diag(np.divide(1, table.std(1), out=np.zeros(len(table)), where=varies))
        mean = table.mean(1)
        if decorrelate:
            standard = matrix @ (table - mean[:, None])
            values, vectors = np.linalg.eigh(standard @ standard.T / standard.shape[1])
            matrix = matrix @ (vectors / np.sqrt(values + _EIGENVALUE_FLOOR)) @ vectors.T
        return replace(shaping, mean=mean, matrix=matrix)

    @property
    def width(self) -> int:
        return len(self.mean)

    def __call__(self, columns: Columns) -> Float[np.ndarray, "rows inputs"]:
        table = self._shaped(columns, np.float32, self.mean)
        inputs = table.T @ self.matrix.astype(np.float32)
        return np.clip(inputs, -_FARTHEST, _FARTHEST, out=inputs)

    def _shaped(self, columns: Columns, dtype: type, mean: np.ndarray | None = None) -> np.ndarray:
        rows = len(columns[self.names[0]])
        inputs = len(self.names) + np.count_nonzero(self.shapes[:, 0])
        table: np.ndarray = np.empty((inputs, rows), dtype)
        offsets = np.zeros(len(table)) if mean is None else mean
        slot = 0
        for name, (period, centre, width) in zip(self.names, self.shapes, strict=True):
            values = np.asarray(columns[name], np.float64)
            if period:
                angle = values * (2 * np.pi / period)
                shaped = [np.sin(angle), np.cos(angle)]
            else:
                shaped = [np.arcsinh((values - centre) / width)]
            for column in shaped:
                table[slot] = column - offsets[slot]
                slot += 1
        return table


def _thinned(values: np.ndarray) -> Float[np.ndarray, " sample"]:
    """The same rows of every column, and its extremes, so that a rare category stays in."""
    rows = np.linspace(0, len(values) - 1, min(len(values), _QUANTILE_ROWS)).astype(np.intp)
    return np.append(values[rows], [values.min(), values.max()]).astype(np.float64)


def _shape(values: np.ndarray, compress: bool) -> tuple[float, float]:
    """A centre and width that give a logarithm for a positive feature, and tame other tails."""
    centre = float(np.median(values))
    distances = np.abs(values - centre)
    if not distances.any():
        return centre, 1.0
    if not compress:
        return centre, 1e3 * float(distances.max())
    positive = values[values > 0]
    if len(positive) and values.min() > -0.01 * np.median(positive):
        return 0.0, 0.2 * float(np.median(positive))
    return centre, 5 * float(np.median(distances[distances > 0]))
