"""One run of the function, as it is, that tells what it reads and does, and leaves no mark."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from gradmark.acceleration.state.snapshot import Snapshot
from gradmark.acceleration.state.watching import snapshot_of
from gradmark.acceleration.torch import effects, trees
from gradmark.acceleration.torch.calls import Call, Guard, kinds_of, private_copy, ties_of
from gradmark.acceleration.torch.results import Result, result_of
from gradmark.compiler.arrays.refusals import refuse
from gradmark.compiler.errors import UnsupportedError


@dataclass(frozen=True)
class Rehearsal:
    """Its positions are among the guard's inputs: the call's tensors, and then the outside ones."""

    guard: Guard
    used: Sequence[int]  # of each tensor that is used, the first
    marks: Sequence[int]  # the arguments that the function makes require a gradient
    result: Result
    needs_leaves: bool  # it looks at how its inputs were made, as `autograd.grad` does
    has_effects: bool  # it draws random numbers, or writes to one of its inputs
    has_large_products: bool
    calls: int  # of PyTorch


def rehearse(f: Callable[..., Any], call: Call) -> Rehearsal:
    """It raises UnsupportedError if no program could stand for the call."""
    if any(not name.startswith("_") for each in call.tensors for name in vars(each)):
        refuse("a tensor among the arguments that has attributes of your own")
    run = _Run(f, call)
    snapshot = snapshot_of(f, call.objects, {}, run)
    outside = snapshot.read(call.objects, {})
    if outside is None:
        raise UnsupportedError("what the function reads has changed while it ran")
    result = result_of(run.returned, [*run.arguments, *outside])
    del run.returned  # its graph would keep alive the foreign tensors that the call has made
    seen = [id(each) for each in (*run.arguments, *outside)]
    if not run.returned_variables.issubset(seen):
        refuse("a result that the function itself has made require a gradient")
    for reference, line in run.operations.foreign.values():
        tensor = reference()
        if tensor is not None and id(tensor) not in seen:
            refuse("a tensor that comes from outside by a way that cannot be followed", line)
    marked = {*map(id, run.calls.marked)}
    if not marked.isdisjoint(map(id, outside)):
        refuse("a change to the requires_grad of a tensor from outside the function")
    _require_copies_to_serve(call, snapshot, outside)
    inputs = [*call.tensors, *outside]
    ties = ties_of(inputs)
    touched = run.calls.touched | run.operations.foreign.keys()
    return Rehearsal(
        Guard(snapshot, kinds_of(outside), ties),
        used=sorted({ties[at] if ties else at for at, it in enumerate(seen) if it in touched}),
        marks=[at for at, it in enumerate(seen) if it in marked],
        result=result,
        needs_leaves=run.calls.reads_history,
        has_effects=run.operations.draws or run.operations.writes,
        has_large_products=run.operations.has_large_products,
        calls=run.calls.count,
    )


def _require_copies_to_serve(call: Call, snapshot: Snapshot, outside: Sequence[Tensor]) -> None:
    """The function is examined on copies of its tensors and their containers."""
    if not snapshot.identified:
        return
    args, kwargs = call.arguments(call.tensors)
    forms = [trees.Leaves().flatten(each) for each in (*args, *kwargs.values())]
    known = {*map(id, outside)}
    copied = trees.containers_in(forms) | {type(it) for it in call.tensors if id(it) in known}
    for kind, line in snapshot.identified.items():
        if kind in copied:
            refuse(f"a test of which {kind.__name__} an argument is, by `is` or `id`", line)


class _Run:
    """The value and the gradient, since a custom rule may read the state too."""

    def __init__(self, f: Callable[..., Any], call: Call) -> None:
        self._f, self._call = f, call

    def __call__(self) -> None:
        copies = {id(it): private_copy(it, it.requires_grad) for it in self._call.tensors}
        self.arguments = [copies[id(each)] for each in self._call.tensors]
        with ExitStack() as undoing:
            self.operations = effects.Operations(undoing)
            self.calls = effects.Calls(self.operations)
            undoing.callback(self._unmark)
            undoing.callback(torch.set_grad_enabled, torch.is_grad_enabled())
            undoing.callback(torch.set_default_dtype, torch.get_default_dtype())
            with self.operations:
                outputs = self._forward()
                self.operations.is_forward = False
                self._backward(outputs)
            self.operations.require_no_seeding()

    def _forward(self) -> list[Tensor]:
        args, kwargs = self._call.arguments(self.arguments)
        before = Call(args, kwargs)
        with self.calls:
            result = self._f(*args, **kwargs)
        after = Call(args, kwargs)
        if after.form != before.form or _leaf_ids(after) != _leaf_ids(before):
            refuse("a change to a list, a dict or a dataclass among the arguments")
        if after.settings != before.settings:
            refuse("a lasting change to the grad mode or to another setting of PyTorch")
        self.returned, outputs = result, trees.tensors_of(result)
        self.returned_variables = {id(it) for it in outputs if it.requires_grad and it.is_leaf}
        self.calls.touched.update(map(id, outputs))
        return outputs

    def _backward(self, outputs: Sequence[Tensor]) -> None:
        read = [reference() for reference, _ in self.operations.foreign.values()]
        variables = [each for each in read if each is not None and each.requires_grad]
        moving = [each for each in outputs if each.requires_grad]
        if not (torch.is_grad_enabled() and moving and variables):
            return
        # The race differentiates for the outside tensors themselves, and so does this.
        if any(each._backward_hooks or each.retains_grad for each in variables):
            refuse("a hook on the gradient of a tensor from outside the function")
        outside = [it for it in variables if not any(it is own for own in self.arguments)]
        if len(outside) > 1 and not all(each.is_leaf for each in outside):
            refuse("outside tensors that may be computed from each other: pass them as arguments")
        if _has_a_custom_rule(moving):
            torch.autograd.grad([each.sum() for each in moving], variables, allow_unused=True)

    def _unmark(self) -> None:
        for each in reversed(self.calls.marked):
            if each.is_leaf:
                each.requires_grad_(not each.requires_grad)


def _has_a_custom_rule(outputs: Sequence[Tensor]) -> bool:
    waiting: list[Any] = [each.grad_fn for each in outputs]
    seen = {None}
    for node in waiting:
        if node not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
    return any(issubclass(kind, BackwardCFunction) for kind in {*map(type, seen)})


def _leaf_ids(call: Call) -> list[int]:
    return [id(each) for each in (*call.tensors, *call.objects)]
