"""What the built-in problems' Numba kernels share."""
