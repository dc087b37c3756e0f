"""`xp` on PyTensor. It has no Fourier transforms, since their values are complex."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Variable

from gradmark.backends.pytensor import transforms
from gradmark.backends.pytensor.array import (
    Traced,
    asarray,
    lifted,
    promoted,
    traced,
    variable_of,
    with_shape,
)
from gradmark.backends.xp import namespace
from gradmark.backends.xp.transforms import CustomVjp
from gradmark.problems.definition import Function
from gradmark.problems.types import Array

# PyTensor has these as NumPy does.
_OF_ONE_ARRAY = """
    abs sign reciprocal square sqrt exp exp2 expm1 log log1p log2 log10 floor ceil trunc
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh isfinite isinf isnan
    erf erfc expit gammaln digamma sum mean prod max min var std all any argmax argmin
    cumsum transpose swapaxes moveaxis expand_dims squeeze broadcast_to flip tile repeat
    sort argsort diff diag tril triu
    linalg.inv linalg.pinv linalg.cholesky linalg.det linalg.slogdet linalg.eigh linalg.svd
""".split()
_OF_TWO_ARRAYS = "add maximum minimum arctan2 matmul dot outer tensordot searchsorted".split()


def _logaddexp(x1: Variable, x2: Variable) -> Variable:
    """PyTensor's overflows unless a rewrite finds it, and none does once `exp(0)` is folded."""
    larger, smaller = pt.where(x1 > x2, x1, x2), pt.where(x1 > x2, x2, x1)
    is_same_infinity = pt.isinf(larger) & pt.eq(larger, smaller)
    return larger + pt.softplus(pt.where(is_same_infinity, 0, smaller - larger))


def _logsumexp(a: Variable, axis: Any = None, keepdims: bool = False) -> Variable:
    """With its derivative as a rule. PyTensor's either overflows, or goes through the maximum."""

    def pullback(inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        shares = pt.exp(inputs[0] - pt.expand_dims(outputs[0], axes))
        return [shares * pt.expand_dims(cotangents[0], axes)]

    x = a.type()
    axes = tuple(range(a.ndim)) if axis is None else axis
    result = OpFromGraph([x], [pt.logsumexp(x, axis)], inline=True, pullback=pullback)(a)
    return pt.expand_dims(result, axes) if keepdims else result


def _roll(a: Variable, shift: Any, axis: Any = None) -> Variable:
    """PyTensor's takes one axis, and loses its length."""
    if axis is None:
        return _roll(a.ravel(), np.sum(shift), 0).reshape(a.type.shape)
    for steps, along in np.broadcast(shift, axis):
        before = tuple(slice(None) for _ in range(along % a.ndim))
        cut = int(-steps % a.type.shape[along])
        a = pt.concatenate([a[*before, cut:], a[*before, :cut]], int(along))
    return a


def _shift_halves(sign: int, x: Variable, axes: Any = None) -> Variable:
    axes = np.arange(x.ndim) if axes is None else axes
    return _roll(x, sign * (np.array(x.type.shape)[np.array(axes)] // 2), axes)


def _diagonal(a: Variable, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """In the gradient, a rewrite takes the last two axes for the diagonal's, whichever they are."""
    return pt.diagonal(pt.moveaxis(a, (axis1, axis2), (-2, -1)), offset, a.ndim - 2, a.ndim - 1)


def _norm(x: Variable, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Variable:
    """PyTensor's usual norm goes through complex numbers, and so has no gradient."""
    is_of_vectors = x.ndim == 1 or isinstance(axis, int)
    if ord in (None, "fro") or (ord == 2 and is_of_vectors):
        return pt.sqrt(pt.sum(pt.square(x), axis=axis, keepdims=keepdims))
    return pt.linalg.norm(x, ord, axis, keepdims)


def _solve(a: Variable, b: Variable) -> Variable:
    return pt.linalg.solve(a, b, b_ndim=min(b.ndim, 2))


def _solve_triangular(a: Variable, b: Variable, lower: bool) -> Variable:
    return pt.linalg.solve_triangular(a, b, lower=lower, b_ndim=2)


def _qr(a: Variable, mode: str = "reduced") -> Any:
    return pt.linalg.qr(a, mode={"reduced": "economic", "complete": "full"}.get(mode, mode))


_RENAMED_OF_ONE = {
    "negative": pt.neg,
    "positive": lambda x: x,
    "real": lambda x: x,
    "conj": lambda x: x,
    "round": partial(pt.round, mode="half_to_even"),
    "logical_not": lambda x: pt.eq(x, 0),
    "logit": pt.special.logit,
    "logsumexp": _logsumexp,
    "softmax": pt.special.softmax,
    "log_softmax": pt.special.log_softmax,
    "stable_argsort": partial(pt.argsort, kind="mergesort"),
    "ravel": pt.flatten,
    "roll": _roll,
    "diagonal": _diagonal,
    "trace": lambda a, *args, **kwargs: _diagonal(a, *args, **kwargs).sum(axis=-1),
    "linalg.norm": _norm,
    "fft.fftshift": partial(_shift_halves, 1),
    "fft.ifftshift": partial(_shift_halves, -1),
    "linalg.qr": _qr,
}
_RENAMED_OF_TWO = {
    "subtract": pt.sub,
    "multiply": pt.mul,
    "divide": pt.true_div,
    "floor_divide": pt.floor_div,
    "remainder": pt.mod,
    "power": pt.pow,
    "logaddexp": _logaddexp,
    "equal": pt.eq,
    "not_equal": pt.neq,
    "less": pt.lt,
    "less_equal": pt.le,
    "greater": pt.gt,
    "greater_equal": pt.ge,
    "logical_and": lambda x1, x2: x1.astype("bool") & x2.astype("bool"),
    "logical_or": lambda x1, x2: x1.astype("bool") | x2.astype("bool"),
    "kron": pt.linalg.kron,
    "linalg.solve": _solve,
    "linalg.solve_triangular": _solve_triangular,
}


def where(condition: Array, x: Array, y: Array) -> Traced:
    return traced(pt.where(variable_of(condition), *promoted([x, y])))


def clip(a: Array, min: Array = None, max: Array = None) -> Traced:
    if min is not None:
        a = lifted(pt.maximum, 2)(a, min)
    return asarray(a) if max is None else lifted(pt.minimum, 2)(a, max)


def _indexing(function: Function) -> Function:
    def apply(a: Array, indices: Array, *args: Any, **kwargs: Any) -> Traced:
        operands = variable_of(a), variable_of(indices)
        return traced(function(*operands, *args, **kwargs), operands)

    return apply


def scatter_add(target: Array, index: Array, values: Array) -> Traced:
    operands = variable_of(target), variable_of(index), variable_of(values, target.dtype)
    return traced(pt.inc_subtensor(operands[0][operands[1]], operands[2]), operands)


def update_slice(x: Array, window: Array, starts: Sequence[Array]) -> Traced:
    target, piece = promoted([x, window])
    firsts = [variable_of(start) for start in starts]
    place = [slice(at, at + size) for at, size in zip(firsts, piece.type.shape, strict=True)]
    return with_shape(pt.set_subtensor(target[*place], piece), target.type.shape)


def _joining(function: Function) -> Function:
    def join(arrays: Sequence[Array], axis: int = 0) -> Traced:
        operands = promoted(arrays)
        return traced(function(operands, axis), operands)

    return join


def _hstack(arrays: list[Variable], _: int) -> Variable:
    rows = [pt.atleast_1d(each) for each in arrays]
    return pt.concatenate(rows, 0 if rows[0].ndim == 1 else 1)


def _vstack(arrays: list[Variable], _: int) -> Variable:
    return pt.concatenate([pt.atleast_2d(each) for each in arrays])


def einsum(subscripts: str, *operands: Array) -> Traced:
    variables = promoted(operands)
    return traced(pt.einsum(subscripts, *variables), variables)


def full(shape: Any, fill_value: Array, dtype: Any = None) -> Traced:
    lengths = np.broadcast_shapes(shape)
    return traced(pt.broadcast_to(variable_of(fill_value, dtype), lengths))


def full_like(a: Array, fill_value: Array, dtype: Any = None) -> Traced:
    model = asarray(a)
    return full(model.shape, fill_value, dtype or model.dtype)


def _as_constant(create: Function) -> Function:
    return lambda *args, **kwargs: asarray(create(*args, **kwargs))


def make(dtype: str) -> namespace.Xp:
    of_one = namespace.members_of(pt, _OF_ONE_ARRAY) | _RENAMED_OF_ONE
    of_two = namespace.members_of(pt, _OF_TWO_ARRAYS) | _RENAMED_OF_TWO
    members = {name: lifted(function) for name, function in of_one.items()}
    members |= {name: lifted(function, 2) for name, function in of_two.items()}
    creating = namespace.creating(np, np.dtype(dtype))
    members |= {name: _as_constant(creating[name]) for name in ("eye", "arange", "linspace")}
    members |= namespace.members_of(np, ["float32", "float64", "int32", "int64", "bool"])
    members |= namespace.members_of(
        transforms, ["scan", "while_loop", "vmap", "checkpoint", "stop_gradient"]
    )
    members |= {
        "custom_vjp": partial(CustomVjp, transforms.attach_rule),
        "reshape": lambda a, shape: asarray(a).reshape(shape),
        "where": where,
        "clip": clip,
        "take": _indexing(pt.take),
        "take_along_axis": _indexing(pt.take_along_axis),
        "scatter_add": scatter_add,
        "update_slice": update_slice,
        "concatenate": _joining(pt.concatenate),
        "stack": _joining(pt.stack),
        "hstack": _joining(_hstack),
        "vstack": _joining(_vstack),
        "einsum": einsum,
        "asarray": asarray,
        "array": asarray,
        "astype": asarray,
        "full": full,
        "zeros": lambda shape, dtype=None: full(shape, 0.0, dtype),
        "ones": lambda shape, dtype=None: full(shape, 1.0, dtype),
        "full_like": full_like,
        "zeros_like": lambda a, dtype=None: full_like(a, 0, dtype),
        "ones_like": lambda a, dtype=None: full_like(a, 1, dtype),
    }
    return namespace.make_xp("PyTensor", members=members)
