"""What PyTorch requires of a tensor's numbers, such as a positive scale, and raises without."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from gradmark.compiler.arrays import dtypes, rules, tensors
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
    first, *others = outputs
    for count in failures.values():
        first = rules.ruled(apply("where", count == 0, first, math.nan), first)
    return [first, *others]
