"""The one kind of node of an array program. A tensor holds no numbers, only how it was made."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from gradmark.compiler.arrays import dtypes, lines
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.operations import Kind
from gradmark.compiler.arrays.refusals import refuse
from gradmark.compiler.arrays.walking import in_order

MAX_TRACED = 500_000  # operations, which take about ten seconds
next_serial = itertools.count().__next__
# The last serial that a tensor may have, and how many operations that allows.
_limit = ContextVar[tuple[float, int]]("limit", default=(math.inf, 0))
METHODS: dict[str, Callable[..., Any]] = {}  # by their names in `xp`; `methods.py` fills it
_NAMED_METHODS = """
    sum mean max min var std prod all any argmax argmin astype clip dot ravel squeeze swapaxes take
    cumsum cumprod diagonal trace repeat round
""".split()
_NOTHING: frozenset[Any] = frozenset()
_THE_VARIABLES: frozenset[Any] = frozenset(["variables"])
_LOOPS = ("scan", "while")
# For the operations that do not pass a gradient to all their arguments, those to which they do.
_CARRIERS = {
    **dict.fromkeys(["stop_gradient", "cholesky", "lu"], slice(0)),
    **dict.fromkeys(["ruled", "triangular_solve"], slice(1, None)),
}


@contextmanager
def limited_tracing(operations: int) -> Iterator[None]:
    """A trace is refused as soon as it is too long, and not at its end."""
    token = _limit.set(min(_limit.get(), (next_serial() + operations, operations)))
    try:
        yield
    finally:
        _limit.reset(token)


def _operator(name: str, reflected: bool = False) -> Callable[..., "Tensor"]:
    def method(*operands: Any) -> "Tensor":
        result: Tensor = METHODS[name](*(operands[::-1] if reflected else operands))
        return result

    return method


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Tensor:
    """`op` is an element-wise operation, a reduction, or the name of the function that made it.

    Its shape and `detail` hold ints or Lengths, until a Symbol is put for each that can change.
    """

    op: str
    args: tuple["Tensor", ...]
    shape: tuple[Any, ...]
    dtype: DType
    detail: tuple[Any, ...] = ()
    array: Any = None  # if it was captured from NumPy
    is_weak: bool = False  # a Python number, which takes the dtype of the array beside it
    is_variable: bool = False  # an argument whose gradient is wanted
    line: lines.Line | None = field(default_factory=lines.current)  # of the user's code
    serial: int = field(init=False, default_factory=next_serial)  # as they are made
    open_steps: frozenset["Tensor"] = field(init=False)  # of the bodies that it lies in
    sources: frozenset[Any] = field(init=False)  # where its gradient goes

    def __post_init__(self) -> None:
        last_serial, operations = _limit.get()
        if self.serial > last_serial:
            refuse(f"a loss that makes over {operations:,} operations, as a long Python loop does")
        object.__setattr__(self, "open_steps", _open_steps(self))
        object.__setattr__(self, "sources", _sources(self))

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
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def kind(self) -> Kind:
        return dtypes.kind_of(self.dtype)

    @property
    def moves(self) -> bool:
        """Whether a gradient may pass through it."""
        return bool(self.sources) and self.dtype.kind == "f"

    def reshape(self, *shape: Any) -> "Tensor":
        result: Tensor = METHODS["reshape"](self, shape[0] if len(shape) == 1 else shape)
        return result

    def flatten(self) -> "Tensor":
        return self.reshape(-1)

    def transpose(self, *axes: Any) -> Any:
        return METHODS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def __getattr__(self, name: str) -> Any:
        if name in _NAMED_METHODS:
            return lambda *args, **kwargs: METHODS[name](self, *args, **kwargs)
        if not name.startswith("_") and (name == "at" or hasattr(np.ndarray, name)):
            refuse(f"an array's .{name}")
        raise AttributeError(f"an array has no {name}")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator["Tensor"]:
        rows: Sequence[Tensor] = METHODS["unstack"](self)
        return iter(rows)

    def _as_a_number(self, *_: Any, **__: Any) -> NoReturn:
        refuse("code that needs an array's numbers, as `if`, float() and NumPy's functions do")

    __bool__ = __float__ = __int__ = __index__ = __array__ = _as_a_number

    def __setitem__(self, *_: Any) -> NoReturn:
        refuse("an assignment into an array")


def substituted(outputs: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """With other tensors, of the same shapes and dtypes, in place of some that they depend on."""
    made = dict(replacements)
    for x in in_order(outputs):
        if x not in made and any(each in made for each in x.args):
            made[x] = replace(x, args=tuple(made.get(each, each) for each in x.args))
    return [made.get(each, each) for each in outputs]


def closed_steps(x: Tensor) -> tuple[Tensor, ...]:
    """The steps or the row that its arguments may change with, although it does not."""
    if x.op in _LOOPS:
        return x.args[:1]
    if x.op in ("cond", "vmap"):
        return x.args[1:]
    if x.op in ("stacked", "chosen"):
        return closed_steps(x.args[0])
    return ()


def _open_steps(x: Tensor) -> frozenset[Tensor]:
    """The `step` of each loop or branch, and the `row` of each vmap, that it changes with."""
    if x.op in ("step", "row"):
        return frozenset([x])
    return _still_open(x, [each.open_steps for each in x.args])


def _sources(x: Tensor) -> frozenset[Any]:
    """Where its gradient goes: to the variables, and to the states of the loops with these steps.

    What a loop will put into its states is not known while its body is traced.
    """
    if x.dtype.kind != "f" and x.op not in _LOOPS:
        return _NOTHING
    if x.is_variable:
        return _THE_VARIABLES
    if x.op == "state":
        return frozenset(x.args)
    return _still_open(x, [each.sources for each in carriers(x)])


def carriers(x: Tensor) -> tuple[Tensor, ...]:
    """The arguments to which it may pass a gradient."""
    return x.args[_CARRIERS[x.op]] if x.op in _CARRIERS else x.args


def _still_open(x: Tensor, sets: Sequence[frozenset[Any]]) -> frozenset[Any]:
    """Their union, less the steps that x closes. Most tensors can share an argument's set."""
    found = _NOTHING
    for each in sets:
        if not each <= found:
            found = found | each if found else each
    if found and (closed := closed_steps(x)):
        return found.difference(closed)
    return found
