"""`xp`'s transforms on PyTorch, which has two machineries: `torch.autograd` and `torch.func`."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

from gradmark.backends.adapter import Arrays, UnsupportedError
from gradmark.backends.xp import transforms
from gradmark.backends.xp.transforms import Ruled
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Namespace

_NOTHING = "no output"


def needs_func() -> bool:
    """`torch.autograd` accepts more code, but cannot run under a compiler or a transform."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def tracked(arrays: Arrays) -> Arrays:
    """Each as a node of its own, so that an inner derivative is not confused with an outer one."""
    return tuple(
        _alias(array) if is_followed(array) else torch.nn.Parameter(array)
        for array in arrays  # a network expects that class
    )


def _alias(array: Tensor) -> Any:
    """A view would get a new node, and lose its earlier uses, when `max_norm` writes into it."""
    return torch.ops.aten._unsafe_view.default(array, array.shape)


def is_followed(array: Tensor) -> bool:
    """Whether an outer derivative is being taken through it."""
    return array.grad_fn is not None or isinstance(array, torch.nn.Parameter)


def pull_back(value: Any, leaves: Arrays, cotangent: Any = None, **options: bool) -> Arrays:
    if isinstance(value, tuple):
        live = [at for at, each in enumerate(value) if each.requires_grad]
        value, cotangent = [value[at] for at in live], [cotangent[at] for at in live]
    if not (value if isinstance(value, list) else value.requires_grad):  # it depends on none
        return tuple(torch.zeros_like(leaf) for leaf in leaves)
    return torch.autograd.grad(value, leaves, cotangent, materialize_grads=True, **options)


def backward_pass_for(value: Any) -> Function:
    """A reentrant checkpoint refuses `torch.autograd.grad`, or hides its parameters from it."""
    nodes, seen = [getattr(value, "grad_fn", None)], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            if node.name() == "CheckpointFunctionBackward":
                return _accumulating_pull_back
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
    return pull_back


def _accumulating_pull_back(value: Any, leaves: Arrays, cotangent: Any) -> Arrays:
    value.backward(cotangent)
    gradients = tuple(torch.zeros_like(x) if x.grad is None else x.grad for x in leaves)
    for leaf in leaves:
        leaf.grad = None
    return gradients


def reverse_grad(f: Function, x: Tree, *args: Any) -> Tree:
    if needs_func():
        return torch.func.grad(f)(x, *args)
    with torch.enable_grad():
        leaves = tracked(tuple(trees.leaves(x)))
        value = f(trees.rebuild(x, leaves), *args)
        return trees.rebuild(x, pull_back(value, leaves, create_graph=True))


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

    def step(carry: Tree, x: Tree) -> tuple[Tree, Tree]:  # it allows no aliases, and no None
        carry, y = f(carry, None if xs is None else x)
        outputs = carry, {_NOTHING: torch.zeros(())} if y is None else y
        return trees.map_leaves(torch.clone, outputs)  # type: ignore[no-any-return]

    _allow_scalar_outputs()
    steps = torch.zeros(transforms.scan_length(xs, length)) if xs is None else xs
    init = trees.map_leaves(lambda leaf: xp.asarray(leaf).clone(), init)
    carry, ys = torch._higher_order_ops.scan(step, init, steps, reverse=reverse)
    return carry, None if isinstance(ys, dict) and _NOTHING in ys else ys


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

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        return _by_rule(ctx.ruled, ctx.ruled.forward(ctx.saved_tensors)[1], cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Any:
        raise UnsupportedError("xp.custom_vjp gives no rule for forward mode: use reverse mode")


def _detached(leaf: Any) -> Any:
    return leaf.detach() if isinstance(leaf, Tensor) else leaf


def _by_rule(ruled: Ruled, residuals: Tree, cotangents: Arrays) -> tuple[Any, ...]:
    return None, *ruled.backward(residuals, cotangents[0] if len(cotangents) == 1 else cotangents)


def attach(ruled: Ruled, leaves: list[Any]) -> Tree:
    if torch._C._are_functorch_transforms_active():
        value = _CustomUnderFunc.apply(ruled, *map(torch.as_tensor, leaves))
    elif any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves):
        # A masked loop's guard sees the arguments of torch's functions, but not those of `apply`.
        if torch.compiler.is_compiling():
            leaves = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        value = _Custom.apply(ruled, *leaves)
    else:
        return ruled.value(leaves)
    if not isinstance(value, Tensor | tuple):
        raise UnsupportedError(
            "PyTorch follows only an array, or a tuple of them, out of an xp.custom_vjp: return one"
        )
    return value


MEMBERS: dict[str, Any] = {
    "vmap": lambda f, in_axes=0, out_axes=0: torch.func.vmap(
        f, tuple(in_axes) if isinstance(in_axes, list) else in_axes, out_axes
    ),
    "checkpoint": checkpoint,
    "stop_gradient": lambda x: trees.map_leaves(_detached, x),
    "custom_vjp": partial(transforms.CustomVjp, attach),
}
