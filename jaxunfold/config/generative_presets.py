"""The generative presets in their four sizes."""

from typing import Any

from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.samples import sample_path

_SUBSTRUCTURE = (
    *("tau1", "tau21", "tau32", "tau43", "tau54", "tau21_wta", "tau32_wta", "tau43_wta"),
    *("tau54_wta", "m_sd", "z_sd", "theta_dyg", "kt_dyg"),
)
_PAPER_LGATR = {
    "multiplicity": {"channels": 8, "width": 8},
    "jet": {"channels": 16, "width": 32, "cross_head_width": None},
    "constituents": {"channels": 16, "width": 64, "cross_head_width": None},
}


def preset(name: str, size: str, network: str | None) -> GenerativeConfig:
    top = name == "top"
    settings = {"quick": _quick, "medium": _medium, "large": _large, "paper": _paper}[size](top)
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


def _jet_network(top: bool, width: int, blocks: int) -> dict[str, int]:
    """A top jet's stage sees no constituents, so its attention has nothing to choose from."""
    if top:
        return _network(width, 1, 0, decoder_blocks=blocks, cross_head_width=8)
    return _network(width, 4, 1, decoder_blocks=blocks)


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
            "network": _jet_network(top, 64 if top else 48, 3),
            "schedule": _schedule(5000, 256 if top else 192, 5e-3),
            "leading": 0 if top else 11,
            "substructure": _SUBSTRUCTURE,
            "solver": {"steps": 16},
            "core": 0.02,
            "gaussian": True,
        },
        "constituents": {
            "network": _network(48, 2, 1, decoder_blocks=2),
            "schedule": _schedule(6000 if top else 10_000, 16 if top else 48, 5e-3),
            "core": 0.1 if top else 0.015,
            "gaussian": True,
            "hard_emphasis": 0.5 if top else 1,
            "solver": {"warp": 2},
        },
    }


def _medium(top: bool) -> dict[str, Any]:
    settings = _quick(top)
    settings["split"] = {"most_test_events": 6000 if top else 20_000}
    settings["prior"] = {"most_events": 12_000 if top else 60_000}
    settings["multiplicity"] |= {
        "network": _network(48, 2, 2),
        "schedule": _schedule(2000 if top else 4000, 64 if top else 128, 3e-3),
    }
    settings["jet"] |= {
        "network": _jet_network(top, 96 if top else 64, 3),
        "schedule": _schedule(8000 if top else 12_000, 256, 3e-3),
    }
    settings["constituents"] |= {
        "network": _network(64, 4, 2, decoder_blocks=3),
        "schedule": _schedule(18_000 if top else 32_000, 24 if top else 64, 3e-3),
    }
    return settings


def _large(top: bool) -> dict[str, Any]:
    settings = _medium(top)
    settings["prior"] = {}
    settings["multiplicity"] |= {
        "network": _network(64, 2, 2),
        "schedule": _schedule(4000, 256 if top else 512, 3e-3),
    }
    settings["jet"] |= {
        "network": _jet_network(top, 128, 4),
        "schedule": _schedule(20_000, 512 if top else 1024, 3e-3),
    }
    settings["constituents"] |= {
        "network": _network(128, 4, 3, decoder_blocks=5),
        "schedule": _schedule(40_000, 128 if top else 384, 2e-3),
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
