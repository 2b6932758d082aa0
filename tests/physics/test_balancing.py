import numpy as np
import pytest

from jaxunfold import Jets
from jaxunfold.physics.balancing import has_edge, summing_to
from jaxunfold.physics.kinematics import jet_momenta, wrap


@pytest.fixture(scope="module")
def jets(zjets):
    found = zjets.jets("part")[:2000]
    return found[found.counts > 2]


@pytest.mark.parametrize("edge", [np.inf, 0.4])
def test_constituents_can_be_made_to_sum_to_a_jet(jets, edge):
    now = jet_momenta(jets)
    target = now._replace(pt=1.1 * now.pt, eta=now.eta + 0.1, phi=wrap(now.phi + 3), m=0.8 * now.m)
    reached = jet_momenta(summing_to(jets, target, edge))
    np.testing.assert_allclose(reached, target, rtol=1e-5, atol=1e-5)


def test_a_jet_that_adds_up_is_left_alone(jets):
    same = summing_to(jets, jet_momenta(jets))
    np.testing.assert_allclose(same.pt, jets.pt, rtol=1e-6)
    np.testing.assert_allclose(same.eta, jets.eta, atol=1e-6)


def test_a_heavier_jet_keeps_its_edge(jets):
    now = jet_momenta(jets)
    target = now._replace(m=1.15 * now.m)
    assert has_edge(jets, now, 0.4)
    assert has_edge(summing_to(jets, target, 0.4), target, 0.4)
    assert not has_edge(summing_to(jets, target), target, 0.4)


def test_one_constituent_becomes_the_jet_and_any_mass_leaves_two_finite():
    jets = Jets(np.array([1, 2, 2]), np.full(5, 50.0), np.array([0, 0, 0.1, 1, 1]), np.zeros(5))
    target = jet_momenta(jets)._replace(eta=np.full(3, 2.0), m=np.array([0, 0, 30.0]))
    np.testing.assert_allclose(
        jet_momenta(summing_to(jets, target, 0.4))[:3], target[:3], atol=1e-4
    )
