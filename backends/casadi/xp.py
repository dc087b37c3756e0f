"""`xp` on CasADi's `MX`. It has no complex numbers, no sorting and no loop without a bound."""

from functools import partial, partialmethod
from typing import Any

import numpy as np

from gradmark.backends.casadi import (
    derivatives,
    elementwise,
    indexing,
    linalg,
    loops,
    products,
    reductions,
    rules,
    shapes,
)
from gradmark.backends.casadi.array import Symbolic, asarray, lacking
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.xp import namespace, transforms
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs.trees import Tree
from gradmark.problems.types import Array, Namespace

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
}
_OPERATORS = {
    "neg": "negative",
    "pos": "positive",
    "abs": "abs",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_BITWISE = {"and": "logical_and", "or": "logical_or", "xor": "not_equal", "invert": "logical_not"}
_METHODS = """
    sum mean prod max min var std all any argmax argmin cumsum cumprod ravel squeeze swapaxes astype
    clip dot diagonal trace take repeat
""".split()


def _converted(a: Any, dtype: Any = None, copy: bool | None = None) -> Symbolic:
    return asarray(a) if dtype is None else elementwise.astype(a, dtype)


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Symbolic:
    return shapes.broadcast_to(_converted(fill_value, dtype), shape)


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Symbolic:
    a = asarray(a)
    return _full(a.shape, fill_value, dtype or a.dtype)


def _constant(function: Function, *args: Any, **kwargs: Any) -> Symbolic:
    return asarray(function(*args, **kwargs))


def _diff(xp: Namespace, a: Array, n: int = 1, axis: int = -1) -> Array:
    rows = xp.moveaxis(a, axis, 0)
    for _ in range(n):
        rows = rows[1:] - rows[:-1]
    return xp.moveaxis(rows, 0, axis)


def _trace(xp: Namespace, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return xp.sum(xp.diagonal(a, offset, axis1, axis2), axis=-1)


def _while_loop(
    xp: Namespace, cond: Function, body: Function, init: Tree, max_steps: int | None = None
) -> Tree:
    if max_steps is None:
        raise UnsupportedError(Diagnostic("casadi-loop-has-no-bound"))
    return transforms.masked_while_loop(xp, loops.scan, cond, body, init, max_steps)


_TAKING_XP: dict[str, Function] = {
    **linalg.FUNCTIONS,
    "diff": _diff,
    "trace": _trace,
    "while_loop": _while_loop,
}
_MEMBERS: dict[str, Any] = {
    **namespace.members_of(np, ["float64", "int32", "int64", "bool"]),
    **elementwise.MEMBERS,
    **shapes.MEMBERS,
    **reductions.MEMBERS,
    **products.MEMBERS,
    **{name: partial(_constant, getattr(np, name)) for name in ("arange", "linspace", "eye")},
    **dict.fromkeys(["asarray", "array"], _converted),
    "full": _full,
    "zeros": lambda shape, dtype=None: _full(shape, 0.0, dtype),
    "ones": lambda shape, dtype=None: _full(shape, 1.0, dtype),
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
    "take": indexing.take,
    "take_along_axis": indexing.take_along_axis,
    "scatter_add": indexing.scatter_add,
    "scan": loops.scan,
    "vmap": loops.vmap,
    "checkpoint": rules.checkpoint,
    "stop_gradient": derivatives.stop_gradient,
    "custom_vjp": partial(transforms.CustomVjp, rules.attach),
}


def make() -> Namespace:
    def with_xp(function: Function) -> Function:
        return lambda *args, **kwargs: function(xp, *args, **kwargs)

    members = _MEMBERS | {name: with_xp(function) for name, function in _TAKING_XP.items()}
    xp = namespace.make_xp("CasADi", members=members)
    for name, method in _methods(xp).items():
        setattr(Symbolic, name, method)
    return xp


def _methods(xp: Namespace) -> dict[str, Any]:
    methods: dict[str, Any] = {name: partialmethod(getattr(xp, name)) for name in _METHODS}
    for operator, name in (_ARITHMETIC | _OPERATORS).items():
        methods[f"__{operator}__"] = partialmethod(getattr(xp, name))
    for operator, name in _ARITHMETIC.items():
        methods[f"__r{operator}__"] = partialmethod(_reflected, getattr(xp, name))
    for operator, name in _BITWISE.items():
        logical = partialmethod(_on_booleans, getattr(xp, name))
        methods[f"__{operator}__"] = methods[f"__r{operator}__"] = logical
    return methods | {
        "__getitem__": indexing.getitem,
        "__iter__": lambda a: iter(shapes.unstack(a)),
        "reshape": lambda a, *shape: shapes.reshape(a, shape[0] if len(shape) == 1 else shape),
        "transpose": lambda a, *axes: shapes.transpose(a, np.ravel(axes).tolist() or None),
        "T": property(shapes.transpose),
        "mT": property(xp.matrix_transpose),
    }


def _reflected(a: Symbolic, function: Function, other: Any) -> Array:
    return function(other, a)


def _on_booleans(a: Symbolic, function: Function, *others: Any) -> Array:
    if any(asarray(each).dtype != bool for each in (a, *others)):
        raise lacking("operations on the bits of integers")
    return function(a, *others)
