"""Accelerating a JAX function."""
