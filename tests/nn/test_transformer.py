import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxunfold.nn.transformer import EncoderDecoder

OWN = (np.array([[0, 0, 0, 1, 1, -1]]), np.array([[2, 2], [3, -1]]))
OTHER = (np.array([[0, 0, 1, 1]]), np.array([[2, 2, -1], [3, 3, 3]]))
HEADS = 2


def flat(segments):
    return np.concatenate([ids.ravel() for ids in segments])


def setting(cross_head_width, dtype=jnp.float32):
    rng = np.random.default_rng(0)
    x, c = rng.normal(size=(2, 10, 5)).astype(np.float32)
    network = EncoderDecoder(8, HEADS, cross_head_width, 1, 1, 3, dtype)
    shapes = jax.eval_shape(network.init, jax.random.key(0), x, OWN, c, OTHER)
    params = jax.tree.map(lambda s: rng.normal(0, 0.4, s.shape).astype(np.float32), shapes)
    return jax.jit(lambda p, x, c: network.apply(p, x, OWN, c, OTHER)), params, x, c


def textbook(params, x, c):
    """One jet through the network, written out head by head."""

    def dense(w, x):
        return x @ w["kernel"] + w.get("bias", 0)

    def norm(x):
        return (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5)

    def heads(*projections):
        split = zip(*(jnp.split(each, HEADS, 1) for each in projections), strict=True)
        return jnp.hstack([jax.nn.softmax(q @ k.T / q.shape[1] ** 0.5) @ v for q, k, v in split])

    def own(w, x):
        return x + dense(
            w["out"], heads(*(dense(w[n], norm(x)) for n in ("query", "key", "value")))
        )

    def mlp(w, x):
        return x + dense(w["down"], jax.nn.gelu(dense(w["up"], norm(x)), approximate=False))

    p = params["params"]
    encoder, w = p["encoder"], p["cross_0"]
    c = norm(mlp(encoder["mlp_0"], own(encoder["attention_0"], dense(encoder["embed"], c))))
    x = own(p["attention_0"], dense(p["embed"], x))
    x = x + heads(norm(x) @ w["query"], c @ w["key"], c @ w["value"]) @ w["out"] + w["bias"]
    return dense(p["head"], mlp(p["mlp_0"], x))


@pytest.mark.parametrize("cross_head_width", [4, 8], ids=["narrow", "folded"])
def test_packed_outputs_and_gradients_equal_the_textbook_network(cross_head_width):
    apply, params, x, c = setting(cross_head_width)

    def packed(params):
        outputs = apply(params, x, c)[flat(OWN) >= 0]
        return jnp.sin(outputs).sum(), outputs

    def one_by_one(params):
        jets = [textbook(params, x[flat(OWN) == j], c[flat(OTHER) == j]) for j in range(4)]
        return jnp.sin(jnp.vstack(jets)).sum(), jnp.vstack(jets)

    ours, expected = (jax.jit(jax.grad(f, has_aux=True))(params) for f in (packed, one_by_one))
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=2e-4), ours, expected
    )


@pytest.mark.parametrize("cross_head_width", [4, 8])
def test_nothing_leaks_from_padding_or_a_neighbour(cross_head_width):
    apply, params, x, c = setting(cross_head_width)
    other_x = np.where(np.isin(flat(OWN), (-1, 1))[:, None], 1e4, x)
    other_c = np.where(np.isin(flat(OTHER), (-1, 1))[:, None], -1e4, c)
    untouched = np.isin(flat(OWN), (0, 2, 3))
    changed = apply(params, other_x, other_c)
    np.testing.assert_array_equal(changed[untouched], apply(params, x, c)[untouched])
    assert np.isfinite(changed).all()


@pytest.mark.parametrize("cross_head_width", [4, 8])
def test_bfloat16_stays_close_and_returns_float32(cross_head_width):
    apply, *arguments = setting(cross_head_width)
    exact, rough = apply(*arguments), setting(cross_head_width, jnp.bfloat16)[0](*arguments)
    assert rough.dtype == jnp.float32
    assert 0 < np.std(rough - exact) < 0.03 * np.std(exact)
