import os
import subprocess
import sys
import tempfile

import pytest

import jaxunfold
from jaxunfold.data.samples import sample_path

# One empty compilation cache for this run, its workers and its commands, apart from the user's.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(scope="session")
def zjets():
    return jaxunfold.read(sample_path("zjets"))


@pytest.fixture(scope="session")
def command():
    """Runs `python -m jaxunfold.NAME` as a user would."""

    def run(name, *arguments):
        line = [sys.executable, "-m", f"jaxunfold.{name}", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, check=False)

    return run
