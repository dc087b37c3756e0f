"""The loss inside a training step: whatever the step first asks for the gradient of."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace


class LossFound(BaseException):
    """Ends the step, whatever it catches."""

    def __init__(self, loss: Any) -> None:
        self.loss = loss


@contextmanager
def in_xp(xp: Namespace) -> Iterator[None]:
    real = xp.grad

    def grad(f: Function, mode: str = "reverse") -> Function:
        def found(*arguments: Any) -> NoReturn:
            xp.grad = real  # the loss may take a gradient of its own
            raise LossFound(f(*arguments))

        return found

    xp.grad = grad
    try:
        yield
    finally:
        xp.grad = real


class Tally:
    """Counts the gradients that a step takes, but not those that a loss takes inside."""

    def __init__(self) -> None:
        self.count = self._depth = 0

    def of(self, take_gradient: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._depth == 0:
            self.count += 1
        self._depth += 1
        try:
            return take_gradient(*args, **kwargs)
        finally:
            self._depth -= 1


@contextmanager
def counting_in_xp(xp: Namespace, tally: Tally) -> Iterator[None]:
    real = xp.grad
    xp.grad = lambda *args, **kwargs: partial(tally.of, real(*args, **kwargs))
    try:
        yield
    finally:
        xp.grad = real
