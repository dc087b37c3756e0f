"""NumPy's reductions on PyTorch, whose own differ in their defaults and in what they return."""

from typing import Any

import torch
from torch import Tensor

from gradmark.problems.definition import Function

Axis = int | tuple[int, ...] | None


def _floating(a: Tensor) -> Tensor:
    return a if a.is_floating_point() or a.is_complex() else a.to(torch.get_default_dtype())


def _over(function: Function, a: Tensor, axis: Axis, keepdims: bool) -> Any:
    """To PyTorch, no axes at all mean every axis."""
    if axis is None and not keepdims:
        return function(a)
    if axis == () or not a.ndim:
        return function(a.unsqueeze(0), 0, False)
    return function(a, tuple(range(a.ndim)) if axis is None else axis, keepdims)


def _reduction(function: Function) -> Function:
    return lambda a, axis=None, *, keepdims=False: _over(function, a, axis, keepdims)


def _typed_reduction(function: Function) -> Function:
    def reduce(a: Tensor, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        if dtype is None:
            return _over(function, a, axis, keepdims)
        return _over(function, a.to(dtype), axis, keepdims).to(dtype)

    return reduce


def _spread(function: Function) -> Function:
    def reduce(
        a: Tensor,
        axis: Axis = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float = 0,
    ) -> Any:
        def spread(x: Tensor, axes: Axis = None, keep: bool = False) -> Any:
            return function(x, axes, correction=ddof or correction, keepdim=keep)

        return _over(spread, a.to(dtype) if dtype else _floating(a), axis, keepdims)

    return reduce


def _prod(a: Tensor, axis: Axis = None, keepdims: bool = False) -> Tensor:
    if axis is None:
        return a.prod()
    axes = [each % a.ndim for each in ((axis,) if isinstance(axis, int) else axis)]
    for each in sorted(axes, reverse=True):
        a = a.prod(each, keepdims)
    return a


def logsumexp(a: Tensor, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return _over(torch.logsumexp, a, tuple(range(a.ndim)) if axis is None else axis, keepdims)


def _position(function: Function) -> Function:
    def find(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return function(a.byte() if a.dtype == torch.bool else a, axis, keepdims)

    return find


def _running(function: Function) -> Function:
    def run(a: Tensor, axis: int | None = None, dtype: Any = None) -> Any:
        if axis is None:
            a, axis = a.reshape(-1), 0
        return function(a, axis, dtype=dtype)

    return run


def _normalising(function: Function, from_logarithm: Function) -> Function:
    def normalise(x: Tensor, axis: Axis = None) -> Any:
        if isinstance(axis, tuple):
            return from_logarithm(x - logsumexp(x, axis, keepdims=True))
        return _running(function)(_floating(x), axis).reshape(x.shape)

    return normalise


def vector_norm(x: Tensor, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Any:
    def length(a: Tensor, axes: Axis = None, keep: bool = False) -> Any:
        return torch.linalg.vector_norm(a, ord, axes, keep)

    return _over(length, _floating(x), axis, keepdims)


def norm(x: Tensor, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    return torch.linalg.norm(_floating(x), ord, axis, keepdims)


MEMBERS: dict[str, Function] = {
    "sum": _typed_reduction(torch.sum),
    "mean": _typed_reduction(lambda a, *where: _floating(a).mean(*where)),
    "prod": _typed_reduction(_prod),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "all": _reduction(torch.all),
    "any": _reduction(torch.any),
    "var": _spread(torch.var),
    "std": _spread(torch.std),
    "argmax": _position(torch.argmax),
    "argmin": _position(torch.argmin),
    "logsumexp": logsumexp,
    "cumsum": _running(torch.cumsum),
    "cumprod": _running(torch.cumprod),
    "softmax": _normalising(torch.softmax, torch.exp),
    "log_softmax": _normalising(torch.log_softmax, torch.positive),
    "linalg.vector_norm": vector_norm,
    "linalg.norm": norm,
}
