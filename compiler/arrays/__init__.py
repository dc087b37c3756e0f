"""The array program: a function as the user wrote it."""
