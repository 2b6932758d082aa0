"""A Gaussian toy with known answers."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
from scipy import stats

from jaxunfold import Events, Level


class Toy:
    """Truth z is seen as x, with resolution 0.5. Nature's spectrum is not the simulation's."""

    edges = np.array([-np.inf, -1, -0.25, 0.5, 1.25, 2, np.inf])
    nature: ClassVar = {"mean": 0.4, "width": 0.85}

    @staticmethod
    def paired(seed, size, mean=0.0, width=1.0, offset=0.0):
        z, noise = np.random.default_rng(seed).normal(size=(2, size))
        z = mean + width * z
        return Events(Level(features={"z": z}), Level(features={"x": z + noise / 2 + offset}))

    @staticmethod
    def efficiency(z):
        return 0.7 + 0.1 * np.tanh(z - 0.2)

    @classmethod
    def lossy(cls, seed, size, fakes=(-0.5, 1.4), fake_share=0.3, **truth):
        """With 30% misses, and fakes of this mean and width."""
        rng, events = np.random.default_rng([seed, 1]), cls.paired(seed, size, **truth)
        seen = rng.random(size) < cls.efficiency(events.part.features["z"])
        x = rng.normal(*fakes, round(seen.sum() * fake_share / (1 - fake_share)))
        unmatched = Level(features={"z": x}, passed=np.zeros(len(x), bool))
        extra = Events(unmatched, Level(features={"x": x}))
        return Events.concatenate([replace(events, reco=replace(events.reco, passed=seen)), extra])

    @staticmethod
    def signed(seed, events):
        """The same distributions from weights of which 15% are negative, more of them at low z."""
        share = 0.15 - 0.1 * np.tanh(np.nan_to_num(events.part.features["z"]))
        negative = np.random.default_rng([seed, 2]).random(len(events)) < share
        return replace(events, weights=np.where(negative, -1, 1) / (1 - 2 * share))

    @staticmethod
    def background(seed, size, weight=1.0):
        x = np.random.default_rng([seed, 3]).normal(1.2, 0.4, size)
        return Events(reco=Level(features={"x": x}), weights=np.full(size, weight))

    @staticmethod
    def measured(*samples):
        return Events.concatenate(
            [Events(reco=each.reco, weights=each.weights) for each in samples]
        )

    @classmethod
    def truth(cls, size):
        return size * np.diff(stats.norm.cdf(cls.edges, cls.nature["mean"], cls.nature["width"]))

    @classmethod
    def pulls(cls, result, size):
        """Of the bins and then the yield, in units of the bootstrap errors alone."""
        histogram = result.histogram("z", cls.edges)
        covariance = sum(v for k, v in histogram.covariances.items() if k.endswith("bootstrap"))
        residuals = histogram.values - cls.truth(size)
        errors = np.sqrt([*np.diag(covariance), covariance.sum()])
        return np.append(residuals, residuals.sum()) / errors

    @staticmethod
    def mean(events, weights=None):
        weights = events.weights if weights is None else weights
        return np.average(events.part.features["z"], weights=weights)


@pytest.fixture(scope="session")
def toy():
    return Toy
