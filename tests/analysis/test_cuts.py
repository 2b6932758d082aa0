import numpy as np
import pytest

from jaxunfold import Events, InputError, Level, cut

EVENTS = Events(
    Level(None, {"p t": np.array([1.0, 2, 3, 4])}, np.array([1, 1, 1, 0])), weights=[1, 2, 4, 8]
)


@pytest.mark.parametrize(
    ("conditions", "total"),
    [((), 7), (("p t>2",), 4), (("p t >= 2",), 6), (("p t<3", "p t>-1e-2"), 3), (("p t<=1",), 1)],
)
def test_a_cut_keeps_the_rows_and_narrows_the_yield(conditions, total):
    result = cut(EVENTS, *conditions)
    assert (len(result), result.total()) == (4, total)


@pytest.mark.parametrize("condition", ["p t", "p t=2", "m>2", "p t>two"])
def test_a_bad_cut_is_an_error(condition):
    with pytest.raises(InputError):
        cut(EVENTS, condition)
