"""What the recognition of a function by its parts needs to know of a tensor."""

from typing import Any

from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.frontends.jax import ranges

MAX_DEPTH = 4  # of the operations on numbers that are worked out

Places = list[int | None]  # for each axis, where it lies in another tensor; None if its length is 1


def placement(x: Tensor, outer: Places | None = None) -> tuple[Tensor, Places]:
    """The tensor of which it is a transpose or a broadcast, and where the axes of that one are.

    They are given as axes of x, or as those that `outer` has for these.
    """
    places = (
        [None if n == 1 else axis for axis, n in enumerate(x.shape)] if outer is None else outer
    )
    while x.op == "view" and _shows_all(x):
        pairs = zip(x.detail, x.args[0].shape, strict=True)
        x, places = x.args[0], [None if n == 1 else places[cut[0]] for cut, n in pairs]
    return x, places


def _shows_all(view: Tensor) -> bool:
    return all(
        n == 1 or (axis is not None and (start, step, view.shape[axis]) == (0, 1, n))
        for (axis, start, step), n in zip(view.detail, view.args[0].shape, strict=True)
    )


def fits(small: Tensor, large: Tensor) -> bool:
    """Whether it has as many axes, and is broadcast to the other's shape."""
    pairs = zip(small.shape, large.shape, strict=False)
    return small.ndim == large.ndim and all(n in (1, length) for n, length in pairs)


def number_in(x: Tensor, depth: int = MAX_DEPTH) -> Any:
    """The number in all its entries, also if that is computed from others; or None."""
    source, _ = placement(x)
    if source.op not in ("subtract", "less", "to_float") or not depth:
        return ranges.uniform_number(source)
    numbers = [number_in(each, depth - 1) for each in source.args]
    return None if None in numbers else OPERATIONS[source.op].evaluate(*numbers).item()
