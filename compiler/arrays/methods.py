"""What a tensor's operators and methods call. These functions are themselves made of tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gradmark.compiler.arrays import cumulative, functions, indexing, products, shaping, tensors
from gradmark.compiler.arrays.node import METHODS
from gradmark.compiler.arrays.operations import OPERATIONS

BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: partial(tensors.apply, name) for name in OPERATIONS},
    **functions.COMPOSED,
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
