"""Finds the loops that `max_steps` cuts short. It adds work, so no timed call is watched."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from gradmark.backends.tracing import stack
from gradmark.problems.definition import Function
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array, Namespace

CutLoop = tuple[tuple[tuple[str, int], ...], int]  # its stack, innermost first, and its max_steps


@contextmanager
def watching(xp: Namespace) -> Iterator[set[CutLoop]]:
    """Gathers each `xp.while_loop` that ends with its condition still true."""
    found: set[CutLoop] = set()
    real = xp.while_loop
    # A masked loop runs its body in spare steps too, and a loop in that body must not count there.
    enclosing: list[Array] = []

    def watched(cond: Function, body: Function, init: Tree, max_steps: int | None = None) -> Tree:
        outer = enclosing[-1:]

        def goes_on(state: Tree) -> Array:
            going = xp.asarray(cond(state))
            return xp.logical_and(outer[0], going) if outer else going

        def step(state: Tree) -> Tree:
            enclosing.append(goes_on(state))
            try:
                return body(state)
            finally:
                enclosing.pop()

        last = real(cond, step, init, max_steps)
        if max_steps is not None:
            xp.call_if_any(goes_on(last), partial(found.add, (tuple(stack()), int(max_steps))))
        return last

    xp.while_loop = watched
    try:
        yield found
    finally:
        xp.while_loop = real
