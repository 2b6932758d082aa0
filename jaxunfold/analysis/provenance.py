"""What every output says about the result behind it."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from jaxunfold.data.events import Events

CORRECTIONS = {
    "purity": "fakes",
    "efficiency": "misses",
    "prior_removal": "the simulation's prior",
    "background": "background",
    "negative_weights": "negative weights",
}
_RECORDED = ("method", "versions", "config", "inputs", "corrections", "iterations", "samples")


def record(result: Events) -> dict[str, Any]:
    """Ready for JSON. What the result does not know is None."""
    metadata = result.metadata
    notes = metadata.get("notes", [])
    return {
        "written_by": f"jaxunfold {version('jaxunfold')}",
        **{key: metadata.get(key) for key in _RECORDED},
        "seed": metadata.get("seed", metadata.get("config", {}).get("seed")),
        "cuts": list(metadata.get("cuts", ())),
        "radius": float(result.radius),
        "notes": [str(note) for note in ([notes] if isinstance(notes, str) else notes)],
    }


def describe_corrections(recorded: Mapping[str, Any]) -> str:
    if (applied := recorded["corrections"]) is None:
        return "The result does not record its corrections."
    included = ["the detector response", *(CORRECTIONS.get(name, name) for name in applied)]
    lacking = [words for name, words in CORRECTIONS.items() if name not in applied]
    sentence = f"Corrected for: {', '.join(included)}."
    return f"{sentence} No correction for: {', '.join(lacking)}." if lacking else sentence
