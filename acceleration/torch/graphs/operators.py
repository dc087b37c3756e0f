"""Watches the operators that a call runs, for what it writes and what it costs."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gradmark.acceleration.partition import Work
from gradmark.acceleration.torch.graphs.graph import leaves, memory_of

FORWARD_SHARE = 0.3  # of the work of a value and its gradient
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv"}
_INDEXING = ("index", "gather", "scatter", "embedding", "take")


@dataclass
class Activity:
    """What one call has done. Its sets hold memories."""

    operators: set[str] = field(default_factory=set)
    work: Work = field(default_factory=lambda: Work(0))
    made: set[Hashable] = field(default_factory=set)
    read: set[Hashable] = field(default_factory=set)  # and not made by the call itself
    written: set[Hashable] = field(default_factory=set)


class Write(NamedTuple):
    target: torch.Tensor
    changes_shape: bool
    has_gradient: bool


class Operators(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, on_stray: Callable[[str], None], on_write: Callable[[Write], None]) -> None:
        """`on_stray` is told of an operator outside any call, and `on_write` of a write to come."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.activity: Activity | None = None  # of the call that is being made
        self._on_stray, self._on_write = on_stray, on_write

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first operation would import Dynamo, which takes over a second."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        activity, kwargs = self.activity, kwargs or {}
        name = func.__name__.partition(".")[0]
        if activity is None:
            self._on_stray(name)
            return func(*args, **kwargs)
        given = tensors_in((args, kwargs))
        if name != "lift_fresh":
            activity.read |= {*map(memory_of, given)} - activity.made
        named = _by_name(func, args, kwargs)
        for target in _targets(func, named):
            has_gradient = torch.is_grad_enabled() and any(it.requires_grad for it in given)
            self._on_write(Write(target, torch.Tag.inplace_view in func.tags, has_gradient))
            activity.written.add(memory_of(target))
        if named.get("training") or named.get("train"):  # batch norm does not declare its writes
            statistics = tensors_in((named.get("running_mean"), named.get("running_var")))
            activity.written.update(map(memory_of, statistics))
        returned = func(*args, **kwargs)
        results = tensors_in(returned)
        activity.made |= {*map(memory_of, results)} - activity.read
        activity.operators.add(name)
        activity.work += _work(name, given, results, getattr(func, "is_view", False))
        return returned


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def _arguments(func: Any) -> Sequence[Any]:
    """A higher-order operator has no schema."""
    return func._schema.arguments if isinstance(func, torch._ops.OpOverload) else ()


def _by_name(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {it.name: value for it, value in zip(_arguments(func), args, strict=False)} | kwargs


def _targets(func: Any, named: dict[str, Any]) -> list[torch.Tensor]:
    written = [it.name for it in _arguments(func) if it.alias_info and it.alias_info.is_write]
    return tensors_in([named.get(name) for name in written])


def _work(
    name: str, given: Sequence[torch.Tensor], results: Sequence[torch.Tensor], is_view: bool
) -> Work:
    has_gradient = any(tensor.requires_grad for tensor in given)
    entries = max((tensor.numel() for tensor in (*given, *results)), default=0)
    if is_view:
        # The reverse pass of a slice fills a whole array of the source's size.
        is_slice = sum(tensor.numel() for tensor in results) < given[0].numel()
        work = Work(entries=entries / 2 if is_slice and has_gradient else 0)
    elif any(word in name for word in _INDEXING):
        work = Work(indexed=entries)
    else:
        work = Work(entries=entries, multiply_adds=_multiply_adds(name, given, results))
    return work if has_gradient else work.times(FORWARD_SHARE)


def _multiply_adds(
    name: str, given: Sequence[torch.Tensor], results: Sequence[torch.Tensor]
) -> float:
    if name in _PRODUCTS:
        left, right = given[-2:]
        return left.numel() * (right.shape[-1] if right.ndim > 1 else 1)
    if name == "convolution":
        return results[0].numel() * math.prod(given[1].shape[1:])
    if "attention" in name and len(given) >= 3:
        queries, keys = given[:2]
        return 2 * queries.numel() * keys.shape[-2]
    if name == "mkldnn_rnn_layer":
        steps, *weights = given[:3]
        return math.prod(steps.shape[:-1]) * sum(each.numel() for each in weights)
    return 0
