import numpy as np
import pytest

from jaxunfold import InputError, omnifold_arrays


@pytest.fixture
def arrays(pair):
    simulation, measured = pair
    return {
        "gen": simulation.part.features["x"][:, None].copy(),
        "reco": simulation.reco.features["x"].copy(),
        "data": measured.reco.features["x"][measured.reco.passed],
        "pass_gen": simulation.part.passed.copy(),
        "pass_reco": simulation.reco.passed.astype(int),
        "weights": np.ones(len(simulation)),
    }


def test_arrays_give_the_result_of_events_and_stay_untouched(toy, arrays, nominal):
    for values in arrays.values():
        values.flags.writeable = False
    result = omnifold_arrays(**arrays, **toy.small)
    np.testing.assert_array_equal(result.weights, nominal.weights)
    assert result.names() == ["x0"]
    for mine in result.columns().values():
        assert not any(np.shares_memory(mine, theirs) for theirs in arrays.values())


def test_a_sentinel_marks_missing_rows(toy, arrays, nominal):
    gen, reco = (np.nan_to_num(arrays[name], nan=-10) for name in ("gen", "reco"))
    result = omnifold_arrays(gen, reco, arrays["data"], sentinel=-10, **toy.small)
    np.testing.assert_array_equal(result.weights, nominal.weights)


def test_a_sentinel_in_part_of_a_row_is_an_error():
    table = np.ones((5, 2))
    table[3, 1] = -10
    with pytest.raises(InputError, match="gen: b is -10 in row 3"):
        omnifold_arrays(table, np.ones((5, 2)), np.ones((5, 2)), names="ab", sentinel=-10)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("gen", np.nan, "simulation: part/features/x0 is nan in row 6000"),
        ("data", np.inf, "measured: reco/features/x0 is inf in row 6000"),
        ("weights", np.nan, "simulation: weights is nan in row 6000"),
    ],
)
def test_a_value_that_is_not_finite_is_named(arrays, name, value, message):
    arrays[name][6000] = value
    with pytest.raises(InputError, match=message):
        omnifold_arrays(**arrays)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": np.ones((9, 2))}, "same columns"),
        ({"data": np.ones((9, 2, 3))}, "data: its shape"),
        ({"names": ["a", "b"]}, "1 columns"),
        ({"pass_gen": np.ones(3)}, "gen: passed"),
    ],
)
def test_shapes_that_disagree_are_named(arrays, changes, message):
    with pytest.raises(InputError, match=message):
        omnifold_arrays(**arrays | changes)
