"""`xp.while_loop` on PyTorch. Where Python cannot branch, every step is taken under a mask."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.torch.limits import BATCH_OF_CONDITIONS
from gradmark.backends.xp import transforms
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Namespace

MAX_UNROLLED_STEPS = 8

# As torch.compiler.assume_constant_result does, which would import the compiler for eager cells.
vars(transforms.meet_bounded_loop)["_dynamo_marked_constant"] = True


def while_loop(
    xp: Namespace, cond: Function, body: Function, init: Tree, max_steps: int | None = None
) -> Tree:
    """Python's loop stops in time, but cannot be compiled whole or have a batch of conditions."""
    if max_steps is not None and torch.compiler.is_compiling():
        return _compiled(xp, cond, body, init, max_steps)
    try:
        return transforms.while_loop(xp, cond, body, init, max_steps)
    except RuntimeError as error:
        if max_steps is None or not re.search(BATCH_OF_CONDITIONS, str(error)):
            raise
        return _batched(xp, cond, body, init, max_steps)
    except UnsupportedError:  # a search for a pattern may not ask about values either
        if max_steps is None:
            raise
        return transforms.masked_while_loop(xp, xp.scan, cond, body, init, max_steps)


def _batched(xp: Namespace, cond: Function, body: Function, init: Tree, max_steps: int) -> Tree:
    starts = _starts(xp, cond, init)
    try:
        all_start = bool(torch.func.debug_unwrap(starts).all())
    except UnsupportedError:
        all_start = False
    if not all_start:
        body = _guarded(body, starts)
    return transforms.masked_while_loop(xp, xp.scan, cond, body, init, max_steps)


def _compiled(xp: Namespace, cond: Function, body: Function, init: Tree, max_steps: int) -> Tree:
    transforms.require_step_count(max_steps)
    start = trees.map_leaves(xp.asarray, init)
    # torch's scan fails on a state with an integer in it, or gives a wrong gradient.
    has_floats_only = all(leaf.is_floating_point() for leaf in trees.leaves(start))
    can_scan = max_steps > MAX_UNROLLED_STEPS and has_floats_only
    run = xp.scan if can_scan else partial(transforms.scan, xp)
    guarded = _guarded(body, _starts(xp, cond, start))
    return transforms.masked_while_loop(xp, run, cond, guarded, start, max_steps)


def _starts(xp: Namespace, cond: Function, init: Tree) -> Tensor:
    """A spare step evaluates the body at `init`, which is safe only if a real step does too."""
    starts: Tensor = xp.asarray(cond(trees.map_leaves(xp.asarray, init)))
    return starts.reshape(())


def _guarded(body: Function, starts: Tensor) -> Function:
    return lambda state: _Guard(starts, trees.leaves(state)).run(body, state)


def _graph_depth() -> int:
    """How many scans, checkpoints and custom rules the compiler is inside."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return len(InstructionTranslator.current_tx().output.tracers)


vars(_graph_depth)["_dynamo_marked_constant"] = True


def _depth() -> int:
    return _graph_depth() if torch.compiler.is_compiling() else 0


class _Guard(TorchFunctionMode):
    """Lets a derivative reach what a body closes over only where the loop starts.

    Elsewhere the body is run outside its domain, and a zero cotangent times a NaN is NaN.
    """

    def __init__(self, starts: Tensor, state: list[Tensor]) -> None:
        super().__init__()
        self._starts, self._depth = starts, _depth()
        self._stand_ins = {leaf: leaf for leaf in state}

    def run(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            with self:
                return f(*args, **kwargs)
        # A scan's body may change nothing outside it, but the guard is gone again by its end.
        allowed: Any = torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer
        allowed(torch.overrides._push_mode, self)
        try:
            return f(*args, **kwargs)
        finally:
            allowed(torch.overrides._pop_mode)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = {name: self._inside(value) for name, value in (kwargs or {}).items()}
        result = func(*self._inside(args), **keywords)
        for made in result if isinstance(result, list | tuple) else [result]:
            if isinstance(made, Tensor):
                self._keep(made, made)
        return result

    def _inside(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)([self._inside(each) for each in value])
        if isinstance(value, partial):  # a scan's body, which torch would run without the guard
            return partial(self.run, value.func, *value.args, **value.keywords)
        if not (isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())):
            return value
        if value in self._stand_ins:
            return self._stand_ins[value]
        if not (value.requires_grad or torch._C._are_functorch_transforms_active()):
            return value
        stand_in = torch.where(self._starts, value, value.detach())
        self._keep(value, stand_in)
        return stand_in

    def _keep(self, value: Tensor, stand_in: Tensor) -> None:
        if _depth() == self._depth:  # an inner graph's tensors must not leave it
            self._stand_ins[value] = stand_in


def switch(xp: Namespace, index: Tensor, branches: Sequence[Function], *operands: Tensor) -> Tree:
    run = transforms.switch if torch.compiler.is_compiling() else transforms.eager_switch
    return run(xp, index, branches, *operands)


def call_if_any(flags: Tensor, action: Callable[[], None]) -> None:
    if torch.func.debug_unwrap(flags).any():  # which has all the rows of a vmap
        action()
