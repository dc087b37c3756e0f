"""`xp`'s transforms on PyTorch, both under `torch.autograd` and under `torch.func`."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.types import Arrays
from gradmark.backends.xp import transforms
from gradmark.backends.xp.transforms import Ruled
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Namespace

_NOTHING = "no output"


def checkpoint(f: Function) -> Function:
    return partial(
        torch.utils.checkpoint.checkpoint, f, use_reentrant=False, preserve_rng_state=False
    )


def scan(
    xp: Namespace,
    f: Function,
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """Eager PyTorch's loop is Python's. A compiler would unroll that, so it gets torch's scan."""
    if not torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return transforms.scan(xp, f, init, xs, length, reverse)

    init = trees.map_leaves(xp.asarray, init)

    def step(carry: list[Tensor], x: Tree) -> Any:  # it allows no aliases, and no None
        state, y = f(_state_like(init, carry), None if xs is None else x)
        outputs = (
            _as_floats(trees.leaves_like(init, state)),
            {_NOTHING: torch.zeros(())} if y is None else y,
        )
        return trees.map_leaves(torch.clone, outputs)

    _allow_scalar_outputs()
    steps = torch.zeros(transforms.scan_length(xs, length)) if xs is None else xs
    first = [leaf.clone() for leaf in _as_floats(trees.leaves(init))]
    carry, ys = torch._higher_order_ops.scan(step, first, steps, reverse=reverse)
    return _state_like(init, carry), None if isinstance(ys, dict) and _NOTHING in ys else ys


def _is_whole(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex())


def _as_floats(state: list[Tensor]) -> list[Tensor]:
    """torch's scan cannot reverse a state that is empty, or that has an integer in it."""
    return [x.double() if _is_whole(x) else x for x in state] or [torch.zeros(())]


def _state_like(init: Tree, carry: list[Tensor]) -> Tree:
    pairs = zip(trees.leaves(init), carry, strict=False)
    return trees.rebuild(init, [x.to(like.dtype) if _is_whole(like) else x for like, x in pairs])


def _allow_scalar_outputs() -> None:
    """Inductor reads a scan's counter as a scalar. Only this graph may, as the setting for all
    would change what becomes of users' own `item` calls."""
    mode = torch._guards.TracingContext.get().fake_mode
    assert mode and mode.shape_env
    mode.shape_env.settings = replace(mode.shape_env.settings, allow_scalar_outputs=True)


# As torch.compiler.assume_constant_result does, which would import the compiler for eager cells.
vars(_allow_scalar_outputs)["_dynamo_marked_constant"] = True


class _Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ruled: Ruled, *leaves: Any) -> Any:
        ctx.ruled, ctx.leaves = ruled, leaves
        value, residuals = ruled.forward(leaves)
        ctx.residuals = trees.map_leaves(_detached, residuals)  # or the value would hold itself
        return value

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        # Under another derivative, the residuals must be traced too.
        again = torch.is_grad_enabled() and not torch.compiler.is_compiling()
        residuals = ctx.ruled.forward(ctx.leaves)[1] if again else ctx.residuals
        return _by_rule(ctx.ruled, residuals, cotangents)


class _CustomUnderFunc(torch.autograd.Function):
    """torch.func can keep only inputs and outputs, so the residuals are made again."""

    generate_vmap_rule = True

    @staticmethod
    def forward(ruled: Ruled, *leaves: Any) -> Any:
        return ruled.value(leaves)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.ruled = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        return _by_rule(ctx.ruled, ctx.ruled.forward(ctx.saved_tensors)[1], cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Any:
        return ctx.ruled.tangents(ctx.saved_tensors, tangents[1:])


def _detached(leaf: Any) -> Any:
    return leaf.detach() if isinstance(leaf, Tensor) else leaf


def _requires_grad(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.requires_grad


def _by_rule(ruled: Ruled, residuals: Tree, cotangents: Arrays) -> tuple[Any, ...]:
    return None, *ruled.backward(residuals, cotangents[0] if len(cotangents) == 1 else cotangents)


def attach(ruled: Ruled, leaves: list[Any]) -> Tree:
    if torch._C._are_functorch_transforms_active():
        value = _CustomUnderFunc.apply(ruled, *map(torch.as_tensor, leaves))
    elif torch.is_grad_enabled() and any(map(_requires_grad, leaves)):
        # A masked loop's guard sees the arguments of torch's functions, but not those of `apply`.
        if torch.compiler.is_compiling():
            leaves = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        value = _Custom.apply(ruled, *leaves)
    else:
        return ruled.value(leaves)
    if not isinstance(value, Tensor | tuple):
        raise UnsupportedError(Diagnostic("torch-rule-returns-tree", transform="xp.custom_vjp"))
    return value


MEMBERS: dict[str, Any] = {
    "vmap": lambda f, in_axes=0, out_axes=0: torch.func.vmap(
        f, tuple(in_axes) if isinstance(in_axes, list) else in_axes, out_axes
    ),
    "checkpoint": checkpoint,
    "stop_gradient": lambda x: trees.map_leaves(_detached, x),
    "custom_vjp": partial(transforms.CustomVjp, attach),
}
