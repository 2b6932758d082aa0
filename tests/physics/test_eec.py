import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxunfold.errors import InputError
from jaxunfold.physics.eec import eec
from jaxunfold.physics.jets import Jets

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EDGES = np.geomspace(1e-5, 0.3, 21)


def random_jets(seed):
    rng = np.random.default_rng(seed)
    counts = rng.permutation([*range(12), 300, 301, *[40] * 50])
    eta, phi = rng.normal([[1], [np.pi]], 0.3, (2, counts.sum()))
    return Jets(counts, rng.lognormal(size=counts.sum()), eta, phi)


def by_definition(jet, edges):
    i, j = np.triu_indices(len(jet.pt), 1)
    eta, phi = jet.eta, jet.phi
    product = np.cos(phi[i] - phi[j]) + np.sinh(eta[i]) * np.sinh(eta[j])
    z = (1 - product / (np.cosh(eta[i]) * np.cosh(eta[j]))) / 2
    weights = 2 * jet.pt[i] * jet.pt[j] / jet.pt.sum() ** 2
    return np.histogram(z, edges, weights=weights)[0]


@pytest.mark.parametrize(
    "edges", [EDGES, np.linspace(0, 1, 8), np.linspace(0.01, 0.0101, 30), [-1, 0.01, np.inf]]
)
def test_matches_the_definition(edges):
    jets = random_jets(0)
    expected = [by_definition(jets[row : row + 1], edges) for row in range(len(jets))]
    assert_allclose(eec(jets, edges), expected, atol=1e-12)


def test_weights_sum_to_one_less_the_self_pairs():
    jets = random_jets(1)
    jets = jets[jets.counts > 0]
    expected = 1 - jets.sum(jets.pt**2) / jets.sum(jets.pt) ** 2
    assert_allclose(eec(jets, np.array([0, 1]))[:, 0], expected, atol=1e-12)


@pytest.mark.parametrize("z", [1e-6, 1e-14])
def test_small_angles_from_float32(z):
    phi = np.float32([0, 2 * np.arcsin(np.sqrt(z) * np.cosh(2.5))])
    jet = Jets([2], np.float32([300, 100]), np.float32([2.5, 2.5]), phi)
    edges = z * np.array([0, 1 - 1e-6, 1 + 1e-6, 2])
    assert_allclose(eec(jet, edges), [[0, 0.375, 0]])


def test_coincident_seam_and_back_to_back_pairs():
    jets = Jets([2, 2, 2], np.ones(6), np.zeros(6), [1, 1, 3.13, -3.13, 0, np.pi])
    seam = np.sin(np.pi - 3.13) ** 2
    edges = np.array([0, seam * 0.999, seam * 1.001, 1])
    assert_allclose(eec(jets, edges), np.eye(3) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_rotation_order_and_other_jets_do_not_matter(seed):
    jets, rng = random_jets(seed), np.random.default_rng(seed)
    rows = rng.permutation(len(jets))[:30]
    some = jets[rows].by_falling_pt()
    turned = Jets(some.counts, some.pt, some.eta, some.phi + some.spread(rng.uniform(-9, 9, 30)))
    assert_allclose(eec(turned, EDGES), eec(jets, EDGES)[rows], atol=1e-12)


def test_no_pairs():
    assert eec(Jets(np.zeros(0, int), [], [], []), EDGES).shape == (0, 20)
    assert_array_equal(eec(Jets([0, 1], [5.0], [0.0], [0.0]), EDGES), np.zeros((2, 20)))


@pytest.mark.parametrize("edges", [[0.1], [0.2, 0.1], [0, 0, 1], [0, np.nan], [[0, 1]], 10])
def test_refuses_bad_edges(edges):
    with pytest.raises(InputError, match="rising bin edges"):
        eec(random_jets(0), edges)
