"""Kinematics, coordinates and jet observables."""
