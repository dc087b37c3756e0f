"""The `xp` that traces a loss into tensors."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.numpy import xp as numpy_xp
from gradmark.backends.xp import names, namespace, transforms
from gradmark.compiler.arrays import dtypes, functions, indexing, rules, symbolic, tensors
from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.arrays.tensors import Tensor, as_tensor
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees

MAX_LOOP_STEPS = 32


def vmap(f: Function, in_axes: Any = 0, out_axes: int = 0) -> Function:
    """`f` is traced once, on a row whose position stays open."""

    def mapped(*args: Any) -> Any:
        row, lengths = Tensor("row", (), (), dtypes.INT64), []

        def row_of(leaf: Any, axis: int | None) -> Any:
            if axis is None:
                return leaf
            lengths.append(leaf.shape[axis])
            return indexing.take(leaf, row, axis)

        def stacked(leaf: Any) -> Any:
            if any(each != lengths[0] for each in lengths):
                raise ValueError(f"xp.vmap is given axes of the lengths {lengths}")
            x = as_tensor(leaf)
            rows = Tensor("vmap", (x, row), (lengths[0], *x.shape), x.dtype)
            return functions.moveaxis(rows, 0, out_axes)

        rows = map(row_of, trees.leaves(args), transforms.axes_of_leaves(in_axes, args))
        return trees.map_leaves(stacked, f(*trees.rebuild(args, [*rows])))

    return mapped


def while_loop(cond: Function, body: Function, init: Any, max_steps: int | None = None) -> Any:
    """Every step is written out."""
    if max_steps is None or max_steps > MAX_LOOP_STEPS:
        tensors.refuse(f"xp.while_loop without a max_steps of {MAX_LOOP_STEPS} or less")
    return transforms.masked_while_loop(
        XP, partial(transforms.scan, XP), cond, body, init, max_steps
    )


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return tensors.broadcast_to(asarray(fill_value, dtype), shape)


def asarray(value: Any, dtype: Any = None) -> Tensor:
    return tensors.cast(value, as_tensor(value).dtype if dtype is None else dtype)


def arange(*span: Any, dtype: Any = None) -> Tensor:
    start, stop, step = (0, *span, 1) if len(span) == 1 else (*span, 1)[:3]
    is_whole = all(isinstance(symbolic.value_of(it), int) for it in (start, stop, step))
    count = -((start - stop) // step) if is_whole else math.ceil((stop - start) / step)
    return asarray(tensors.iota(count) * step + start, dtype)


def _stop_gradient(leaf: Any) -> Any:
    is_moving = isinstance(leaf, Tensor) and leaf.kind == "float"
    return tensors.apply("stop_gradient", leaf) if is_moving else leaf


def _or_numpy(traced: Function, plain: Function | None) -> Function:
    """What involves no input is a constant, and Python may want its value."""

    def either(*args: Any, **kwargs: Any) -> Any:
        if plain and not tensors.holds_a_tensor([*args, *kwargs.values()]):
            return plain(*args, **kwargs)
        return traced(*args, **kwargs)

    return either


def _refusing(name: str) -> Function:
    return lambda *args, **kwargs: tensors.refuse(f"xp.{name}")


def _make() -> namespace.Xp:
    members: dict[str, Any] = {name: partial(tensors.apply, name) for name in OPERATIONS}
    own: Sequence[Function] = (
        *(tensors.reshape, tensors.broadcast_to, tensors.concatenate, tensors.unstack),
        *(indexing.subscript, indexing.take, indexing.take_along_axis, indexing.transpose),
        *(indexing.einsum, indexing.matmul, indexing.dot, indexing.tensordot, asarray),
    )
    members |= {each.__name__: each for each in own} | functions.COMPOSED | {"array": asarray}
    members |= {name: _refusing(name) for name in ("cumprod", "cumulative_prod", "scan")}
    plain = vars(numpy_xp.make("float64"))
    members = {name: _or_numpy(each, plain.get(name)) for name, each in members.items()}
    members |= {
        "full": full,
        "zeros": lambda shape, dtype=None: full(shape, 0.0, dtype),
        "ones": lambda shape, dtype=None: full(shape, 1.0, dtype),
        "full_like": lambda a, fill_value, dtype=None: full(a.shape, fill_value, dtype or a.dtype),
        "zeros_like": lambda a, dtype=None: full(a.shape, 0, dtype or a.dtype),
        "ones_like": lambda a, dtype=None: full(a.shape, 1, dtype or a.dtype),
        "eye": lambda N, M=None, k=0, dtype=None: asarray(
            functions.above_diagonal(N, N if M is None else M) == k,
            dtype or dtypes.default_for("float"),
        ),
        "arange": arange,
        "linspace": np.linspace,
        "vmap": vmap,
        "while_loop": while_loop,
        "checkpoint": lambda f: f,
        "custom_vjp": rules.custom_vjp,
        "stop_gradient": partial(trees.map_leaves, _stop_gradient),
    }
    return namespace.make_xp(
        "numba-fused", members=namespace.members_of(np, names.DTYPES) | members
    )


XP: Any = _make()
