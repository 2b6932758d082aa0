"""Small simulated samples that ship in the package; docs/event-files.md describes them."""

from pathlib import Path


def sample_path(name: str) -> Path:
    """The event file of `zjets`, `top`, `heavy_ion` or `heavy_ion_alt`."""
    return Path(__file__).with_name(f"{name}.h5")
