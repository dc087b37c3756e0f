"""Element-wise maxima, minima and clamps, whose gradients at a tie depend on PyTorch's version."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import torch

from gradmark.compiler.arrays import functions
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.torch.aten.promotion import promoted
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import ruled, select, sloped, where


@cache
def _shares_ties(operation: Callable[..., torch.Tensor]) -> bool:
    """Older versions give the first operand the whole gradient."""

    def slope_at_a_tie() -> float:
        x = torch.zeros((), requires_grad=True)
        return float(torch.autograd.grad(operation(x, x.detach()), x)[0])

    with ThreadPoolExecutor(1) as pool:  # a new thread is outside the trace's modes
        return pool.submit(slope_at_a_tie).result() < 1


def shares_ties_of_a_clamp() -> bool:
    return _shares_ties(torch.clamp_min)


def _half_at(is_tie: Tensor, x: Tensor) -> Tensor:
    return where(is_tie, cast(0.5, x.dtype), 1)


def _extreme(op: str, a: Any, b: Any) -> Tensor:
    """A tie is shared. If either is NaN, both get the whole gradient."""
    a, b = promoted(a, b)
    value = apply(op, a, b)
    if not value.moves:
        return value
    a_loses, b_loses = (a < b, b < a) if op == "maximum" else (b < a, a < b)
    return sloped(value, (select(a_loses, 0, a) + select(b_loses, 0, b), _half_at(a == b, a)))


aten("maximum")(partial(_extreme, "maximum"))
aten("minimum")(partial(_extreme, "minimum"))


@aten("fmax")
def larger_number(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    return _chosen((a >= b) | (b != b), a, b)


@aten("fmin")
def smaller_number(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    return _chosen((a <= b) | (b != b), a, b)


def _chosen(a_wins: Tensor, a: Tensor, b: Tensor) -> Tensor:
    value = select(a_wins, a, b)
    if not (value.moves and _shares_ties(torch.fmax)):
        return value
    linear = select(a_wins, a, 0) + select(a_wins & (a != b), 0, b)
    return sloped(value, (linear, _half_at(a == b, a)))


@aten("clamp")
def clamp(x: Any, low: Any = None, high: Any = None) -> Tensor:
    if low is None or high is None:
        return clamp_max(x, high) if low is None else clamp_min(x, low)
    has_tensor_ends = isinstance(low, Tensor) and isinstance(high, Tensor)
    x, low, high = promoted(x, low, high)
    value = functions.clip(x, low, high)
    if not (value.moves and shares_ties_of_a_clamp()):
        return ruled(value, _with_closed_ends(x, low, high))
    if has_tensor_ends:
        return _with_shared_ends(value, x, low, high)
    return ruled(value, select((x > low) & (x < high), x, 0))


def _with_closed_ends(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """At either end, x gets the gradient. A NaN gets none."""
    linear = select((x >= low) & (x <= high), x, 0)
    if low.moves:
        linear += select((x < low) & (low < high), low, 0)
    if high.moves:
        linear += select((x > high) | (high < low), high, 0)
    return linear


def _with_shared_ends(value: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    at_low, at_high = (x == low) & (low < high), (x == high) & (low < high)
    linear = select((x < low) | (x > high), 0, x)
    if low.moves:
        linear += select(at_low | ((x < low) & (low <= high)), low, 0)
    if high.moves:
        linear += select(at_high | ((x > high) & (low <= high)) | (high < low), high, 0)
    return sloped(value, (linear, _half_at(at_low | at_high, x)))


def _bounded(op: str, x: Any, end: Any) -> Tensor:
    has_tensor_end = isinstance(end, Tensor)
    x, end = promoted(x, end)
    value = apply(op, x, end)
    below, above = (end, x) if op == "maximum" else (x, end)  # while x is within its bound
    if not (value.moves and shares_ties_of_a_clamp()):
        outside = select(below > above, end, 0) if end.moves else 0
        return ruled(value, select(below <= above, x, outside))
    if has_tensor_end:
        return _extreme(op, x, end)
    return ruled(value, select(below < above, x, 0))


clamp_min, clamp_max = partial(_bounded, "maximum"), partial(_bounded, "minimum")
aten("clamp_min")(clamp_min)
aten("clamp_max")(clamp_max)
