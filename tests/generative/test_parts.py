"""The solver, the flow's geometry, the mixture, the scalers and the batches."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxunfold.batches import Examples, Pool, Side
from jaxunfold.config.generative import Solver
from jaxunfold.generative.flow import Geometry
from jaxunfold.generative.multiplicity import Mixture
from jaxunfold.generative.scaling import Scalers
from jaxunfold.generative.solver import solve


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_solvers_run_backwards_and_converge_at_their_order(method, order):
    def error(steps):
        solver = Solver(method=method, steps=steps)
        x = jax.jit(lambda z: solve(lambda x, t: -(1 + 2 * t) * x, z, solver))(jnp.ones(1))
        return abs(float(x[0]) - np.exp(2))

    assert np.log2(error(12) / error(24)) == pytest.approx(order, abs=0.35)


def test_a_standardised_angle_takes_the_short_way_round():
    width = 1.8
    geometry = Geometry(jnp.array([0, 2 * np.pi / width]), jnp.array(True), uniform_angles=True)
    sample = jnp.full((1, 2), 3.13 / width)
    x, velocity = geometry.path(sample, -sample, 0.75)
    np.testing.assert_allclose(velocity[0] * width, [-6.26, 0.0232], atol=1e-4)
    np.testing.assert_allclose(x[0] * width, [-1.565, -3.1358], atol=1e-4)
    noise = geometry.noise(jax.random.normal(jax.random.key(0), (5000, 2)))
    assert stats.kstest(noise[:, 1] * width, stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.01


MIXTURE = Mixture(jnp.log(jnp.array([0.3, 0.7])), jnp.array([-1.0, 4.0]), jnp.array([0.4, 2.0]))


def test_the_integer_likelihood_is_normalised_and_matches_the_draws():
    n = jnp.arange(-1.0, 30)
    probability = np.exp(MIXTURE.log_probability(n, n == -1))
    assert probability.sum() == pytest.approx(1, abs=1e-5)
    draws = jax.vmap(MIXTURE.draw)(jax.random.split(jax.random.key(0), 100_000)).clip(-1)
    np.testing.assert_allclose(np.mean(draws[:, None] == n, 0), probability, atol=0.005)


@pytest.mark.parametrize("n", [-200.0, 200.0])
def test_the_likelihood_has_no_floor(n):
    def log_probability(mixture):
        return mixture.log_probability(jnp.array(n), jnp.array(False))

    value, gradient = jax.value_and_grad(log_probability)(MIXTURE)
    assert value == pytest.approx(np.log(0.7) + stats.norm.logsf((abs(n - 4) - 0.5) / 2), rel=1e-4)
    assert np.isfinite(gradient).all()
    assert np.sign(gradient.mean[1]) == np.sign(n)


def test_constant_and_integer_columns_scale():
    table = np.array([[5, 1, 7], [5, 2, 8], [5, 6, 9]])
    scalers = Scalers()
    scaled = scalers.standardise_target("t", table)
    np.testing.assert_allclose(scaled.std(0), [0, 1, 1], atol=1e-6)
    np.testing.assert_allclose(
        scalers.restore_target("t", scaled + np.array([3, 0, 0])), table, rtol=1e-6
    )
    assert (
        np.hypot(*scalers.restore_target("t", 100 * scaled)[:, 1:].T).max() <= np.hypot(6, 9) + 1e-9
    )


def test_batches_are_unbiased_although_long_rows_are_rare():
    counts = np.array([4] * 200 + [40] * 2)
    values = np.repeat(counts, counts)[:, None]
    pool = Pool.of(Examples((Side.of(values, counts),), {}), [(4,), (40,)], batch_size=8)

    def estimate(pool, key):
        (tokens,), factor = pool.draw(key)
        return factor @ tokens.values[:, 0]

    estimates = jax.jit(jax.vmap(estimate, (None, 0)))(
        pool, jax.random.split(jax.random.key(0), 500)
    )
    assert estimates.mean() == pytest.approx(values.sum(), rel=1e-4)
