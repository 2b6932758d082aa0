import subprocess
import sys
from pathlib import Path

from importlinter.cli import lint_imports

import jaxunfold


def test_imports_point_one_way():
    project = Path(__file__).parents[1] / "pyproject.toml"
    assert lint_imports(config_filename=str(project), no_cache=True) == 0


def test_commands_start_without_heavy_imports():
    code = (
        "import sys, jaxunfold.train, jaxunfold.unfold, jaxunfold.evaluate;"
        "print({'jax', 'numpy', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_export_resolves():
    assert all(callable(getattr(jaxunfold, name)) for name in jaxunfold.__all__)
