"""The `heavy_ion` preset in its three sizes."""

from typing import Any

from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data.samples import sample_path

_PAPER_TRAINING = {
    "steps": 1,
    "epochs": 20,
    "batch_size": 8192,
    "learning_rate": 1e-3,
    "decay": "constant",
    "ridge": None,
}
_SIZES: dict[str, dict[str, Any]] = {
    "quick": {},
    "medium": {"replicas": {"seeds": 16, "data_bootstraps": 100, "simulation_bootstraps": 100}},
    "paper": {
        "iterations": 5,
        "network": {"hidden": (200, 200), "activation": "relu", "decorrelate": False},
        "step1": _PAPER_TRAINING,
        "step2": _PAPER_TRAINING,
        "replicas": {"squared_weights": True},
    },
}


def preset(name: str, size: str, network: str) -> ReweightingConfig:
    """`network` is ignored: the classifier of a feature table is an MLP."""
    data = {"simulation": str(sample_path(name)), "measured": str(sample_path(f"{name}_alt"))}
    settings = {"name": name, "size": size, "data": data, **_SIZES[size]}
    return ReweightingConfig.model_validate(settings)
