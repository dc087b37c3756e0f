"""PyTorch's `dim` arguments."""

import math
from collections.abc import Sequence
from typing import Any

from gradmark.compiler.arrays.node import Tensor

Dims = int | Sequence[int] | None


def axis_of(dim: int, ndim: int) -> int:
    """A tensor without axes is taken to have one."""
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(f"the dimension {dim} is out of range for a tensor that has {ndim}")
    return dim % count


def axes_of(x: Tensor, dim: Dims) -> tuple[int, ...]:
    """None stands for all of them, and so does an empty list."""
    dims = [dim] if isinstance(dim, int) else dim
    if not dims:
        return tuple(range(x.ndim))
    axes = tuple(sorted(axis_of(each, x.ndim) for each in dims))
    return axes if x.ndim else ()


def count_along(x: Tensor, axes: Sequence[int]) -> Any:
    return math.prod(x.shape[axis] for axis in axes)


def with_length(shape: Sequence[Any], axis: int, length: Any) -> tuple[Any, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])
