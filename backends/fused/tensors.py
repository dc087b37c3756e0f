"""The arrays that a loss is traced with. They hold no numbers, only how they were made."""

import hashlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gradmark.backends.adapter import UnsupportedError
from gradmark.backends.fused.operations import KINDS, OPERATIONS, Kind

MAX_UNSTACKED = 64
_DTYPES = {"bool": np.dtype(bool), "int": np.dtype(np.int64), "float": np.dtype(np.float64)}
_METHODS = """
    sum mean max min var std prod all any argmax argmin astype clip dot ravel squeeze swapaxes take
""".split()
# Of a view, for each axis of its source: the view's axis that runs along it, a start and a step.
Cut = tuple[int | None, int, int]


def refuse(what: str) -> NoReturn:
    raise UnsupportedError(
        f"numba-fused cannot fuse {what}: write it another way, or use another backend"
    )


def _xp() -> Any:
    from gradmark.backends.fused import xp  # which is made of tensors

    return xp.XP


def _operator(name: str, reflected: bool = False) -> Callable[..., "Tensor"]:
    def method(*operands: Any) -> "Tensor":
        result: Tensor = getattr(_xp(), name)(*(operands[::-1] if reflected else operands))
        return result

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """`op` is an element-wise operation, a reduction, or the name of the function that made it.

    Its shape and `detail` hold ints, until `lengths.py` puts a Symbol for each that can change.
    """

    op: str
    args: tuple["Tensor", ...]
    shape: tuple[Any, ...]
    kind: Kind
    detail: tuple[Any, ...] = ()
    array: Any = None  # if it was captured

    __array_ufunc__ = None  # so that NumPy's operators defer to these
    __hash__ = object.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("abs"), _operator("invert")
    __getitem__ = _operator("subscript")
    T, mT = property(_operator("transpose")), property(_operator("matrix_transpose"))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(math.prod(self.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        """Its kind's widest. A kernel has one dtype for all its floats."""
        return _DTYPES[self.kind]

    def reshape(self, *shape: Any) -> "Tensor":
        return reshape(self, shape[0] if len(shape) == 1 else shape)

    def flatten(self) -> "Tensor":
        return reshape(self, -1)

    def transpose(self, *axes: Any) -> Any:
        return _xp().transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(_xp(), name)(self, *args, **kwargs)
        if not name.startswith("_") and (name == "at" or hasattr(np.ndarray, name)):
            refuse(f"an array's .{name}")
        raise AttributeError(f"an array has no {name}")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Tensor"]:
        return iter(unstack(self))

    def _as_a_number(self, *_: Any, **__: Any) -> NoReturn:
        refuse("code that needs an array's numbers, as `if`, float() and NumPy's functions do")

    __bool__ = __float__ = __int__ = __index__ = __array__ = _as_a_number

    def __setitem__(self, *_: Any) -> NoReturn:
        refuse("an assignment into an array")


def kind_of(dtype: Any) -> Kind:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or dtype == np.float16:
        refuse(f"{dtype} numbers")
    return KINDS["bif".index(dtype.kind.replace("u", "i"))]


def as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, list | tuple) and holds_a_tensor(value):
        stacked: Tensor = _xp().stack(value)
        return stacked
    array = np.array(value, order="C")
    if not array.shape:
        return Tensor("constant", (), (), kind_of(array.dtype), (array.item(),))
    if array.dtype.kind == "i" and len(array) > 1 and np.array_equal(array, np.arange(array.size)):
        return iota(array.size)  # which need not be compiled in
    digest = hashlib.sha256(array.tobytes()).hexdigest()
    return Tensor("captured", (), array.shape, kind_of(array.dtype), (digest,), array)


def holds_a_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_a_tensor, value))
    return isinstance(value, Tensor)


def argument(position: int, shape: Sequence[int], dtype: Any) -> Tensor:
    return Tensor("argument", (), tuple(shape), kind_of(dtype), (position, _wraps(dtype)))


def _wraps(dtype: Any) -> bool:
    """Whether ordinary arithmetic can overflow it. A kernel's integers all have 64 bits."""
    return np.dtype(dtype).kind == "u" or np.dtype(dtype) in (np.int8, np.int16)


def _may_wrap(x: Tensor) -> bool:
    while x.op in ("view", "reshape", "gather"):
        x = x.args[0]
    return x.op == "argument" and x.detail[1]


def astype(value: Any, dtype: Any) -> Tensor:
    x, kind = as_tensor(value), kind_of(dtype)
    if x.kind == kind == "int" and _may_wrap(x) and not _wraps(dtype):
        return Tensor("to_int", (x,), x.shape, kind)
    return convert(x, kind)


def iota(length: int) -> Tensor:
    return Tensor("iota", (), (max(0, int(length)),), "int")


def convert(value: Any, kind: Kind) -> Tensor:
    x = as_tensor(value)
    if x.kind == kind:
        return x
    if x.op == "constant":
        return as_tensor(_DTYPES[kind].type(x.detail[0]))
    return apply("not_equal", x, 0) if kind == "bool" else Tensor(f"to_{kind}", (x,), x.shape, kind)


def apply(op: str, *values: Any) -> Tensor:
    operation, given = OPERATIONS[op], [*map(as_tensor, values)]
    tests = [convert(given.pop(0), "bool")] if op == "where" else []
    kind = operation.takes or max(["int", *(each.kind for each in given)], key=KINDS.index)
    args = [*tests, *(convert(each, kind) for each in given)]
    if op in ("add", "subtract", "multiply", "negative") and kind == "int":
        arrays = [each for each in given if each.op != "constant"]
        if arrays and all(map(_may_wrap, arrays)):
            refuse("arithmetic on unsigned or narrow integers, unless they are cast to int64")
    shape = np.broadcast_shapes(*(each.shape for each in args))
    spread = tuple(broadcast_to(each, shape) for each in args)
    result = Tensor(op, spread, shape, operation.gives or args[-1].kind)
    keeps_bool = op in ("where", "maximum", "minimum", "add", "multiply", "absolute")
    return (
        convert(result, "bool") if keeps_bool and all(x.kind == "bool" for x in given) else result
    )


def view(x: Tensor, shape: Sequence[int], cuts: Sequence[Cut]) -> Tensor:
    plain = tuple(
        (axis if axis is None else int(axis), int(start), int(step)) for axis, start, step in cuts
    )
    return Tensor("view", (x,), as_shape(shape), x.kind, plain)


def placed(x: Tensor, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    """Broadcast to `shape`, with its own axes at those places. A repeated place is a diagonal."""
    if any(length not in (1, shape[axis]) for length, axis in zip(x.shape, axes, strict=True)):
        raise ValueError(f"an array of shape {x.shape} cannot be broadcast to {tuple(shape)}")
    return view(
        x, shape, [(None if n == 1 else axis, 0, 1) for n, axis in zip(x.shape, axes, strict=True)]
    )


def broadcast_to(value: Any, shape: Any) -> Tensor:
    x, shape = as_tensor(value), as_shape(shape)
    return x if x.shape == shape else placed(x, shape, range(len(shape) - x.ndim, len(shape)))


def as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))


def reshape(value: Any, shape: Any) -> Tensor:
    x = as_tensor(value)
    shape = np.broadcast_to(False, x.shape).reshape(shape).shape  # NumPy's rules, and no memory
    if [n for n in shape if n != 1] != [n for n in x.shape if n != 1]:
        return Tensor("reshape", (x,), shape, x.kind)
    axes = iter(at for at, n in enumerate(shape) if n != 1)
    return view(x, shape, [(None if n == 1 else next(axes), 0, 1) for n in x.shape])


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    return np.lib.array_utils.normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)


def reduce(op: str, value: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(value)
    axes = tuple(sorted(axes_of(axis, x.ndim)))
    shape = tuple(n for at, n in enumerate(x.shape) if at not in axes)
    kind: Kind = "float" if x.kind == "float" else "int"
    result = Tensor(op, (convert(x, kind),), shape, kind, axes)
    if keepdims:
        result = reshape(result, [1 if at in axes else n for at, n in enumerate(x.shape)])
    return convert(result, "int" if op == "sum" and x.kind == "bool" else x.kind)


def gather(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """An index for each axis, all of the result's shape."""
    if any(index.kind != "int" for index in indices):
        refuse("an index that is not of integers, such as a mask")
    return Tensor("gather", (x, *indices), indices[0].shape, x.kind)


def concatenate(arrays: Any, axis: int | None = 0) -> Tensor:
    parts = [as_tensor(each) if axis is not None else reshape(each, -1) for each in arrays]
    [axis], kind = axes_of(axis or 0, parts[0].ndim), max((x.kind for x in parts), key=KINDS.index)
    if len({(x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ValueError(f"arrays of shapes {[x.shape for x in parts]} cannot be joined")
    shape = (*parts[0].shape[:axis], sum(x.shape[axis] for x in parts), *parts[0].shape[axis + 1 :])
    parts = [convert(x, kind) for x in parts if x.shape[axis]] or parts[:1]
    return Tensor("concatenate", tuple(parts), shape, kind, (axis,))


def unstack(value: Any, axis: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(value)
    if (length := x.shape[axis]) > MAX_UNSTACKED:
        refuse(f"a Python loop over {length:,} rows")
    return tuple(x[(*[slice(None)] * (axis % x.ndim), at)] for at in range(length))
