import numpy as np
import pytest

from jaxunfold.physics import coordinates
from jaxunfold.physics.kinematics import jet_momenta, wrap


@pytest.mark.parametrize("core", [None, 0.015])
def test_relative_coordinates_invert(zjets, core):
    jets = zjets.jets("reco")[:500]
    frame = jet_momenta(jets)
    back = coordinates.absolute(coordinates.relative(jets, frame, core), jets.counts, frame, core)
    np.testing.assert_allclose(back.pt, jets.pt, rtol=1e-5)
    np.testing.assert_allclose(back.eta, jets.eta, atol=1e-6)
    np.testing.assert_allclose(wrap(back.phi - jets.phi), 0, atol=1e-6)


def test_an_offset_takes_the_short_way_round():
    zero = np.zeros(1)
    _, d_phi = coordinates.offsets(zero, zero + 3.13, zero, zero - 3.13, None)
    assert d_phi == pytest.approx(-0.0232, abs=1e-4)


@pytest.mark.parametrize("pt_map", [coordinates.PtMap(100), coordinates.PtMap(200, 10)])
def test_pt_maps_invert(pt_map):
    pt = np.array([101, 200, 5000.0])
    np.testing.assert_allclose(pt_map.inverse(pt_map.forward(pt)), pt)
