"""Checks of a measurement, for either method."""
