"""Brings operands to one dtype, since TensorFlow's operations refuse to mix them.

The highest kind wins, of booleans, integers, floats and complex numbers. Python's numbers take the
dtype of the arrays beside them, and a float that has no other dtype gets the cell's.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from gradmark.problems.definition import Function

Tensor = Any

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
_DECIDING_KINDS = {"b": "b", "u": "iu", "i": "iu", "f": "f", "c": "fc"}  # for the result's width
_default_float = np.dtype("float64")


def set_default_float(dtype: str) -> None:
    global _default_float
    _default_float = np.dtype(dtype)


def default_float() -> np.dtype[Any]:
    return _default_float


def dtype_of(x: Any) -> np.dtype[Any]:
    if tf.is_tensor(x):
        return np.dtype(str(x.dtype.name))
    if _holds_tensors(x):
        return common_dtype(*x)
    dtype = np.asarray(x).dtype
    if dtype == np.complex128:
        return np.result_type(_default_float, np.complex64)
    return _default_float if dtype == np.float64 else dtype


def common_dtype(*operands: Any) -> np.dtype[Any]:
    dtypes = [dtype_of(each) for each in operands]
    highest = max(dtypes, key=lambda dtype: _KINDS[dtype.kind])
    kinds = _DECIDING_KINDS[highest.kind]
    of_arrays = [
        dtype
        for dtype, operand in zip(dtypes, operands, strict=True)
        if dtype.kind in kinds and not isinstance(operand, int | float | complex)
    ]
    if not of_arrays:
        return highest
    if highest.kind == "c":
        return np.result_type(*of_arrays, np.complex64)
    return np.result_type(*of_arrays)


def asarray(a: Any, dtype: Any = None) -> Tensor:
    """A number goes straight to its dtype: TensorFlow's own conversion rounds it to float32."""
    if dtype is None:
        dtype = dtype_of(a)
    elif dtype is float:
        dtype = _default_float
    if tf.is_tensor(a):
        return tf.cast(a, dtype)
    if _holds_tensors(a):
        return tf.stack([asarray(each, dtype) for each in a])
    return tf.constant(np.asarray(a).astype(dtype))


def promoted(*operands: Any) -> list[Tensor]:
    dtype = common_dtype(*operands)
    return [asarray(each, dtype) for each in operands]


def floating(*operands: Any) -> list[Tensor]:
    """As `promoted`, but booleans and integers become floats."""
    dtype = common_dtype(*operands, 0.0)
    return [asarray(each, dtype) for each in operands]


def counted(a: Any) -> Tensor:
    """Booleans become integers, as for a sum."""
    return asarray(a, common_dtype(a, 0))


def on_promoted(operation: Function) -> Function:
    return lambda *operands: operation(*promoted(*operands))


def on_floats(operation: Function) -> Function:
    return lambda *operands: operation(*floating(*operands))


def is_inexact(x: Any) -> bool:
    return tf.is_tensor(x) and bool(x.dtype.is_floating or x.dtype.is_complex)


def _holds_tensors(x: Any) -> bool:
    return isinstance(x, list | tuple) and any(map(tf.is_tensor, tf.nest.flatten(x)))
