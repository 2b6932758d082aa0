"""L-GATr against Dirac's gamma matrices, which share no table with it."""

from functools import reduce
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.linalg import expm

from jaxunfold.nn.lgatr import Decoder, Encoder, Multivectors, Particles, Sizes, Vectors
from jaxunfold.nn.lgatr.layers import Linear
from jaxunfold.nn.lgatr.multivectors import geometric_product
from jaxunfold.nn.lgatr.tensors import grade_dropout

PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
GAMMA = [np.kron(PAULI[2], np.eye(2)), *(np.kron(1j * PAULI[1], sigma) for sigma in PAULI)]
BASIS = np.array(
    [reduce(np.matmul, c, np.eye(4)) for grade in range(5) for c in combinations(GAMMA, grade)]
)
OWN, OTHER = (np.array([[0, 0, 0, 1, 1, -1]]),), (np.array([[0, 0, 1, 1, 1, -1]]),)


def matrices(blades):
    return np.tensordot(blades, BASIS, 1)


def components(matrices):
    return np.einsum("...ij,bji->...b", matrices, np.linalg.inv(BASIS)).real / 4


def transformed(x, spinor):
    slim = isinstance(x, Vectors)
    blades = np.asarray(
        (Multivectors.from_vectors(x.vectors(), x.invariants()) if slim else x).blades()
    )
    moved = components(spinor @ matrices(blades) @ np.linalg.inv(spinor))
    if slim:
        return Vectors.from_vectors(moved[..., 1:5], x.invariants())
    return Multivectors.from_blades(moved, x.invariants())


def lorentz(seed):
    """A random boost and rotation."""
    return expm(np.tensordot(np.random.default_rng(seed).normal(0, 0.3, 6), BASIS[5:11], 1))


def random_tokens(seed, tokens=6, channels=2, slim=False):
    rng = np.random.default_rng(seed)
    blades, scalars = rng.normal(size=(tokens, channels, 16)), rng.normal(size=(tokens, 3))
    if slim:
        return Vectors.from_vectors(blades[..., :4], scalars)
    return Multivectors.from_blades(blades, scalars)


def random_network(module, *arguments):
    rng, shapes = (
        np.random.default_rng(0),
        jax.eval_shape(module.init, jax.random.key(0), *arguments),
    )
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape), shapes)
    return jax.jit(lambda *arguments: module.apply(params, *arguments))


def distance(first, second):
    return max(jax.tree.leaves(jax.tree.map(lambda a, b: float(abs(a - b).max()), first, second)))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="module", params=[False, True])
def slim(request):
    return request.param


@pytest.fixture(scope="module")
def decoder(slim):
    module = Decoder(Sizes(1, 4, 8, heads=2, slim=slim, affine=True), 2, 3)
    with jax.enable_x64():
        x = random_tokens(0, slim=slim)
        apply = random_network(module, x, OWN, x, OTHER)
    return lambda x, condition: apply(x, OWN, condition, OTHER)


def test_the_geometric_product_is_the_product_of_gamma_matrices():
    x, y = random_tokens(0), random_tokens(1)
    expected = components(matrices(x.blades()) @ matrices(y.blades()))
    np.testing.assert_allclose(geometric_product(x, y).blades(), expected, atol=1e-12)


def test_a_four_vector_squares_to_its_mass():
    p = Multivectors.from_vectors(jnp.array([[[5.0, 1, 2, 2]]]), jnp.zeros((1, 0)))
    assert p.vectors().tolist() == [[[5, 1, 2, 2]]]
    assert geometric_product(p, p).blades().tolist() == [[[16] + [0] * 15]]


@pytest.mark.parametrize(("reflections", "maps"), [(False, 10), (True, 5)])
def test_linear_maps_have_the_groups_size_and_symmetry(reflections, maps):
    x, layer = random_tokens(0), Linear(3, 2, reflections)
    apply = random_network(layer, x)
    assert distance(apply(transformed(x, lorentz(0))), transformed(apply(x), lorentz(0))) < 1e-10
    parity = distance(apply(transformed(x, GAMMA[0])), transformed(apply(x), GAMMA[0]))
    assert (parity < 1e-10) == reflections
    single = Multivectors.from_blades(np.ones((1, 1, 16)), np.ones((1, 0)))
    shapes = jax.eval_shape(Linear(1, 0, reflections, False).init, jax.random.key(0), single)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == maps


@pytest.mark.parametrize("seed", range(3))
def test_the_decoder_is_equivariant(decoder, slim, seed):
    x, condition = (random_tokens(each, slim=slim) for each in (seed, seed + 10))
    spinor = lorentz(seed)
    moved = decoder(transformed(x, spinor), transformed(condition, spinor))
    assert distance(moved, transformed(decoder(x, condition), spinor)) < 1e-8
    assert distance(moved, decoder(x, condition)) > 0.01


def rows(x, index):
    return jax.tree.map(lambda leaf: leaf[..., np.array(index)], x)


def test_tokens_permute_and_do_not_leak(decoder, slim):
    x, condition = (random_tokens(seed, slim=slim) for seed in (0, 1))
    outputs, order = decoder(x, condition), [2, 0, 1, 4, 3, 5]
    permuted = decoder(rows(x, order), rows(condition, [1, 0, 4, 2, 3, 5]))
    assert distance(permuted, rows(outputs, order)) < 1e-10
    changed = decoder(rows(x, [0, 1, 2, 0, 0, 0]), rows(condition, [0, 1, 0, 0, 0, 0]))
    assert distance(rows(changed, [0, 1, 2]), rows(outputs, [0, 1, 2])) == 0


def test_beam_and_time_leave_only_rotations_about_the_beam(slim):
    def with_references(x):
        particles = Particles(x.vectors(), x.invariants())
        return particles.with_reference_tokens(np.arange(6) == 4, np.arange(6) == 5).embedded(slim)

    x, segments = random_tokens(0, 6, 1, slim), (np.zeros((1, 6), int),)
    encoder = Encoder(Sizes(1, 2, 4, heads=1, slim=slim), 1, 1)
    apply = random_network(encoder, with_references(x), segments)

    def breaking(plane):
        spinor = expm(0.4 * GAMMA[plane[0]] @ GAMMA[plane[1]])
        moved = apply(with_references(transformed(x, spinor)), segments)
        expected = transformed(apply(with_references(x), segments), spinor)
        return distance(rows(moved, range(4)), rows(expected, range(4)))

    assert breaking((1, 2)) < 1e-9
    assert min(map(breaking, [(0, 1), (0, 3), (1, 3)])) > 1e-3


@pytest.mark.parametrize("scale", [1, 0.01])  # Above and below the norm's floor.
def test_written_out_gradients_equal_finite_differences(scale):
    def layer(x, y):
        return geometric_product(x, y).normalised().gated()

    x = jax.tree.map(lambda leaf: scale * leaf, random_tokens(0))
    check_grads(jax.jit(layer), (x, random_tokens(1)), 1, ["rev"], 1e-5, 1e-5, 1e-7)


def test_dropout_takes_whole_grades_and_keeps_the_mean():
    ones = Multivectors.from_blades(np.ones((2000, 1, 16)), np.ones((2000, 3)))
    dropped = grade_dropout(ones, 0.25, jax.random.key(0))
    for grade in np.split(dropped.blades(), [1, 5, 11, 15], -1):
        assert (grade == grade[..., :1]).all()
        assert (grade == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert dropped.blades().mean() == pytest.approx(1, abs=0.03)
