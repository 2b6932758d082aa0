import numpy as np
import pytest

from jaxunfold import Events
from jaxunfold.data.reading import read, read_chunks


@pytest.fixture(scope="session")
def same():
    """Asserts that two sets of events agree, to the rounding of float32."""

    def check(found, expected):
        assert found.radius == expected.radius
        assert set(found.columns()) == set(expected.columns())
        for name, values in expected.columns().items():
            np.testing.assert_allclose(found.columns()[name], values, 2e-6, 2e-6, err_msg=name)

    return check


@pytest.fixture(scope="session")
def read_both_ways(same):
    """Reads a source whole, after checking that chunks give the same."""

    def run(source=None, rows=3, **settings):
        whole, chunks = read(source, **settings), list(read_chunks(source, rows, **settings))
        assert all(len(chunk) == rows for chunk in chunks[:-1])
        same(Events.concatenate(chunks), whole)
        return whole

    return run
