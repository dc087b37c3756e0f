"""Turns each ATen operation that PyTorch dispatches into tensors of the array program."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from gradmark.compiler.arrays import lines, refusals, rules, symbolic, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.frontends.torch import constants, conversions, sizes
from gradmark.compiler.frontends.torch.aliasing import Alias, MemoryGroup
from gradmark.compiler.frontends.torch.aten.operations import AtenOperation, operation_for
from gradmark.compiler.frontends.torch.aten.registry import Layout
from gradmark.compiler.frontends.torch.failures import Failures
from gradmark.compiler.frontends.torch.traced import NEEDS_NUMBERS, Traced
from gradmark.compiler.frontends.torch.views import View

PLACEMENT = ("device", "layout", "pin_memory", "non_blocking", "memory_format")
_READING_NUMBERS = ("_local_scalar_dense", "is_nonzero", "equal", "allclose")
_changing = ContextVar[frozenset[int]]("changing", default=frozenset())


@contextmanager
def never_capturing(changing: Sequence[torch.Tensor]) -> Iterator[None]:
    """A trace that would compile the numbers of one of these in is refused."""
    token = _changing.set(frozenset(map(id, changing)))
    try:
        yield
    finally:
        _changing.reset(token)


class Recording(TorchDispatchMode):
    """One run of a function."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.failures = Failures()
        self._outside: dict[int, tuple[torch.Tensor, Alias]] = {}
        self._is_holding = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first operation would import Dynamo, which takes over a second."""
        return False

    def new(self, value: Tensor, owner: str | None = None) -> Traced:
        """With an `owner`, it cannot be changed in place."""
        return Traced(Alias.new(value, group=MemoryGroup(owner)), self.failures)

    def read(self, tensor: torch.Tensor) -> Tensor:
        """With the gradient that autograd would pass to it from an operation."""
        value = self.alias_of(tensor).read()
        return value if _carries(tensor) and not self._is_holding else rules.held(value)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Nothing that is read has a gradient, even under `enable_grad`."""
        self._is_holding = True
        try:
            yield
        finally:
            self._is_holding = False

    def alias_of(self, tensor: torch.Tensor) -> Alias:
        if not self.owns(tensor):
            return self._from_outside(tensor)
        assert isinstance(tensor, Traced)
        if tensor.is_view or tensor.is_argument:
            return tensor.alias
        history = tensor.alias.history
        value = history.read()
        if tensor.own_grad_fn() is None:
            if history.origin or value.moves:
                tensor.alias = Alias(history.cut_off(), tensor.alias.chain)
        elif not history.is_recorded:
            refusals.refuse(
                f"{tensor.own_grad_fn().name()}, a derivative rule that is not in Python"
            )
        return tensor.alias

    def owns(self, value: Any) -> bool:
        return isinstance(value, Traced) and value.failures is self.failures

    def _from_outside(self, tensor: torch.Tensor) -> Alias:
        if id(tensor) in _changing.get():
            refusals.refuse("an outside tensor that a script, a transform or a custom rule reads")
        if id(tensor) not in self._outside:
            real = tensor.with_numbers() if isinstance(tensor, Traced) else tensor
            group = MemoryGroup("a tensor from outside the function")
            alias = Alias.new(conversions.captured(real), real.is_contiguous(), group)
            self._outside[id(tensor)] = tensor, alias
        return self._outside[id(tensor)][1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace == "profiler":
            return func(*args, **(kwargs or {}))
        with self.failures, lines.at(lines.current()):
            return self._dispatched(operation_for(func), args, kwargs or {})

    def _dispatched(
        self, operation: AtenOperation, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if operation.name == "lift_fresh":
            return self._lifted(args[0])
        if operation.name == "detach":
            alias = args[0].alias if self.owns(args[0]) else self.alias_of(args[0])
            return Traced(Alias(alias.history.detached(), alias.chain), self.failures)
        if operation.view:
            return self._view(operation, args, kwargs)
        if operation.name == "copy" and self.alias_of(args[0]).is_same(self.alias_of(args[1])):
            return args[0]  # as at the end of `x[t] += y`
        kwargs = dict(kwargs)
        targets = [kwargs.pop(name) for name in operation.outs]
        operands: list[torch.Tensor] = []
        results = self._results(operation, args, kwargs, operands)
        if results is NotImplemented:
            return self._on_constants(operation, args, kwargs)
        is_recorded = any(map(_carries, operands))
        if operation.is_in_place:
            return self._write(args[0], results, is_recorded)
        if len(targets) == 1:
            return self._write(targets[0], results, is_recorded)
        if targets:
            pairs = zip(targets, results, strict=True)
            return tuple(self._write(target, value, is_recorded) for target, value in pairs)
        is_row_major = self._is_row_major(operation.layout, operands, kwargs.get("memory_format"))
        return self._wrapped(results, is_row_major, is_recorded)

    def _results(
        self,
        operation: AtenOperation,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        operands: list[torch.Tensor],
    ) -> Any:
        """It adds each tensor that it reads to `operands`."""

        def converted(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                operands.append(value)
                return self.read(value)
            if isinstance(value, list | tuple):
                return [*map(converted, value)]
            if isinstance(value, torch.dtype):
                return conversions.numpy_dtype(value)
            return sizes.from_torch(value)

        functions = operation.functions
        if not functions:
            return NotImplemented
        conversions.check_place(kwargs.get("device"), kwargs.get("layout"))
        options = {key: converted(it) for key, it in kwargs.items() if key not in PLACEMENT}
        given = [*map(converted, args)]
        for function in functions:
            if (results := function(*given, **options)) is not NotImplemented:
                break
        return results

    def _wrapped(self, results: Any, is_row_major: bool, is_recorded: bool) -> Any:
        if isinstance(results, list | tuple):
            return type(results)(self._wrapped(it, is_row_major, is_recorded) for it in results)
        if not isinstance(results, Tensor):
            return results
        alias = Alias.new(results, is_row_major or results.ndim < 2)
        alias.history.is_recorded = is_recorded
        return Traced(alias, self.failures)

    def _is_row_major(
        self, layout: Layout, operands: Sequence[torch.Tensor], memory_format: Any
    ) -> bool:
        if memory_format not in (None, torch.preserve_format):
            return bool(memory_format == torch.contiguous_format)
        if layout == "as operands":
            return not any(self.alias_of(each).may_be_transposed() for each in operands)
        return layout == "row-major"

    def _write(self, target: torch.Tensor, value: Tensor, is_recorded: bool) -> torch.Tensor:
        alias = self.alias_of(target)
        dtype = alias.memory.value.dtype
        if not symbolic.shapes_agree(value.shape, alias.shape):
            refusals.refuse("a write that changes a tensor's shape")
        if value.kind == "float" and dtype.kind != "f":
            raise RuntimeError(f"a result of {value.dtype} cannot be written to a {dtype} tensor")
        alias.write(tensors.cast(value, dtype), is_recorded, _carries(target))
        return target

    def _view(self, operation: AtenOperation, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        assert operation.view
        source, *options = args
        alias = self.alias_of(source)
        shown = operation.view(alias.shape, *sizes.from_torch(options), **kwargs)
        if operation.is_in_place:
            return self._reshaped_in_place(source, shown)
        if not _carries(source) and alias.history.read().moves:
            alias = Alias(alias.history.cut_off(), alias.chain)

        def viewed(view: View) -> Traced:
            tensor = Traced(alias.viewed(view), self.failures)
            tensor.is_view = True
            return tensor

        return [*map(viewed, shown)] if isinstance(shown, list) else viewed(shown)

    def _reshaped_in_place(self, tensor: Any, view: View) -> Any:
        if not self.owns(tensor) or tensor.is_argument:
            refusals.refuse("a change in place to the shape of a tensor from outside the function")
        tensor.alias = tensor.alias.viewed(view)
        model = Traced(tensor.alias, self.failures)
        with torch._C._DisableTorchDispatch():
            return torch.ops.aten.as_strided_(tensor, model.shape, model.stride())

    def _lifted(self, tensor: torch.Tensor) -> torch.Tensor:
        """A new tensor of Python's numbers, or one that borrows the memory of NumPy's."""
        if self.owns(tensor):
            return tensor
        is_borrowed = not tensor.untyped_storage().resizable()
        owner = "a tensor that shares its memory with NumPy" if is_borrowed else None
        alias = Alias.new(conversions.captured(tensor), tensor.is_contiguous(), MemoryGroup(owner))
        return Traced(alias, self.failures)

    def _on_constants(self, operation: AtenOperation, args: Any, kwargs: dict[str, Any]) -> Any:
        """Whatever the operation, PyTorch itself can do it if no argument has a part in it."""
        given = [it for it in tree_leaves((args, kwargs)) if isinstance(it, torch.Tensor)]
        are_constant = all(constants.is_constant(self.read(each)) for each in given)
        if not (are_constant and operation.is_pure):
            _refuse(operation)
        args, kwargs = tree_map_only(Traced, Traced.with_numbers, (args, kwargs))
        args, kwargs = tree_map_only(sizes.KINDS, sizes.pinned, (args, kwargs))
        results = operation.overload(*args, **kwargs)
        is_recorded = any(map(_carries, given))

        def wrapped(result: torch.Tensor) -> Any:
            return self._wrapped(conversions.captured(result), result.is_contiguous(), is_recorded)

        return tree_map_only(torch.Tensor, wrapped, results)


def _carries(tensor: torch.Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def _refuse(operation: AtenOperation) -> NoReturn:
    if operation.is_random:
        refusals.refuse(f"random numbers (PyTorch's {operation.name})")
    if operation.name in _READING_NUMBERS:
        refusals.refuse(NEEDS_NUMBERS)
    if torch.Tag.dynamic_output_shape in operation.overload.tags:
        refusals.refuse(f"PyTorch's {operation.name}, whose shape depends on a tensor's numbers")
    refusals.refuse(f"PyTorch's {operation.name}")
