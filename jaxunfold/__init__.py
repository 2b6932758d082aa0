"""Unbinned, high-dimensional unfolding of collider data in JAX."""

import importlib
from typing import Any

# Resolved on first use, so that `--help` and reading a file do not wait for JAX.
_EXPORTS = {
    "Events": "data.events",
    "InputError": "errors",
    "Jets": "physics.jets",
    "Level": "data.events",
    "Result": "analysis.result",
    "Variation": "reweighting.systematics",
    "cut": "analysis.cuts",
    "fit": "generative.fitting",
    "get_config": "config.loading",
    "ibu": "reweighting.ibu",
    "load": "generative.model",
    "omnifold": "reweighting.omnifold",
    "omnifold_arrays": "reweighting.arrays",
    "read": "data.reading",
    "read_chunks": "data.reading",
    "sample_path": "data.samples",
    "validate": "validation.report",
    "write": "data.eventfile",
    "reweight": "reweighting.truth_network",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
