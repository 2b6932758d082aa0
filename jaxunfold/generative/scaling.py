"""Standardisation, fitted on the training sample and stored with the model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

Table = Float[np.ndarray, "rows columns"]


@dataclass
class Scalers:
    """Means and widths by name. The first table seen under a name, the training set, fixes them."""

    moments: dict[str, list[list[float]]] = field(default_factory=dict)
    constants: dict[str, float] = field(default_factory=dict)  # Other fitted numbers.
    fitted: dict[str, Any] = field(default_factory=dict)  # And anything else that JSON can hold.

    def standardise(self, name: str, table: Table) -> Table:
        if name not in self.moments:
            mean, width = table.mean(0, dtype=np.float64), table.std(0, dtype=np.float64)
            # A column that varies only by rounding is constant: never blow its noise up.
            width[width < 1e-6 * np.maximum(abs(mean), 1)] = 0
            self.moments[name] = [mean.tolist(), width.tolist()]
        return ((table - self.moments[name][0]) / self.unit(name)).astype(np.float32)

    def restore(self, name: str, table: Table) -> Table:
        mean, width = np.array(self.moments[name])
        return table * width + mean

    def standardise_target(self, name: str, table: Table) -> Table:
        """For a generated table, whose columns 1 and 2 are offsets in η and φ."""
        self.constants.setdefault(f"{name} reach", float(np.hypot(*table[:, 1:3].T).max()))
        return self.standardise(name, table)

    def restore_target(self, name: str, table: Table) -> Table:
        """No offset reaches further than any in training: undoing the stretch about a jet's core
        is exponential, and would turn a flow's rare stray into a particle at η = 20."""
        xp, restored = table.__array_namespace__(), self.restore(name, table)
        distance = xp.maximum(xp.hypot(*restored[:, 1:3].T), 1e-12)
        shrink = xp.minimum(self.constants[f"{name} reach"] / distance, 1)[:, None]
        return restored * xp.where(np.isin(np.arange(table.shape[1]), (1, 2)), shrink, 1)

    def unit(self, name: str) -> Float[np.ndarray, " columns"]:
        width = np.array(self.moments[name][1])
        return np.where(width > 0, width, 1)
