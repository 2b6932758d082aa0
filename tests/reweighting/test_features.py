import numpy as np
import pytest

from jaxunfold.reweighting.features import Scaler, periods


def columns(size=30_000):
    rng = np.random.default_rng(0)
    momentum = 250 * (1 + rng.pareto(3, size))
    return {
        "momentum": momentum,
        "almost the same": momentum * rng.uniform(0.8, 1, size),
        "wild": rng.standard_cauchy(size),
        "offset": 1e9 + rng.normal(size=size),
        "count": rng.poisson(0.3, size),
        "rare": np.arange(size) == 2,
    }


def test_any_column_becomes_an_input_of_order_one():
    table = columns()
    inputs = Scaler.fit(table, {}, decorrelate=True)(table)
    assert inputs.dtype == np.float32
    np.testing.assert_allclose(inputs.mean(0), 0, atol=0.05)
    np.testing.assert_allclose(inputs.std(0), 1, atol=0.45)
    assert np.abs(inputs[:, :5]).max() < 20


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_units_do_not_matter(unit):
    table = columns()
    scaled = {name: values * unit for name, values in table.items()}
    expected, found = (Scaler.fit(each, {}, True)(each) for each in (table, scaled))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_without_decorrelation_columns_are_standardised():
    table = {"x": np.random.default_rng(0).exponential(5, 5000)}
    expected = (table["x"] - table["x"].mean()) / table["x"].std()
    np.testing.assert_allclose(
        Scaler.fit(table, {}, False)(table)[:, 0], expected, rtol=0.02, atol=0.01
    )


def test_a_constant_column_gives_zero():
    table = {"a": np.full(100, 0.1), "b": np.arange(100.0)}
    np.testing.assert_allclose(Scaler.fit(table, {}, True)(table)[:, 0], 0, atol=1e-6)


def test_angles_are_found_by_name_or_declared():
    radians = np.linspace(-3, 3, 9)
    angles = ["phi", "jet_phi", "phi1", "JetPhi", "Δφ"]
    table = dict.fromkeys([*angles, "graphics", "philosophy", "x"], radians) | {
        "phi_deg": 57 * radians
    }
    assert set(periods([table], [])) == set(angles)
    declared = periods([table], ["x", "phi_deg=360", "phi1=0"])
    assert (declared["x"], declared["phi_deg"], "phi1" in declared) == (2 * np.pi, 360, False)


def test_angles_across_the_seam_are_close():
    scaler = Scaler.fit({"phi": np.linspace(-np.pi, np.pi, 1000)}, {"phi": 2 * np.pi}, True)
    a, b, c, d = scaler({"phi": np.array([3.13, -3.13, 0, 2 * np.pi - 6.26])})
    assert np.linalg.norm(a - b) == pytest.approx(np.linalg.norm(c - d), rel=0.01)
