"""The fused kernels against the plain path: on their devices, and as far as a CPU can tell."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from jaxunfold.nn import attention, fused

CUDA = SimpleNamespace(platform_version="cuda 12090")
DEVICES = {
    "cpu": SimpleNamespace(platform="cpu"),
    "cuda": SimpleNamespace(platform="gpu", client=CUDA, compute_capability="9.0"),
    "turing": SimpleNamespace(platform="gpu", client=CUDA, compute_capability="7.5"),
    "tpu": SimpleNamespace(platform="tpu"),
}


def block(dtype=jnp.bfloat16, queries=260, keys=132):
    """Two rows of sequences. One has padding among its queries and none among its keys."""
    own = np.stack([np.arange(queries) * 5 // queries, 5 + np.arange(queries) * 2 // queries])
    other = np.stack([np.arange(keys) * 5 // keys, 5 + np.arange(keys) * 2 // keys])
    own[:, -9:], other[0, -3:] = -1, -1
    rng = np.random.default_rng(0)
    arrays = (rng.normal(0, 0.7, (2, length, 2, 16)) for length in (queries, keys, keys))
    return (*(x.astype(dtype) for x in arrays), own.astype(np.int32), other.astype(np.int32))


def with_gradients(kernel, query, key, value, own, other):
    def real_outputs(*arrays):
        return jnp.where(own[..., None, None] >= 0, kernel(*arrays, own, other), 0).astype(float)

    outputs, backward = jax.vjp(real_outputs, query, key, value)
    return outputs, *backward(jnp.cos(jnp.arange(outputs.size)).reshape(outputs.shape))


def only_on(platform, kernel):
    here = pytest.mark.skipif(jax.default_backend() != platform, reason=f"needs a {platform}")
    return pytest.param(kernel, marks=[getattr(pytest.mark, platform), here], id=platform)


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(partial(fused.flash, implementation="xla"), id="flash through XLA"),
        pytest.param(partial(fused.splash, interpret=True), id="splash interpreted"),
        only_on("gpu", fused.flash),
        only_on("tpu", fused.splash),
    ],
)
def test_outputs_and_gradients_are_those_of_the_plain_path(kernel):
    *arrays, own, other = block()
    exact = [x.astype(np.float32) for x in arrays]
    with jax.default_matmul_precision("highest"):
        plain = jax.jit(partial(with_gradients, attention._separate_heads))(*exact, own, other)
    found = jax.jit(partial(with_gradients, kernel))(*arrays, own, other)
    for values, expected in zip(found, plain, strict=True):
        np.testing.assert_allclose(np.float32(values), expected, atol=0.02 * abs(expected).max())


@pytest.mark.parametrize(
    ("device", "changes", "expected"),
    [
        ("cuda", {}, fused.flash),
        ("tpu", {}, fused.splash),
        ("cpu", {}, None),
        ("turing", {}, None),
        ("cuda", {"dtype": np.float32}, None),
        ("tpu", {"dtype": np.float32}, None),
        ("cuda", {"queries": 4, "keys": 4}, None),
    ],
)
def test_a_kernel_is_chosen_only_where_it_fits(monkeypatch, device, changes, expected):
    monkeypatch.setattr(fused, "device", lambda: DEVICES[device])
    assert fused.kernel_for(*block(**changes)[:2]) is expected


@pytest.mark.parametrize(
    ("platform", "call"), [("cuda", "__cudnn$fmha"), ("tpu", "tpu_custom_call")]
)
def test_attention_lowers_to_the_kernel_with_gradients_and_under_vmap(monkeypatch, platform, call):
    monkeypatch.setattr(fused, "device", lambda: DEVICES[platform])
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    query, key, value, own, other = block()

    def total(scale):
        tokens = scale * query.reshape(-1, 2, 16)
        mixed = attention.attend(tokens, [scale * key], [scale * value], (own,), (other,))
        return jnp.square(mixed.astype(float)).sum()

    traced = jax.jit(jax.vmap(jax.grad(total))).trace(np.ones(3, jnp.bfloat16))
    assert traced.lower(lowering_platforms=(platform,)).as_text().count(call) >= 2
