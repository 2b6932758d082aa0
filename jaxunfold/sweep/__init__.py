"""Scans over config keys, ranked on validation data."""

from jaxunfold.sweep.space import Range, Sweep

__all__ = ["Range", "Sweep"]
