import numpy as np
import pytest

from jaxunfold import InputError
from jaxunfold.reweighting.ratio import Ratio, net_share

SIZE = 40_000


def test_the_ratio_of_two_gaussians_is_absolute():
    rng = np.random.default_rng(0)
    above = np.arange(SIZE) % 4 == 0
    x = rng.normal(0.5 * above)
    ratio = Ratio.fit({"x": x}, 6.0 * above, 1.0 * ~above)
    points = {"x": np.linspace(-1.5, 2, 8)}
    np.testing.assert_allclose(ratio(points), 2 * np.exp(points["x"] / 2 - 1 / 8), rtol=0.1)


def test_the_share_of_net_weight_is_learned():
    rng = np.random.default_rng(1)
    x = rng.normal(size=SIZE)
    weights = rng.uniform(0.5, 1.5, SIZE) * np.where(rng.random(SIZE) < 0.2 + np.tanh(x) / 5, -1, 1)
    table = {"x": x}
    assert np.abs(net_share(table, weights)(table) - (0.6 - 0.4 * np.tanh(x))).mean() < 0.02
    assert (net_share(table, abs(weights))(table) == 1).all()
    with pytest.raises(InputError, match="positive sum"):
        net_share(table, -weights)
