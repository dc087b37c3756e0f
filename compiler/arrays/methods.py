"""NumPy's functions by their names, which a tensor's operators and methods call too."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradmark.compiler.arrays import (
    cumulative,
    functions,
    indexing,
    products,
    refusals,
    shaping,
    tensors,
)
from gradmark.compiler.arrays.node import METHODS
from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.arrays.tensors import apply, as_tensor, cast, reduce

_COMPOSED = """
    power sign floor_divide remainder reciprocal logit xlogy squeeze logaddexp logsumexp softmax
    log_softmax mean var prod clip expand_dims moveaxis flip roll diff
""".split()


def _on_booleans(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*values: Any) -> Any:
        if any(as_tensor(each).kind != "bool" for each in values):
            refusals.refuse("bitwise operations on integers")
        return function(*values)

    return checked


BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: partial(tensors.apply, name) for name in OPERATIONS},
    **{name: getattr(functions, name) for name in _COMPOSED},
    **{op: partial(reduce, op) for op in ("sum", "max", "min")},
    **dict.fromkeys(["positive", "real", "conj"], as_tensor),
    "abs": partial(apply, "absolute"),
    **{op: partial(functions.to_whole, op) for op in ("floor", "ceil", "trunc")},
    "round": functions.rounded,
    "square": lambda x: x * x,
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "bitwise_and": _on_booleans(partial(apply, "logical_and")),
    "bitwise_or": _on_booleans(partial(apply, "logical_or")),
    "bitwise_xor": _on_booleans(partial(apply, "not_equal")),
    "invert": _on_booleans(partial(apply, "logical_not")),
    "std": lambda *args, **kwargs: apply("sqrt", functions.var(*args, **kwargs)),
    "any": lambda a, axis=None, keepdims=False: reduce("sum", a != 0, axis, keepdims) > 0,
    "all": lambda a, axis=None, keepdims=False: reduce("sum", a == 0, axis, keepdims) == 0,
    "argmax": partial(functions.arg_extreme, "max"),
    "argmin": partial(functions.arg_extreme, "min"),
    "linalg.norm": functions.norm,
    "ravel": lambda a: a.flatten(),
    "swapaxes": lambda a, axis1, axis2: indexing.transpose(
        a, np.empty(range(a.ndim)).swapaxes(axis1, axis2).shape
    ),
    "stack": tensors.stack,
    "outer": lambda a, b: tensors.reshape(a, (-1, 1)) * tensors.reshape(b, -1),
    "tril": lambda m, k=0: functions.where(
        functions.above_diagonal(*m.shape[-2:]) <= k, m, cast(0, m.dtype)
    ),
    "triu": lambda m, k=0: functions.where(
        functions.above_diagonal(*m.shape[-2:]) >= k, m, cast(0, m.dtype)
    ),
    "astype": cast,
    "cumsum": cumulative.cumsum,
    "cumprod": cumulative.cumprod,
    "reshape": tensors.reshape,
    "unstack": tensors.unstack,
    "subscript": indexing.subscript,
    "take": indexing.take,
    "transpose": indexing.transpose,
    "matrix_transpose": indexing.matrix_transpose,
    "matmul": products.matmul,
    "dot": products.dot,
    "diagonal": shaping.diagonal,
    "trace": shaping.trace,
    "repeat": shaping.repeat,
}
METHODS.update(BY_NAME)
