"""The dtypes of tensors. They are NumPy's, except that only a cast makes floats wider."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from gradmark.compiler.arrays.operations import Kind

DType = np.dtype[Any]
BOOL, INT64, UINT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.uint64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_KINDS: dict[str, Kind] = {"b": "bool", "i": "int", "u": "int", "f": "float"}
_KINDS |= {"c": "float", "V": "float"}  # only a lenient reading has these
_real = ContextVar[DType]("real", default=FLOAT64)


@contextmanager
def tracing_in(dtype: str) -> Iterator[None]:
    """The cell's dtype, which floats have unless the loss casts them."""
    token = _real.set(np.dtype(dtype))
    try:
        yield
    finally:
        _real.reset(token)


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype in (FLOAT32, FLOAT64)


def kind_of(dtype: DType) -> Kind:
    return _KINDS[dtype.kind]


def default_for(kind: Kind) -> DType:
    return {"bool": BOOL, "int": INT64, "float": _real.get()}[kind]


def unwidened(dtype: DType) -> DType:
    """For a value that is float64 only because that is NumPy's default."""
    return _real.get() if dtype == FLOAT64 else dtype


def promoted(strong: Sequence[DType], weak: Sequence[DType]) -> DType:
    """`weak` are those of Python's numbers, which adapt to an array."""
    result = _result_type(frozenset(strong), frozenset(weak))
    return result if FLOAT64 in strong else unwidened(result)


@cache
def _result_type(strong: frozenset[DType], weak: frozenset[DType]) -> DType:
    return np.result_type(*strong, *(each.type(0).item() for each in weak))
