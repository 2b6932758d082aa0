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
_ENCODER_TRAINING = {"batch_size": 128, "learning_rate": 4e-3}
_FIRST_STEP = {"reset_output": True, "ridge": 100}
_LARGE_ENCODER = {"width": 64, "channels": 8, "heads": 4, "encoder_blocks": 3}
_SIZES: dict[str, dict[str, Any]] = {
    "quick": {},
    "medium": {"replicas": {"seeds": 16, "data_bootstraps": 50, "simulation_bootstraps": 50}},
    "large": {"replicas": {"seeds": 32, "data_bootstraps": 100, "simulation_bootstraps": 100}},
    "paper": {
        "iterations": 5,
        "network": {"hidden": (200, 200), "activation": "relu", "decorrelate": False},
        "step1": _PAPER_TRAINING,
        "step2": _PAPER_TRAINING,
        "replicas": {"squared_weights": True},
    },
}

# On constituents a member costs about a minute on a CPU, so there are few of them.
_ON_CONSTITUENTS: dict[str, dict[str, Any]] = {
    "quick": {
        "iterations": 5,
        "step1": {**_ENCODER_TRAINING, "steps": 256, "max_passes": 4, **_FIRST_STEP},
        "step2": {**_ENCODER_TRAINING, "steps": 128, "max_passes": 4},
        "replicas": {"seeds": 2, "data_bootstraps": 3, "simulation_bootstraps": 2},
        "validation": {"toys": 0, "stresses": 1},
    },
    "medium": {
        "max_iterations": 10,
        "step1": {**_ENCODER_TRAINING, "steps": 512, "max_passes": 4, **_FIRST_STEP},
        "step2": {**_ENCODER_TRAINING, "steps": 256, "max_passes": 4},
        "replicas": {"seeds": 4, "data_bootstraps": 6, "simulation_bootstraps": 6},
        "validation": {"toys": 8},
    },
    "large": {
        "network": {"hidden": (64, 64), "encoder": _LARGE_ENCODER},
        "step1": {**_ENCODER_TRAINING, "steps": 8000, "max_passes": 4, **_FIRST_STEP},
        "step2": {**_ENCODER_TRAINING, "steps": 4000, "max_passes": 4},
        "memory_gb": 16,
    },
}
_ON_CONSTITUENTS["paper"] = _ON_CONSTITUENTS["large"]  # The paper has no such network.


def preset(name: str, size: str, network: str | None) -> ReweightingConfig:
    """Without a `network`, the classifier is an MLP on features."""
    data = {"simulation": str(sample_path(name)), "measured": str(sample_path(f"{name}_alt"))}
    settings = {"name": name, "size": size, "data": data}
    chosen = (_SIZES if network is None else _ON_CONSTITUENTS)[size]
    if network is not None:
        chosen = chosen | {"network": chosen.get("network", {}) | {"kind": network}}
    return ReweightingConfig.model_validate(settings | chosen)
