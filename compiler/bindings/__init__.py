"""A compiled program as a function of a framework's arrays."""
