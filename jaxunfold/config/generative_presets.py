"""The generative presets in their three sizes."""

from typing import Any

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.samples import sample_path

_PAPER_LGATR = {
    "multiplicity": {"channels": 8, "width": 8},
    "jet": {"channels": 16, "width": 32, "cross_head_width": None},
    "constituents": {"channels": 16, "width": 64, "cross_head_width": None},
}


def preset(name: str, size: str, network: str | None) -> GenerativeConfig:
    top = name == "top"
    settings = {"quick": _quick, "medium": _medium, "paper": _paper}[size](top)
    settings["network"] = network or "transformer"
    if settings["network"] == "transformer":
        settings["constituents"]["neighbours"] = size != "paper" and not top
    else:
        for stage, sizes in _PAPER_LGATR.items():
            if size == "paper":
                settings[stage]["network"] |= sizes
            else:
                # A step costs over twice the Transformer's, and the size promises a time.
                settings[stage]["schedule"]["steps"] //= 2
        if size == "quick":
            settings["prior"]["most_events"] //= 2
    data = {"simulation": str(sample_path(name))}
    if name == "heavy_ion":
        data["measured"] = str(sample_path("heavy_ion_alt"))
        settings["prior"] = {}  # A table is cheap to draw.
        if size != "quick":
            table = GenerativeConfig.model_fields["table"].default.model_dump()
            settings["table"] = table | {"schedule": table["schedule"] | {"steps": 16_000}}
    return GenerativeConfig.model_validate({"name": name, "size": size, "data": data, **settings})


def _network(width: int, heads: int, encoder: int, **decoder: int) -> dict[str, int]:
    return {"width": width, "heads": heads, "encoder_blocks": encoder, **decoder}


def _schedule(steps: int, batch_size: int, learning_rate: float) -> dict[str, Any]:
    return {
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "optimizer": "muon",
        "decay": "linear",
        "weight_decay": 0.05,
        "patience": 4,
    }


def _quick(top: bool) -> dict[str, Any]:
    return {
        "split": {"most_test_events": 2000 if top else 12_000},
        "prior": {"most_events": 6000 if top else 40_000},
        "multiplicity": {
            "network": _network(32, 2, 1),
            "schedule": _schedule(1000 if top else 1500, 64 if top else 128, 5e-3),
        },
        "jet": {
            "network": _network(32, 2, 1, decoder_blocks=2),
            "schedule": _schedule(3000, 256, 5e-3),
            "solver": {"steps": 16},
            "core": 0.02,
        },
        "constituents": {
            "network": _network(48, 2, 1, decoder_blocks=2),
            "schedule": _schedule(6000 if top else 10_000, 16 if top else 48, 5e-3),
            "core": 0.1 if top else 0.015,
        },
    }


def _medium(top: bool) -> dict[str, Any]:
    settings = _quick(top)
    settings["split"] = {"most_test_events": 6000 if top else 20_000}
    settings["prior"] = {}
    settings["multiplicity"] |= {
        "network": _network(48, 2, 2),
        "schedule": _schedule(2000 if top else 4000, 64 if top else 128, 3e-3),
    }
    settings["jet"] |= {
        "network": _network(48, 2, 1, decoder_blocks=3),
        "schedule": _schedule(10_000, 256, 3e-3),
    }
    settings["constituents"] |= {
        "network": _network(64, 4, 2, decoder_blocks=3),
        "schedule": _schedule(24_000 if top else 40_000, 24 if top else 64, 3e-3),
    }
    return settings


def _paper(top: bool) -> dict[str, Any]:
    """Tables 1 and 2 of the paper."""
    plain = {"warmup": 0, "averaging": 0.001, "validations": 100}
    lion = {
        "optimizer": "lion",
        "steps": 2_000_000,
        "batch_size": 512 if top else 1024,
        "learning_rate": 2e-4,
        **plain,
    }
    rk4 = {"method": "rk4", "steps": 100, "warp": 1}
    encoder, decoder = (6, 8) if top else (3, 4)
    return {
        "samples": 1,
        "split": {"validation": 0.01, "test": 0.1 if top else 0.2},
        "enriched_inputs": False,
        "fourier_scale": 30,
        "multiplicity": {
            "network": _network(64, 4, 2),
            "schedule": {"steps": 1_000_000, "batch_size": 1024, "learning_rate": 1e-3, **plain},
        },
        "jet": {
            "network": _network(64, 8, 2, decoder_blocks=4, cross_head_width=64),
            "schedule": lion,
            "solver": rk4,
            **({"pt_offset": 0} if top else {"pt_map": "arcsinh", "pt_offset": 200}),
        },
        "constituents": {
            "network": _network(128, 8, encoder, decoder_blocks=decoder, cross_head_width=128),
            "schedule": lion,
            "solver": rk4,
            "sum_to_jet": False,
            "sharpen": False,
        },
    }
