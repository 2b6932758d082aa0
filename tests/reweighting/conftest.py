from types import SimpleNamespace

import numpy as np
import pytest

from jaxunfold import Events, Level, omnifold

ALONE = {"seeds": 1, "data_bootstraps": 0, "simulation_bootstraps": 0, "other_fake_rule": False}
# One small recipe and one sample size for most tests, so that they share a compiled program.
SMALL = {
    "iterations": 4,
    "network": {"hidden": (16, 16)},
    "step1": {"steps": 64, "batch_size": 128, "max_passes": None},
    "step2": {"steps": 64, "batch_size": 128},
    "replicas": ALONE,
}
SIZE = 20_000


def gaussian(seed, mean=0.0, size=SIZE, fakes=0.25, misses=0.15):
    """A unit Gaussian smeared by 0.5, with fakes of a fixed shape and misses at random."""
    rng = np.random.default_rng(seed)
    true = rng.normal(mean, 1, size)
    fake = np.arange(size) < fakes * size
    missed = np.arange(size) >= (1 - misses) * size
    seen = np.where(fake, rng.normal(0, 1, size), true + rng.normal(0, 0.5, size))
    return Events(Level(None, {"x": true}, ~fake), Level(None, {"x": seen}, ~missed))


def unfold(simulation, measured, **changes):
    groups = {k: SMALL[k] | v for k, v in changes.items() if isinstance(SMALL.get(k), dict)}
    return omnifold(simulation, measured, **SMALL | changes | groups)


def dense_ibu(counts, misses, data, iterations):
    """Eq. 4 as it is written. `counts` is [effects, causes]; yields each iteration's causes."""
    prior = counts.sum(0) + misses
    response = counts / prior
    for _ in range(iterations):
        posterior = response * prior / (response @ prior)[:, None]
        prior = data @ posterior / response.sum(0)
        yield prior


@pytest.fixture(scope="session")
def toy():
    return SimpleNamespace(gaussian=gaussian, unfold=unfold, dense_ibu=dense_ibu, small=SMALL)


@pytest.fixture(scope="session")
def pair():
    return gaussian(1), gaussian(2, mean=0.4)


@pytest.fixture(scope="session")
def nominal(pair):
    return unfold(*pair)
