"""Lets the reference hear, and replace, what `xp.stop_gradient` stops."""

from collections.abc import Iterator
from contextlib import contextmanager

from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.types import Namespace


@contextmanager
def stopping(xp: Namespace, stopper: Function | None) -> Iterator[None]:
    real = vars(xp).get("stop_gradient")
    if stopper and real:
        xp.stop_gradient = lambda x: trees.map_leaves(stopper, real(x))
    try:
        yield
    finally:
        if real:
            xp.stop_gradient = real
