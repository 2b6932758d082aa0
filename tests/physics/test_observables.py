import subprocess
import sys
from pathlib import Path

import awkward as ak
import fastjet
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxunfold
from jaxunfold.errors import InputError
from jaxunfold.physics import clustering
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import wrap
from jaxunfold.physics.observables import BLOCK, NAMES, STANDARD, observables

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

FIXTURES = Path(__file__).parents[1] / "fixtures"
TAUS = [name for name in NAMES if name.startswith("tau") and not name[4:5].isdigit()]
RATIOS = [name for name in NAMES if name.startswith("tau") and name not in TAUS]


def one_jet(pt, eta, phi, radius=0.4):
    values = observables(Jets([len(pt)], pt, eta, phi), radius, NAMES)
    return {name: column.item() for name, column in values.items()}


def random_jets(seed, size=60, fewest=0, most=40):
    rng = np.random.default_rng(seed)
    counts = rng.integers(fewest, most, size)
    axis = np.repeat(rng.uniform(-np.pi, np.pi, (2, size)), counts, axis=1)
    eta, phi = axis + rng.normal(0, 0.2, axis.shape)
    return Jets(counts, rng.lognormal(1, 1.5, len(eta)), eta, wrap(phi))


def assert_same(found, expected, skip=()):
    for name in expected.keys() - set(skip):
        assert_allclose(found[name], expected[name], rtol=1e-6, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("level", ["part", "reco"])
@pytest.mark.parametrize("sample", ["top", "heavy_ion"])
def test_matches_fastjet_and_fjcontrib(sample, level):
    events = jaxunfold.read(FIXTURES / f"observables_{sample}.h5")
    reference = events.level(level).features
    assert len(STANDARD) == 18 and set(STANDARD) < set(reference)
    found = observables(events.jets(level), events.radius, list(reference))
    for name, expected in reference.items():
        assert found[name].dtype == np.float64
        assert_allclose(found[name], expected, rtol=1e-9, atol=1e-9, err_msg=name)


def test_matches_the_tools_of_the_array_interface():
    jets = random_jets(0, fewest=6)
    sequence = clustering.Clusterings(jets).cambridge_aachen
    found = observables(jets, 0.8, NAMES)
    for suffix, axes in {"": "KT_Axes", "_wta": "WTA_KT_Axes"}.items():
        taus = ak.to_numpy(sequence.njettiness(axes_definition=axes, njets=[1, 2, 3, 4, 5], R0=0.8))
        assert_same(found, {f"tau{n + 1}{suffix}": taus[:, n] for n in range(5)})
    groomed = sequence.exclusive_jets_softdrop_grooming(beta=0.0, symmetry_cut=0.1)
    assert_allclose(found["pt_sd"], groomed.ptsoftdrop.to_numpy())
    assert_allclose(found["m_sd"], groomed.msoftdrop.to_numpy(), atol=1e-4)


def test_derived_observables():
    found = observables(random_jets(1, fewest=8), 0.4, NAMES)
    assert_array_equal(found["width"], found["tau1"])
    for name in RATIOS:
        above, below = (found[f"tau{digit}{name[5:]}"] for digit in name[3:5])
        assert_allclose(found[name], above / below)
    assert_allclose(np.nan_to_num(np.exp(found["ln_rho"] / 2)) * found["pt"], found["m_sd"])


def test_two_prongs_across_the_seam_in_phi():
    gap = 2 * np.pi - 2 * 3.13
    assert gap == pytest.approx(0.023, abs=5e-4)
    found = one_jet([75.0, 25.0], [0.5, 0.5], [3.13, -3.13])
    mass = 2 * np.sqrt(75 * 25) * np.sin(gap / 2)
    expected = {"m": mass, "m_sd": mass, "z_sd": 0.25, "z_dyg": 0.25, "theta_dyg": gap, "n_rsd": 2}
    assert_same(found, expected | {"tau1_wta": 0.25 * gap / 0.4, "tau2": 0, "tau21": 0})
    assert found["tau1"] == pytest.approx(2 * 0.25 * 0.75 * gap / 0.4, rel=1e-4)
    assert found["phi"] == pytest.approx(3.13 + gap / 4)


def test_no_splitting_passes():
    found = one_jet([95.0, 5.0], [0.0, 0.3], [1.0, 1.0])
    assert_same(found, {"z_sd": 0, "pt_sd": 95, "pt_rsd": 95, "n_rsd": 1, "kt_dyg": 1.5})
    assert found["m_sd"] == 0 and np.isnan(found["ln_rho"])


@pytest.mark.parametrize("copies", [1, 2, 9])
@pytest.mark.parametrize("eta", [0.0, 1.3, -5.0])
def test_a_jet_in_one_direction(copies, eta):
    found = one_jet([100.0 / copies] * copies, [eta] * copies, [-2.0] * copies)
    assert all(found[name] == 0 for name in [*TAUS, "m_sd"])
    assert np.isnan([found[name] for name in [*RATIOS, "ln_rho"]]).all()
    assert_same(found, {"pt": 100, "eta": eta, "phi": -2, "n": copies, "kt_dyg": 0})
    if copies == 1:
        assert_same(found, {"m": 0, "z_sd": 0, "z_dyg": 0, "pt_sd": 100, "pt_rsd": 100, "n_rsd": 1})


def test_tau_vanishes_exactly_up_to_n_constituents():
    jets = random_jets(2, fewest=1, most=8)
    for name, tau in observables(jets, 0.4, TAUS).items():
        assert_array_equal(tau == 0, jets.counts <= int(name[3]), err_msg=name)


@pytest.mark.parametrize("size", [0, 3])
def test_empty_jets(size):
    found = observables(Jets(np.zeros(size, int), [], [], []), 0.4, NAMES)
    assert tuple(found) == NAMES
    assert all(column.shape == (size,) and np.isnan(column).all() for column in found.values())


def test_light_forward_jet_from_float32():
    pt, eta, phi = np.float32([[250, 250], [2.5, 2.5], [-0.002, 0.002]])
    assert_same(one_jet(pt, eta, phi), {"m": 1, "m_sd": 1, "ln_rho": 2 * np.log(1 / 500)})


def test_very_soft_constituents_change_only_the_count():
    jet = random_jets(3, size=1, fewest=20)
    soft = [1e-14] * 3, jet.eta[0] + np.array([0, 0.1, 0.5]), [jet.phi[0]] * 3
    dressed = one_jet(*np.concatenate([[jet.pt, jet.eta, jet.phi], soft], axis=1))
    assert_same(dressed, one_jet(jet.pt, jet.eta, jet.phi), skip=["n"])


def test_constituents_far_apart_stay_one_jet():
    found = one_jet([10.0, 10.0], [-5.0, 5.0], [0.0, 3.0])
    assert_same(found, {"theta_dyg": np.hypot(10, 3), "z_sd": 0.5, "n_rsd": 2})


@pytest.mark.parametrize("seed", range(3))
def test_rotation_and_boost(seed):
    jets = random_jets(seed)
    rng = np.random.default_rng(seed)
    turn, boost = rng.uniform(-8, 8, len(jets)), rng.uniform(-2, 2, len(jets))
    moved = Jets(jets.counts, jets.pt, jets.eta + jets.spread(boost), jets.phi + jets.spread(turn))
    before, after = observables(jets, 0.4, NAMES), observables(moved, 0.4, NAMES)
    assert_allclose(after["phi"], wrap(before["phi"] + turn))
    # The minimiser stops at a tolerance, on either side of which rounding may leave it.
    assert_same(after, before, skip=["phi", "eta", *(n for n in NAMES if "onepass" in n)])


@pytest.mark.parametrize("seed", range(3))
def test_order_of_constituents(seed):
    jets = random_jets(seed)
    assert_same(observables(jets.by_falling_pt(), 0.4, NAMES), observables(jets, 0.4, NAMES))


def test_a_jet_does_not_depend_on_the_others():
    jets = random_jets(4, size=BLOCK // 8)
    assert len(jets.pt) > 2 * BLOCK
    rows = np.random.default_rng(0).permutation(len(jets))[:200]
    found = {name: column[rows] for name, column in observables(jets, 0.4).items()}
    assert_same(found, observables(jets[rows], 0.4))


def test_each_name_works_alone():
    jets = random_jets(5, size=10)
    for name, expected in observables(jets, 0.4, NAMES).items():
        (found,) = observables(jets, 0.4, [name]).values()
        assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize(
    ("names", "clusterings"), [(["m", "n"], 0), (["tau21", "tau5"], 1), (STANDARD, 2), (NAMES, 3)]
)
def test_clusters_no_more_than_needed(monkeypatch, names, clusterings):
    calls, cluster = [], fastjet.ClusterSequence
    monkeypatch.setattr(fastjet, "ClusterSequence", lambda *a: calls.append(a) or cluster(*a))
    observables(random_jets(6), 0.4, names)
    assert len(calls) == clusterings


def test_refuses_unknown_names_and_bad_radii():
    with pytest.raises(InputError, match=r"no observable 'tau6'.*tau5"):
        observables(random_jets(0), 0.4, ["pt", "tau6"])
    with pytest.raises(InputError, match="radius is 0"):
        observables(random_jets(0), 0)


def test_prints_nothing():
    script = (
        "from jaxunfold.physics.observables import NAMES, Jets, observables\n"
        "observables(Jets([3], [3, 2, 1], [0, 0.1, 0.3], [0, 0.2, 0]), 0.4, NAMES)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert done.stdout == done.stderr == b""
