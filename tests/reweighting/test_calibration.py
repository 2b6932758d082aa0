import numpy as np
import pytest

from jaxunfold import Events, Level
from jaxunfold.reweighting.calibration import Calibration


@pytest.fixture(scope="module")
def jets():
    rng = np.random.default_rng(0)
    seen = 300 + rng.exponential(100, 40_000)
    true = seen * rng.normal(0.8, 0.05, len(seen))
    passed = rng.random((2, len(seen))) < 0.9
    return Events(
        Level(None, {"pt": true}, passed[0]), Level(None, {"pt": seen, "m": seen}, passed[1])
    )


def test_the_scale_brings_reco_to_the_truth_and_leaves_the_rest(jets):
    calibrated = Calibration.fit(jets).apply(jets).reco
    np.testing.assert_allclose(
        calibrated.features["pt"], 0.8 * jets.reco.features["pt"], rtol=0.006
    )
    np.testing.assert_array_equal(calibrated.features["m"], jets.reco.features["m"])
    np.testing.assert_array_equal(calibrated.passed, jets.reco.passed)


def test_smearing_doubles_the_variance_in_proportion_to_the_momentum(jets):
    smeared = Calibration.fit(jets).apply(jets, np.random.default_rng(1))
    residual = (smeared.reco.features["pt"] - jets.part.features["pt"]) / jets.reco.features["pt"]
    assert np.nanvar(residual) == pytest.approx(2 * 0.05**2, rel=0.03)
