"""Fixed encodings of scalars."""

from statistics import NormalDist

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

CHANNELS = 8
_PAIRS = np.arange(CHANNELS // 2)


def _waves(x: Array, frequencies: np.ndarray) -> Array:
    phase = x[..., None] * frequencies.astype(np.float32)
    return jnp.concatenate([jnp.sin(phase), jnp.cos(phase)], -1)


def fourier(x: Float[Array, "*shape"], scale: float) -> Float[Array, "*shape channels"]:
    """A Gaussian Fourier projection. Its frequencies are quantiles, so no seed is unlucky."""
    quantiles = [NormalDist().inv_cdf(0.5 + (pair + 0.5) / CHANNELS) for pair in _PAIRS]
    return _waves(x, 2 * np.pi * scale * np.array(quantiles))


def sinusoidal(position: Real[Array, "*shape"]) -> Float[Array, "*shape channels"]:
    return _waves(position, 1e-4 ** (_PAIRS / len(_PAIRS)))
