"""The array program: a function as the user wrote it."""

from gradmark.compiler.arrays import methods  # noqa: F401 - it gives a tensor its operators
