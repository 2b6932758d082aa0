"""Whole result files as the variations of another, without reading any into memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py


def add_variations(result: Path, families: Mapping[str, Sequence[Path]]) -> None:
    with h5py.File(result, "a") as file:
        for family, paths in families.items():
            for number, path in enumerate(paths):
                with h5py.File(path) as member:
                    member.copy("/", file, f"variations/{family}/{number}")
