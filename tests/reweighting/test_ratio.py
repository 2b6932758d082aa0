import numpy as np
import pytest

from jaxunfold import InputError
from jaxunfold.reweighting.ratio import Ratio, positive_weights

SIZE = 40_000


def test_the_ratio_of_two_gaussians_is_absolute_and_can_be_stored():
    rng = np.random.default_rng(0)
    above = np.arange(SIZE) % 4 == 0
    x = rng.normal(0.5 * above)
    ratio = Ratio.fit({"x": x}, 6.0 * above, 1.0 * ~above)
    points = {"x": np.linspace(-1.5, 2, 8)}
    np.testing.assert_allclose(ratio(points), 2 * np.exp(points["x"] / 2 - 1 / 8), rtol=0.1)
    stored = Ratio.from_arrays(ratio.arrays(), ratio.scaler.names)
    np.testing.assert_array_equal(stored(points), ratio(points))


def test_positive_weights_keep_the_distribution():
    rng = np.random.default_rng(1)
    x = rng.normal(size=SIZE)
    weights = rng.uniform(0.5, 1.5, SIZE) * np.where(rng.random(SIZE) < 0.2 + np.tanh(x) / 5, -1, 1)
    positive = positive_weights({"x": x}, weights)
    assert positive.min() >= 0 and positive.sum() == pytest.approx(weights.sum())
    net_share = 0.6 - 0.4 * np.tanh(x)
    assert np.abs(positive / np.abs(weights) - net_share).mean() < 0.02
    assert positive_weights({"x": x}, positive) is positive
    with pytest.raises(InputError, match="positive sum"):
        positive_weights({"x": x}, -weights)
