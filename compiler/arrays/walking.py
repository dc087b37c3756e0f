"""The walk over a graph, of tensors or of expressions."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TypeVar

T = TypeVar("T")


def in_order(
    roots: Iterable[T], operands: Callable[[T], Sequence[T]] = attrgetter("args")
) -> list[T]:
    """All that they depend on, each after its operands."""
    found: dict[T, None] = {}
    waiting = [(root, False) for root in roots][::-1]
    while waiting:
        node, is_expanded = waiting.pop()
        if is_expanded:
            found[node] = None
        elif node not in found:
            waiting.append((node, True))
            waiting += [(each, False) for each in reversed(operands(node)) if each not in found]
    return list(found)
