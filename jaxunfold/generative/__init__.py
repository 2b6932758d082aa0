"""Generative unfolding in three stages: multiplicity, jet, constituents."""
