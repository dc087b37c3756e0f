"""NumPy's reductions on PyTorch, whose own differ in their defaults and in what they return."""

from typing import Any

import torch
from torch import Tensor

from gradmark.problems.definition import Function

Axis = int | tuple[int, ...] | None


def _reduction(function: Function) -> Function:
    def reduce(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Any:
        if axis is None and not keepdims:
            return function(a)
        return function(a, tuple(range(a.ndim)) if axis is None else axis, keepdims)

    return reduce


def _spread(function: Function) -> Function:
    def reduce(a: Tensor, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
        return function(a, axis, correction=ddof, keepdim=keepdims)

    return reduce


def _mean(a: Tensor, *where: Any) -> Tensor:
    return (a.to(torch.get_default_dtype()) if not a.is_floating_point() else a).mean(*where)


def _prod(a: Tensor, axis: Axis = None, keepdims: bool = False) -> Tensor:
    if axis is None:
        return a.prod()
    axes = [each % a.ndim for each in ((axis,) if isinstance(axis, int) else axis)]
    for each in sorted(axes, reverse=True):
        a = a.prod(each, keepdims)
    return a


def logsumexp(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return a.logsumexp(tuple(range(a.ndim)) if axis is None else axis, keepdims)


def _running(function: Function) -> Function:
    return lambda a, axis=None: function(a.reshape(-1), 0) if axis is None else function(a, axis)


def _normalising(function: Function) -> Function:
    running = _running(function)
    return lambda x, axis=None: running(x, axis).reshape(x.shape)


def vector_norm(x: Tensor, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return torch.linalg.vector_norm(x, ord, axis, keepdims)


def norm(x: Tensor, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    return torch.linalg.norm(x, ord, axis, keepdims)


MEMBERS: dict[str, Function] = {
    "sum": _reduction(torch.sum),
    "mean": _reduction(_mean),
    "prod": _reduction(_prod),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "all": _reduction(torch.all),
    "any": _reduction(torch.any),
    "var": _spread(torch.var),
    "std": _spread(torch.std),
    "argmax": lambda a, axis=None, keepdims=False: a.argmax(axis, keepdims),
    "argmin": lambda a, axis=None, keepdims=False: a.argmin(axis, keepdims),
    "logsumexp": logsumexp,
    "cumsum": _running(torch.cumsum),
    "cumprod": _running(torch.cumprod),
    "softmax": _normalising(torch.softmax),
    "log_softmax": _normalising(torch.log_softmax),
    "linalg.vector_norm": vector_norm,
    "linalg.norm": norm,
}
