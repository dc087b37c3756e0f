"""Numba, for rules alone."""
