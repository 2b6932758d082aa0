"""A checksum of events that does not depend on how they are stored or cut into chunks."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np


class Checksum:
    def __init__(self) -> None:
        self._columns: dict[str, Any] = defaultdict(hashlib.sha256)

    def add(self, columns: Mapping[str, np.ndarray]) -> None:
        """Take in further rows, which run along each column's last axis."""
        for name, values in columns.items():
            self._columns[name].update(np.ascontiguousarray(values.T).data)

    def hexdigest(self, radius: float) -> str:
        """SHA-256 of the radius and of each column's name and own SHA-256."""
        digest = hashlib.sha256(repr(float(radius)).encode())
        for name, column in sorted(self._columns.items()):
            digest.update(name.encode() + column.digest())
        return digest.hexdigest()
