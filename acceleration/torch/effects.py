"""Modes that note what a function does in PyTorch besides computing, and that undo it."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.autograd.grad_mode import _unsafe_preserve_version_counter
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gradmark.compiler.arrays import lines
from gradmark.compiler.arrays.products import is_large_product
from gradmark.compiler.arrays.refusals import refuse
from gradmark.compiler.frontends.torch import conversions

_aten = torch.ops.aten
_PRODUCTS = (_aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm)
_STATISTICS = ("running_mean", "running_var")  # batch norm's schema does not say that it writes
_attributes = vars(torch._C.TensorBase)
_REFUSED = {
    **dict.fromkeys(
        [Tensor.backward, torch.autograd.backward], "a call of backward() inside the function"
    ),
    **dict.fromkeys(
        [Tensor.register_hook, Tensor.register_post_accumulate_grad_hook, Tensor.retain_grad],
        "a hook on a tensor's gradient",
    ),
    **dict.fromkeys(
        [_attributes["grad"].__get__, _attributes["grad"].__set__], "code that uses a .grad"
    ),
    _attributes["data"].__set__: "an assignment to a tensor's .data",
}
_MARKING = (Tensor.requires_grad_, _attributes["requires_grad"].__set__)
_READING_HISTORY = (
    torch.autograd.grad,
    _attributes["is_leaf"].__get__,
    _attributes["grad_fn"].__get__,
)


class Operations(TorchDispatchMode):
    """`undoing` gets what takes back each write to an earlier tensor, and each draw."""

    def __init__(self, undoing: ExitStack) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.writes = self.draws = self.has_large_products = False
        self.all_writes = 0  # to its own tensors too
        self.is_forward = True
        # By id, the tensors that it has read and that no operation has made, with the line.
        self.foreign: dict[int, tuple[weakref.ref[Tensor], lines.Line | None]] = {}
        self._made, self._memories = set[int](), set[int]()  # ids of tensors, and of storages
        self._undoing = undoing
        self._random_state = torch.get_rng_state()
        undoing.callback(torch.set_rng_state, self._random_state)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first operation would import Dynamo, which takes over a second."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_fresh = func is _aten.lift_fresh.default
        operands = tensors_in(args, kwargs)
        _require_dense_on_the_cpu(operands)
        for each in operands:
            if not (is_fresh or id(each) in self._made or self._is_own(each)):
                self.foreign.setdefault(id(each), (weakref.ref(each), lines.current()))
        for each in _written(func, args, kwargs):
            self.all_writes += 1
            if not self._is_own(each):
                self._save(each, func, operands)
        if self.is_forward and func.overloadpacket in _PRODUCTS:
            left, right = args[-2:]
            rows, inner = left.shape[-2:]
            self.has_large_products |= is_large_product(rows, inner, right.shape[-1])
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        results = self._drawn(func, args, kwargs) if is_random else func(*args, **kwargs)
        shared = {*map(_memory_of, operands)}
        made = tensors_in(results)
        _require_dense_on_the_cpu(made)
        self._made.update(map(id, made))
        self._memories |= {*map(_memory_of, made)} - shared
        if is_fresh and results.untyped_storage().resizable():  # so it is not borrowed from NumPy
            self._memories |= shared
        return results

    def _is_own(self, tensor: Tensor) -> bool:
        return _memory_of(tensor) in self._memories

    def _save(self, tensor: Tensor, func: Any, operands: Sequence[Tensor]) -> None:
        is_recorded = torch.is_grad_enabled() and any(each.requires_grad for each in operands)
        if (is_recorded and func._schema.is_mutable) or torch.Tag.inplace_view in func.tags:
            refuse("a change in place to an argument, or to a tensor from outside the function")
        self.writes = True
        self._undoing.enter_context(_unsafe_preserve_version_counter(tensor))
        self._undoing.callback(_write_back, tensor, tensor.clone())

    def _drawn(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if any(isinstance(each, torch.Generator) for each in (*args, *kwargs.values())):
            refuse("random numbers from a generator of your own")
        self.require_no_seeding()
        results = func(*args, **kwargs)
        before, self._random_state = self._random_state, torch.get_rng_state()
        self.draws |= not torch.equal(before, self._random_state)
        return results

    def require_no_seeding(self) -> None:
        if not torch.equal(self._random_state, torch.get_rng_state()):
            refuse("code that sets PyTorch's random state")


class Calls(TorchFunctionMode):
    """Notes what happens above the operations, in autograd and in a tensor's attributes."""

    def __init__(self, operations: Operations) -> None:
        super().__init__()
        self.count = 0
        self.touched = set[int]()  # the ids of the tensors, even if only a shape was read
        self.marked: list[Tensor] = []  # those whose `requires_grad` it has changed
        self.reads_history = False  # so it would tell a leaf from a tensor that was computed
        self._operations = operations

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _REFUSED:
            refuse(_REFUSED[func])
        self.count += 1
        self.touched.update(map(id, tensors_in(args, kwargs)))
        self.reads_history |= func in _READING_HISTORY
        if func not in _MARKING:
            return func(*args, **(kwargs or {}))
        tensor, before = args[0], args[0].requires_grad
        result = func(*args, **(kwargs or {}))
        if tensor.requires_grad != before:
            self.marked.append(tensor)
            if id(tensor) in self._operations.foreign:
                tensor.requires_grad_(before)
                refuse("a change to the requires_grad of a tensor that has already been used")
        return result


def tensors_in(*values: Any) -> list[Tensor]:
    found, waiting = [], [*values]
    for each in waiting:
        if isinstance(each, Tensor):
            found.append(each)
        elif isinstance(each, tuple | list):
            waiting += each
        elif type(each) is dict:
            waiting += each.values()
    return found


def _require_dense_on_the_cpu(tensors: Sequence[Tensor]) -> None:
    for each in tensors:
        if not each.is_cpu or each.layout is not torch.strided:
            conversions.check_place(each.device, each.layout)


def _written(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    schema = func._schema
    if not (schema.is_mutable or "batch_norm" in schema.name):
        return
    given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
    for each in schema.arguments:
        is_updated = each.name in _STATISTICS and given.get("training")
        if is_updated or (each.alias_info and each.alias_info.is_write):
            yield from tensors_in(given.get(each.name))


def _memory_of(tensor: Tensor) -> int:
    address: int = tensor.untyped_storage()._cdata
    return address


def _write_back(tensor: Tensor, numbers: Tensor) -> None:
    tensor.data.copy_(numbers)
