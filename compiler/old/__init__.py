"""Kernels as Numba source."""
