"""The transforms around the code that is being traced. TensorFlow gets some pairs of them wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Transform = Literal["reverse", "forward", "map"]

_open: list[Transform] = []  # the outermost first


@contextmanager
def within(transform: Transform) -> Iterator[None]:
    _open.append(transform)
    try:
        yield
    finally:
        _open.pop()


def is_in_forward_mode() -> bool:
    return "forward" in _open


def is_in_differentiated_map() -> bool:
    """Whether a derivative is taken of a map, and not merely inside it."""
    derivatives = [at for at, transform in enumerate(_open) if transform != "map"]
    return bool(derivatives) and "map" in _open[derivatives[0] :]
