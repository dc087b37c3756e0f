"""The conformance suite: every `xp` function, value and derivative, against NumPy and SciPy."""
