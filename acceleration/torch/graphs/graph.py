"""A graph of the calls that Python makes of PyTorch. It lies above autograd."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gradmark.acceleration.partition import Work
from gradmark.compiler.arrays.lines import Line


@dataclass(eq=False)
class Value:
    """One tensor object, before and after any write to it."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...] | None  # None if it is sparse
    memory: Hashable  # the same for all the views of a tensor
    requires_grad: bool = False  # when it was last seen

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Value":
        strides = tensor.stride() if tensor.layout == torch.strided else None
        shape = tuple(tensor.shape)
        return cls(shape, tensor.dtype, strides, memory_of(tensor), tensor.requires_grad)

    @property
    def is_row_major(self) -> bool:
        if self.strides is None:
            return False
        return torch.empty_strided(self.shape, self.strides, device="meta").is_contiguous()


@dataclass(eq=False)
class Call:
    """Its arguments have a `Value` in place of each tensor."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    results: Sequence[Value | None] = ()  # for each thing returned; None unless it is a new tensor
    has_grad: bool = True  # False under no_grad
    line: Line | None = None
    written: Sequence[Hashable] = ()  # the memories that it changes
    work: Work = field(default_factory=Work)
    operators: frozenset[str] = frozenset()  # those of ATen that it has run
    draws: bool = False  # random numbers
    reads_elsewhere: bool = False  # a tensor that is not among its arguments

    def __post_init__(self) -> None:
        given = leaves((self.args, self.kwargs))
        self.reads = [*dict.fromkeys(it for it in given if isinstance(it, Value))]
        self.made = [value for value in self.results if value]

    @property
    def is_view(self) -> bool:
        """Whether all that it does is to give other names to memory."""
        memories = {value.memory for value in self.reads}
        are_aliases = all(value.memory in memories for value in self.made)
        return bool(self.made) and are_aliases and not self.written


@dataclass(frozen=True)
class Graph:
    inputs: list[Value]  # the arguments, and then the tensors from `outside`
    outside: list[torch.Tensor]  # such as parameters and buffers
    calls: list[Call]
    outputs: list[Value]
    # Checks of what Python has asked about a value's shape. They belong right after its call.
    queries: Mapping[Value, Sequence[Call]]

    @property
    def written(self) -> set[Hashable]:
        return {memory for call in self.calls for memory in call.written}

    @property
    def generators(self) -> list[torch.Generator]:
        given = leaves([(call.args, call.kwargs) for call in self.calls if call.draws])
        own = (it for it in given if isinstance(it, torch.Generator))
        return [*dict.fromkeys([torch.default_generator, *own])]


def memory_of(tensor: torch.Tensor) -> Hashable:
    """It is unique as long as the tensor lives."""
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def name_of(function: Any) -> str:
    """Such as "conv2d", "shape" for that attribute, or the name of an `autograd.Function`."""
    name = getattr(function, "__name__", type(function).__name__)
    return str(function.__self__.__name__ if name == "__get__" or is_custom(function) else name)


def is_custom(function: Any) -> bool:
    """Whether it is the `apply` of an `autograd.Function`."""
    owner = getattr(function, "__self__", None)
    return isinstance(owner, type) and issubclass(owner, torch.autograd.Function)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Unlike PyTorch's own trees, these include slices, which may hold tensors."""
    kind = type(tree)
    if kind in (tuple, list, torch.Size):
        return kind([mapped(function, each) for each in tree])
    if isinstance(tree, list):
        return [mapped(function, each) for each in tree]
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(mapped(function, each) for each in tree)
    if isinstance(tree, tuple):
        return tuple(mapped(function, each) for each in tree)
    if isinstance(tree, dict):
        return {key: mapped(function, each) for key, each in tree.items()}
    if kind is slice:
        return slice(*mapped(function, (tree.start, tree.stop, tree.step)))
    return function(tree)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, slice):
        tree = tree.start, tree.stop, tree.step
    elif isinstance(tree, dict):
        tree = [*tree.values()]
    if not isinstance(tree, tuple | list):
        yield tree
        return
    for each in tree:
        yield from leaves(each)


def first_difference(one: Graph, other: Graph) -> Call | None:
    """The first call of either graph in which the two differ."""
    twins = dict(zip(one.inputs, other.inputs, strict=False))
    pairs = zip(one.inputs[::-1], one.outside[::-1], other.outside[::-1], strict=False)
    for value, tensor, twin in pairs:
        if tensor is not twin:
            twins.pop(value, None)

    def are_same(ours: Any, theirs: Any) -> bool:
        if isinstance(ours, Value):
            return twins.get(ours) is theirs
        if isinstance(ours, np.ndarray):
            return np.array_equal(ours, theirs)
        return type(ours) is type(theirs) and (ours == theirs or repr(ours) == "nan")

    returns = [Call(list, (graph.outputs,)) for graph in (one, other)]
    for ours, theirs in zip([*one.calls, returns[0]], [*other.calls, returns[1]], strict=False):
        given = [[*leaves((it.function, it.has_grad, it.args, it.kwargs))] for it in (ours, theirs)]
        if len(given[0]) != len(given[1]) or not all(map(are_same, *given)):
            return ours
        twins.update(zip(ours.made, theirs.made, strict=False))
    return None
