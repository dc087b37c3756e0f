"""What PyTorch requires of a tensor's numbers, such as a positive scale, and raises without."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply

Breaches = dict[str, Tensor]  # by each error's message, how many entries call for it
_breaches = ContextVar[Breaches]("breaches")


@contextmanager
def collecting() -> Iterator[Breaches]:
    breaches: Breaches = {}
    token = _breaches.set(breaches)
    try:
        yield breaches
    finally:
        _breaches.reset(token)


def require(holds: Tensor, message: str) -> None:
    """Of every entry."""
    count = tensors.reduce("sum", tensors.cast(apply("logical_not", holds), dtypes.INT64))
    breaches = _breaches.get()
    breaches[message] = breaches[message] + count if message in breaches else count


def enforced(outputs: Sequence[Tensor], breaches: Breaches) -> list[Tensor]:
    """The first output cannot be had unless all the requirements hold."""
    first, *others = outputs
    for message, count in breaches.items():
        first = tensors.required(first, count == 0, message)
    return [first, *others]
