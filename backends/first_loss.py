"""The loss inside a training step: whatever the step first asks for the gradient of."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace


class Found(BaseException):
    """Ends the step, whatever it catches."""

    def __init__(self, loss: Any) -> None:
        self.loss = loss


@contextmanager
def in_xp(xp: Namespace) -> Iterator[None]:
    real = xp.grad

    def grad(f: Function, mode: str = "reverse") -> Function:
        def found(*arguments: Any) -> NoReturn:
            xp.grad = real  # the loss may take a gradient of its own
            raise Found(f(*arguments))

        return found

    xp.grad = grad
    try:
        yield
    finally:
        xp.grad = real
