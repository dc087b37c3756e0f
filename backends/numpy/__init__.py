"""NumPy and Numba, which differentiate nothing and so run rules alone."""
