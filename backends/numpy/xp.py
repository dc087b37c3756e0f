"""`xp` on NumPy."""

import contextlib
from functools import partial
from typing import Any

import numpy as np

from gradmark.backends.numpy import extras
from gradmark.backends.xp import names, namespace, transforms
from gradmark.problems.definition import Function
from gradmark.problems.types import Array

_NARROW_ROW = 8

# Imported here, so that a fork server does it once for all its workers.
_SPECIAL: dict[str, Any] = {}
with contextlib.suppress(ImportError):  # a gate's other interpreter need not have SciPy
    import scipy.special

    _SPECIAL = namespace.members_of(scipy.special, names.SPECIAL)


def scatter_add(target: Array, index: Array, values: Array) -> Array:
    # np.add.at is quick in one dimension only, so rows go by column or as flat indices.
    result = np.array(target, order="C")
    rows = result.reshape(len(result), -1)
    width = rows.shape[1]
    shape = (*np.shape(index), *result.shape[1:])
    if np.shape(values) != shape:
        values = np.broadcast_to(values, shape)
    index = np.ravel(index)
    if width <= _NARROW_ROW:
        for column, addends in zip(rows.T, np.reshape(values, (-1, width)).T, strict=True):
            np.add.at(column, index, addends)
    else:
        flat = np.multiply(index[:, None], width, dtype=np.intp) + np.arange(width)
        np.add.at(result.reshape(-1), flat.ravel(), np.ravel(values))
    return result


def logsumexp(a: Array, axis: Any = None, keepdims: bool = False) -> Array:
    # Several times quicker than SciPy's, which also handles weights, signs and complex numbers.
    peak = np.max(a, axis=axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    with np.errstate(divide="ignore"):
        result = np.log(np.sum(np.exp(a - peak), axis=axis, keepdims=True)) + peak
    return result if keepdims else np.squeeze(result, axis)


def in_dtype(members: dict[str, Any], dtype: str) -> dict[str, Any]:
    """Stop Python's floats from becoming float64 arrays, which would promote the whole loss."""
    if dtype == "float64":
        return members

    def from_python(function: Function) -> Function:
        def narrowed(x: Any, *args: Any, **kwargs: Any) -> Array:
            result = function(x, *args, **kwargs)
            is_pythons = isinstance(x, int | float | list | tuple) and not (args or kwargs)
            if is_pythons and getattr(result, "dtype", 0) == np.float64:
                return result.astype(dtype)
            return result

        return narrowed

    converting = {name: from_python(members[name]) for name in [*names.UNARY, "array", "asarray"]}
    converting["mean"] = namespace.floating(members["mean"], dtype)
    return members | converting | namespace.creating(np, np.dtype(dtype))


def make(dtype: str) -> namespace.Xp:
    members = namespace.members_of(np) | _SPECIAL | extras.MEMBERS
    members |= {"scatter_add": scatter_add, "logsumexp": logsumexp}
    members |= {  # nothing is differentiated here
        "checkpoint": lambda f: f,
        "stop_gradient": lambda x: x,
        "custom_vjp": partial(transforms.CustomVjp, transforms.Ruled.value),
    }
    xp = namespace.make_xp("NumPy", members=in_dtype(members, dtype))
    vars(xp).update(switch=partial(transforms.eager_switch, xp), checks_indices=True)
    return xp
