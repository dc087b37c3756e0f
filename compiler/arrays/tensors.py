"""The basic ways to make a tensor: from numbers, or by one operation on other tensors."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes, symbolic
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import ARITHMETIC, OPERATIONS, Kind
from gradmark.compiler.arrays.refusals import checked, refuse
from gradmark.compiler.arrays.symbolic import Length, agree, value_of

MAX_UNSTACKED = 100_000
# Of a view, for each axis of its source: the view's axis that runs along it, a start and a step.
Cut = tuple[int | None, Any, int]


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if type(value) is float:
        return Tensor("constant", (), (), dtypes.default_for("float"), (value,), is_weak=True)
    if isinstance(value, list | tuple) and holds_a_tensor(value):
        return stack(value)
    array = np.array(value_of(value), order="C")
    dtype = dtypes.unwidened(checked(array.dtype))
    if dtype == dtypes.UINT64 and array.size and array.max() >= 2**63:
        refuse("integers of over 63 bits")
    if not array.shape:
        number = value if isinstance(value, Length) else array.item()
        is_weak = type(value) in (bool, int, float, Length)
        return Tensor("constant", (), (), dtype, (number,), None if is_weak else array, is_weak)
    if array.dtype.kind == "i" and len(array) > 1 and np.array_equal(array, np.arange(array.size)):
        return cast(iota(array.size), dtype)  # which need not be compiled in
    digest = hashlib.sha256(array.tobytes()).hexdigest()
    return Tensor("captured", (), array.shape, dtype, (digest,), array)


def holds_a_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_a_tensor, value))
    return isinstance(value, Tensor | Length)


def argument(position: int, shape: Sequence[Any], dtype: Any, is_variable: bool) -> Tensor:
    dtype = checked(dtype)
    dtype = dtypes.default_for("float") if dtype.kind == "f" else dtype
    return Tensor("argument", (), tuple(shape), dtype, (position,), is_variable=is_variable)


def iota(length: Any) -> Tensor:
    return Tensor("iota", (), (max(length, 0),), dtypes.INT64)


def cast(value: Any, dtype: Any) -> Tensor:
    """As NumPy's `astype`."""
    x = as_tensor(value)
    if x.dtype is dtype and not x.is_weak:
        return x
    dtype = checked(dtype)
    if (number := number_in(x)) is not None and x.dtype != dtype:
        if dtype.kind == "f" and (x.is_weak or x.kind != "float"):
            return Tensor("constant", (), (), dtype, (float(number),))
        if dtype.kind in "iu" and x.kind != "float" and _fits(number, dtype):
            return Tensor("constant", (), (), dtype, (int(number),))
    if x.dtype == dtype:
        return Tensor("constant", (), (), dtype, x.detail) if x.is_weak else x
    if dtype == dtypes.BOOL:
        return apply("not_equal", x, 0)
    if dtype == dtypes.UINT64 and x.dtype.kind not in "bu":
        refuse("a cast to uint64")
    if x.kind == "float" and dtype.kind in "iu" and dtype.itemsize < 8 and dtype != np.uint32:
        # C leaves a float that is out of range undefined. This is what x86 makes of it.
        x = apply("where", abs(x) < 2.0**31, cast(x, dtypes.INT64), -(2**31))
    return Tensor(f"to_{dtypes.kind_of(dtype)}", (x,), x.shape, dtype)


def _fits(number: int, dtype: DType) -> bool:
    return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def number_in(x: Tensor) -> Any:
    """Of a constant that does not depend on a length; otherwise None."""
    return x.detail[0] if x.op == "constant" and not isinstance(x.detail[0], Length) else None


def convert(value: Any, kind: Kind) -> Tensor:
    x = as_tensor(value)
    return x if x.kind == kind else cast(x, dtypes.default_for(kind))


def common_dtype(*values: Any) -> DType:
    given = [*map(as_tensor, values)]
    strong = [x.dtype for x in given if not x.is_weak]
    weak = [x.dtype for x in given if x.is_weak]
    return dtypes.promoted(strong, weak)


def apply(op: str, *values: Any) -> Tensor:
    operation, given = OPERATIONS[op], [*map(as_tensor, values)]
    tests = [convert(given.pop(0), "bool")] if op in ("where", "select") else []
    dtype = common = common_dtype(*given)
    if operation.takes and operation.takes != dtypes.kind_of(common):
        dtype = dtypes.default_for(operation.takes)
    elif not operation.takes and common.kind != "f" and (operation.gives or common.kind == "b"):
        dtype = dtypes.INT64  # which compares any of the others exactly
    if dtype == dtypes.UINT64 and op in ARITHMETIC:
        refuse("arithmetic on unsigned integers of 64 bits, unless they are cast to int64")
    args = [*tests, *(cast(each, dtype) for each in given)]
    shape = symbolic.broadcast_shapes(*(each.shape for each in args))
    spread = tuple(broadcast_to(each, shape) for each in args)
    gives = dtypes.default_for(operation.gives) if operation.gives else dtype
    result = Tensor(op, spread, shape, gives)
    keeps_bool = op in ("where", "select", "maximum", "minimum", "add", "multiply", "absolute")
    return convert(result, "bool") if keeps_bool and common == dtypes.BOOL else result


def view(x: Tensor, shape: Sequence[Any], cuts: Sequence[Cut]) -> Tensor:
    plain = tuple(
        (axis if axis is None else int(axis), symbolic.as_index(start), int(step))
        for axis, start, step in cuts
    )
    return Tensor("view", (x,), as_shape(shape), x.dtype, plain)


def placed(x: Tensor, shape: Sequence[Any], axes: Sequence[int]) -> Tensor:
    """Broadcast to `shape`, with its own axes at those places. A repeated place is a diagonal."""
    pairs = [*zip(x.shape, axes, strict=True)]
    if not all(agree(length, 1) or length == shape[axis] for length, axis in pairs):
        raise ValueError(f"an array of shape {x.shape} cannot be broadcast to {tuple(shape)}")
    return view(x, shape, [(None if agree(length, 1) else axis, 0, 1) for length, axis in pairs])


def broadcast_to(value: Any, shape: Any) -> Tensor:
    x = as_tensor(value)
    if x.shape is shape:
        return x
    shape = as_shape(shape)
    if symbolic.shapes_agree(x.shape, shape):
        return x
    if not x.shape:
        return Tensor("view", (x,), shape, x.dtype)
    return placed(x, shape, range(len(shape) - x.ndim, len(shape)))


def as_shape(shape: Any) -> tuple[Any, ...]:
    is_sequence = isinstance(shape, Sequence) or np.ndim(value_of(shape)) > 0
    return tuple(map(symbolic.as_index, shape if is_sequence else [shape]))


def reshape(value: Any, shape: Any) -> Tensor:
    x, shape = as_tensor(value), as_shape(shape)
    known = [n for n in shape if n >= 0]
    if len(known) == len(shape) - 1:
        shape = tuple(n if n >= 0 else x.size // math.prod(known) for n in shape)
    if len(known) < len(shape) - 1 or math.prod(shape) != x.size:
        raise ValueError(f"an array of shape {x.shape} cannot be reshaped to {shape}")
    ours, theirs = ([n for n in each if not agree(n, 1)] for each in (shape, x.shape))
    if not symbolic.shapes_agree(ours, theirs):
        return Tensor("reshape", (x,), shape, x.dtype)
    axes = iter(at for at, n in enumerate(shape) if not agree(n, 1))
    return view(x, shape, [(None if agree(n, 1) else next(axes), 0, 1) for n in x.shape])


def along(x: Tensor, axis: int, part: slice | int) -> Tensor:
    return x[(*[slice(None)] * (axis % x.ndim), part)]


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    return np.lib.array_utils.normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)


def widened(x: Tensor) -> Tensor:
    """In the dtype that NumPy sums or multiplies it in."""
    if x.kind == "float":
        return x
    return cast(x, dtypes.UINT64 if x.dtype.kind == "u" else dtypes.INT64)


def reduce(op: str, value: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(value)
    axes = tuple(sorted(axes_of(axis, x.ndim)))
    shape = tuple(n for at, n in enumerate(x.shape) if at not in axes)
    if op != "sum" and any(x.shape[at] == 0 for at in axes):
        raise ValueError(f"an empty axis has no {op}")
    terms = widened(x) if op == "sum" or x.kind == "bool" else x
    result = Tensor(op, (terms,), shape, terms.dtype, axes)
    if keepdims:
        result = reshape(result, [1 if at in axes else n for at, n in enumerate(x.shape)])
    return result if op == "sum" else convert(result, x.kind)


def gather(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """An index for each axis, all of the result's shape."""
    if any(index.kind != "int" for index in indices):
        refuse("an index that is not of integers, such as a mask")
    return Tensor("gather", (x, *indices), indices[0].shape, x.dtype)


def strict_index(index: Tensor, length: Any) -> Tensor:
    """For a gather or a scatter, in which it is out of range if it is negative."""
    return Tensor("strict_index", (index,), index.shape, dtypes.INT64, (length,))


def required(x: Tensor, holds: Tensor, message: str) -> Tensor:
    """It is x, and raises a ValueError with the message unless the condition holds."""
    return Tensor("required", (x, holds), x.shape, x.dtype, (message,))


def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    parts = [as_tensor(each) if axis is not None else reshape(each, -1) for each in arrays]
    [axis], dtype = axes_of(axis or 0, parts[0].ndim), common_dtype(*parts)
    others = [(x.shape[:axis], x.shape[axis + 1 :]) for x in parts]
    if any(each != others[0] for each in others):
        raise ValueError(f"arrays of shapes {[x.shape for x in parts]} cannot be joined")
    shape = (*parts[0].shape[:axis], sum(x.shape[axis] for x in parts), *parts[0].shape[axis + 1 :])
    parts = [cast(x, dtype) for x in parts if x.shape[axis]] or parts[:1]
    return Tensor("concatenate", tuple(parts), shape, dtype, (axis,))


def with_axis(value: Any, axis: int) -> Tensor:
    """With a new axis of length one at that place."""
    x = as_tensor(value)
    [new] = axes_of(axis, x.ndim + 1)
    cuts = [(at if at < new else at + 1, 0, 1) for at in range(x.ndim)]
    return view(x, (*x.shape[:new], 1, *x.shape[new:]), cuts)


def stack(arrays: Any, axis: int = 0) -> Tensor:
    return concatenate([with_axis(each, axis) for each in arrays], axis)


def padded(x: Tensor, value: Any, axis: int, before: Any, after: Any) -> Tensor:
    if not (before or after):
        return x
    first, last = (
        broadcast_to(cast(value, x.dtype), (*x.shape[:axis], count, *x.shape[axis + 1 :]))
        for count in (before, after)
    )
    return concatenate([first, x, last], axis)


def unstack(value: Any, axis: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(value)
    if (length := x.shape[axis]) > MAX_UNSTACKED:
        refuse(f"a Python loop over {value_of(length):,} rows")
    return tuple(along(x, axis, at) for at in range(length))
