"""Default bins for an observable."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

DEFAULT_BINS = 24
_TAIL = 0.005

# (low, high, bins) as in the OmniFold-HI paper.
_HEAVY_ION = {
    "pt": (250, 800, 15),
    "eta": (-2.8, 2.8, 10),
    "phi": (-np.pi, np.pi, 10),
    "m": (0, 100, 15),
    "n": (0, 100, 15),
    "z_dyg": (0, 0.5, 15),
    "theta_dyg": (0, 0.4, 20),
    "kt_dyg": (0, 60, 15),
    "pt_sd": (200, 800, 15),
    "m_sd": (0, 100, 15),
    "z_sd": (0.1, 0.5, 15),
    "pt_rsd": (200, 800, 15),
    "n_rsd": (0, 60, 10),
    "tau1": (0, 0.5, 15),
    "tau2": (0, 0.4, 17),
    "tau3": (0, 0.3, 15),
    "tau4": (0, 0.25, 15),
    "tau5": (0, 0.2, 15),
}


def _without_spike(values: np.ndarray) -> np.ndarray:
    """Leave out a pile at the lowest value if a gap follows it, as for z_sd = 0."""
    rest = values[values > values.min()]
    if len(values) - len(rest) < 2 or len(rest) < 2:
        return values
    gap, width = rest.min() - values.min(), np.quantile(rest, 1 - _TAIL) - rest.min()
    continuous = len(np.unique(rest[:1000])) > min(len(rest), 1000) / 2
    return rest if continuous and gap > 0.1 * width else values


def default_edges(
    values: Float[np.ndarray, " rows"],
    bins: int = DEFAULT_BINS,
    weights: Float[np.ndarray, " rows"] | None = None,
) -> Float[np.ndarray, " edges"]:
    """Even bins over the central 99% of the weight. Counts get about `bins` whole-number bins."""
    usable = np.isfinite(values) if weights is None else np.isfinite(values) & (weights != 0)
    if not usable.any():
        return np.linspace(0, 1, bins + 1)
    finite = values[usable].astype(np.float64)
    # Beyond 2⁵² every float is whole, and none lies halfway between two others.
    whole = np.array_equal(finite, np.round(finite)) and np.abs(finite).max() < 2**52
    kept = finite >= (finite if whole else _without_spike(finite)).min()
    sizes = None if weights is None else np.abs(weights[usable][kept])
    if sizes is not None and np.ptp(sizes) == 0:
        sizes = None  # Far quicker, and the same.
    finite = finite[kept]
    low, high = np.quantile(finite, [_TAIL, 1 - _TAIL], weights=sizes, method="inverted_cdf")
    if whole:
        step = max(1, round((high - low + 1) / bins))
        return low - 0.5 + step * np.arange(np.ceil((high - low + 1) / step) + 1)
    # Where the values end within half a bin, as at a cut or at φ = ±π, so does the range.
    reach = (high - low) / bins / 2
    low = finite.min() if low - finite.min() < reach else low
    high = finite.max() if finite.max() - high < reach else high
    if high - low <= 1e-9 * abs(low):
        return low + np.array([-0.5, 0.5]) * (abs(low) or 1)
    return np.linspace(low, high, bins + 1)


def heavy_ion_edges(name: str) -> Float[np.ndarray, " edges"]:
    low, high, bins = _HEAVY_ION[name]
    return np.linspace(low, high, bins + 1)


def table_edges(
    name: str, values: Float[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"] | None = None
) -> Float[np.ndarray, " edges"]:
    """The heavy-ion paper's bins if they hold the values and are well used, else the default."""
    if name in _HEAVY_ION and np.isfinite(values).any():
        edges = heavy_ion_edges(name)
        finite = _without_spike(values[np.isfinite(values)])
        counts, _ = np.histogram(finite, edges)
        if counts.sum() >= 0.95 * len(finite) and np.mean(counts > 1e-4 * len(finite)) >= 0.5:
            return edges
    return default_edges(values, weights=weights)


def open_ended(listed: Sequence[float | None]) -> Float[np.ndarray, " edges"]:
    """Edges as a result's metadata lists them, where None is an open end."""
    edges = np.array(listed, np.float64)
    return np.where(np.isnan(edges), np.where(np.arange(len(edges)), np.inf, -np.inf), edges)
