"""Unfolding by reweighting a simulation: OmniFold-HI and iterative Bayesian unfolding."""
