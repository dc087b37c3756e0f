"""Accelerating the potential of a NumPyro sampler."""
