"""Functions of a number or of a vector."""
