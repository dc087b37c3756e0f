"""What PyTorch requires of a tensor's numbers, such as a positive scale, and raises without."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.tensors import Tensor, apply

Failures = dict[str, Tensor]  # by each error's message, how many entries call for it
_failures = ContextVar[Failures]("failures")


@contextmanager
def collecting() -> Iterator[Failures]:
    failures: Failures = {}
    token = _failures.set(failures)
    try:
        yield failures
    finally:
        _failures.reset(token)


def require(holds: Tensor, message: str) -> None:
    """Of every entry."""
    count = tensors.reduce("sum", tensors.cast(apply("logical_not", holds), dtypes.INT64))
    failures = _failures.get()
    failures[message] = failures[message] + count if message in failures else count


def enforced(outputs: Sequence[Tensor], failures: Failures) -> list[Tensor]:
    """The first output cannot be had unless all the requirements hold."""
    first, *others = outputs
    for message, count in failures.items():
        first = tensors.required(first, count == 0, message)
    return [first, *others]
