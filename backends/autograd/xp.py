"""`xp` on autograd: its own functions, and spellings that it can differentiate for the others."""

import math
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defjvp, defvjp, primitive
from autograd.scipy import special
from autograd.tracer import isbox
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gradmark.backends.autograd import extras, transforms
from gradmark.backends.autograd.rules import add_forward_rules
from gradmark.backends.numpy import xp as numpy_xp
from gradmark.backends.xp import names, namespace, windows
from gradmark.backends.xp.transforms import CustomVjp, eager_switch
from gradmark.problems.types import Array

# autograd has these, but cannot differentiate them in every mode.
_BETTER_DERIVED = """
    hypot copysign cumprod cumulative_sum cumulative_prod matrix_transpose unstack broadcast_arrays
    meshgrid diagonal vecdot cross linalg.diagonal linalg.trace linalg.vector_norm
    linalg.matrix_norm linalg.matrix_power linalg.eigvalsh linalg.svdvals
""".split()


def broadcast_to(array: Array, shape: Any) -> Array:
    shape = tuple(np.atleast_1d(shape))
    if anp.shape(array) == shape:
        return array
    # autograd's rule cannot add axes.
    padded = (1,) * (len(shape) - anp.ndim(array)) + anp.shape(array)
    return anp.broadcast_to(anp.reshape(array, padded), shape)


def _broadcasting(function: Any) -> Any:
    """For functions whose rules forget to undo broadcasting."""

    def broadcast(*operands: Array) -> Array:
        shape = np.broadcast_shapes(*map(anp.shape, operands))
        return function(*(broadcast_to(x, shape) if isbox(x) else x for x in operands))

    return broadcast


def take(a: Array, indices: Array, axis: int | None = None) -> Array:
    if isbox(indices) and not transforms.is_differentiated(a):  # in a search for a pattern
        return anp.take(a, indices, axis)
    if not isbox(a):
        return np.take(a, indices, axis)
    if axis is None:
        return anp.ravel(a)[indices]
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), indices)]


def take_along_axis(arr: Array, indices: Array, axis: int = -1) -> Array:
    grid = list(np.indices(arr.shape, sparse=True))
    grid[axis] = indices
    return arr[tuple(grid)]


def flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


def sort(a: Array, axis: int | None = -1) -> Array:
    a, axis = (anp.ravel(a), 0) if axis is None else (a, axis)
    return take_along_axis(a, anp.argsort(a, axis), axis)


def clip(a: Array, min: Array = None, max: Array = None) -> Array:
    if min is not None and max is not None and not (isbox(min) or isbox(max)):
        return anp.clip(a, min, max)
    a = a if min is None else anp.maximum(a, min)
    return a if max is None else anp.minimum(a, max)


def astype(x: Array, dtype: Any) -> Array:
    """autograd would try to differentiate a cast to integers."""
    return (x if np.dtype(dtype).kind in "fc" else transforms.stop_gradient(x)).astype(dtype)


def asarray(a: Any, dtype: Any = None) -> Array:
    if isinstance(a, list | tuple):
        a = anp.array(a)
    if isbox(a):
        return a if dtype is None else astype(a, dtype)
    return np.asarray(a, dtype)


def var(
    a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False, correction: int = 0
) -> Array:
    ddof = ddof or correction
    if not isinstance(axis, tuple):
        return anp.var(a, axis, ddof=ddof, keepdims=keepdims)
    # Its forward rule fails over several axes.
    centred = a - anp.mean(a, axis, keepdims=True)
    count = math.prod(a.shape[each] for each in axis)
    return anp.sum(centred * centred, axis, keepdims=keepdims) / (count - ddof)


def std(a: Array, axis: Any = None, *, correction: int = 0, **options: Any) -> Array:
    if correction:
        options["ddof"] = correction
    return anp.std(a, axis, **options)


def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    # Its rules know neither keepdims, nor negative axes, nor these orders.
    of_vectors = isinstance(axis, int) or (axis is None and x.ndim == 1)
    if of_vectors and ord in (1, math.inf):
        return (anp.sum if ord == 1 else anp.max)(anp.abs(x), axis, keepdims=keepdims)
    if isinstance(axis, tuple):
        axis = normalize_axis_tuple(axis, x.ndim)
    norms = anp.linalg.norm(x, ord, axis)
    return _kept(norms, x, axis) if keepdims else norms


def logsumexp(a: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return _logsumexp(a, axis, keepdims)


_logsumexp = primitive(numpy_xp.logsumexp)


def _kept(reduced: Array, a: Array, axis: Any) -> Array:
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return anp.reshape(reduced, [1 if each in axes else n for each, n in enumerate(a.shape)])


defvjp(
    _logsumexp,
    lambda ans, a, axis, _: lambda g: _kept(g, a, axis) * anp.exp(a - _kept(ans, a, axis)),
)
defjvp(
    _logsumexp,
    lambda g, ans, a, axis, keepdims: anp.sum(
        g * anp.exp(a - _kept(ans, a, axis)), axis=axis, keepdims=keepdims
    ),
)


def scatter_add(target: Array, index: Array, values: Array) -> Array:
    shape = (*np.shape(index), *target.shape[1:])
    return _scatter_add(target, index, broadcast_to(values, shape))


_scatter_add = primitive(numpy_xp.scatter_add)
defvjp(
    _scatter_add,
    lambda ans, target, index, values: lambda g: g,
    None,
    lambda ans, target, index, values: lambda g: take(g, index, 0),
)
defjvp(
    _scatter_add,
    lambda g, ans, target, index, values: g,
    None,
    lambda g, ans, target, index, values: _scatter_add(anp.zeros_like(ans), index, g),
)


def make(dtype: str) -> namespace.Xp:
    replaced = [
        broadcast_to,
        take,
        take_along_axis,
        flip,
        sort,
        clip,
        var,
        std,
        logsumexp,
        scatter_add,
    ]
    members = namespace.members_of(anp) | namespace.members_of(np, names.DTYPES)
    members |= namespace.members_of(special, names.SPECIAL) | dict.fromkeys(_BETTER_DERIVED)
    members |= {function.__name__: function for function in replaced}
    members |= {
        "asarray": asarray,
        "array": asarray,
        "astype": astype,
        "linalg.norm": norm,
        "positive": lambda x: x,
        "where": _broadcasting(anp.where),
        "checkpoint": transforms.checkpoint,
        "stop_gradient": transforms.stop_gradient,
        "custom_vjp": partial(CustomVjp, transforms.attach),
    }
    members |= extras.MEMBERS
    add_forward_rules()
    xp = namespace.make_xp("autograd", members=numpy_xp.in_dtype(members, dtype))
    vars(xp).update(
        while_loop=partial(transforms.while_loop, xp),
        switch=partial(eager_switch, xp),
        checks_indices=True,
    )
    vars(xp).update({function.__name__: partial(function, xp) for function in windows.FUNCTIONS})
    return xp
