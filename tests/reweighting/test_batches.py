import jax
import numpy as np
import pytest

from jaxunfold.reweighting.batches import cheap_key, draw


def test_batches_are_uniform_independent_and_stand_for_the_table():
    bounds, key = jax.numpy.array([0, 256, 1000]), cheap_key(np.uint32([0, 0]))
    rows, shares = jax.vmap(lambda n: draw(bounds, 64, jax.random.fold_in(key, n)))(np.arange(4000))
    rows = np.asarray(rows)
    np.testing.assert_allclose(shares.sum(1), 1000, rtol=1e-5)
    assert rows[:, :32].max() == 255 and (rows[:, 32:].min(), rows.max()) == (256, 999)
    counts = np.bincount(rows[:, 32:].ravel())[256:]
    assert counts.var() / counts.mean() == pytest.approx(1, abs=0.2)
    for a, b in ((rows[1:, :32], rows[:-1, :32]), (rows[:, 1:32], rows[:, :31])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01
