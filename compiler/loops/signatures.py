"""What each instruction takes, and the types of what it gives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler.arrays.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from gradmark.compiler.arrays.operations import ARITHMETIC, OPERATIONS
from gradmark.compiler.loops.program import Array, Function, Value, Variable

VALUE_DTYPES = (BOOL, INT64, FLOAT32, FLOAT64)
_DTYPES_OF = {"bool": (BOOL,), "int": (INT64,), "float": (FLOAT32, FLOAT64), None: VALUE_DTYPES}


class MalformedProgramError(Exception):
    """A loop program breaks a rule of `program.py`, which is the fault of a pass."""


class Type(NamedTuple):
    dtype: DType | None  # None if either dtype of floats will do
    lanes: int = 0
    holder: type[Value | Variable | Array] = Value


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise MalformedProgramError(complaint)


def type_of(operand: Any) -> Type:
    if isinstance(operand, Array):
        return Type(np.dtype(operand.dtype), 0, Array)
    if isinstance(operand, Value | Variable):
        return Type(np.dtype(operand.dtype), operand.lanes, type(operand))
    if isinstance(operand, np.generic):
        return Type(operand.dtype)
    require(type(operand) is int, f"{operand!r} is neither a value nor a number with a dtype")
    return Type(INT64)


def read_as(dtype: DType) -> DType:
    """The dtype of the values that an array of this one gives and takes."""
    return INT64 if dtype.kind in "iu" else dtype


def results_of(op: str, operands: Sequence[Any]) -> list[Type]:
    """Raises a MalformedProgramError if the instruction does not take these operands."""
    if op not in _SIGNATURES:
        require(op in OPERATIONS and op != "to_float", f"there is no instruction {op}")
        return [_element_wise(op, [_value(each) for each in operands])]
    kinds, results = _SIGNATURES[op]
    checks = [_KINDS[kind] for kind in kinds.split() if kind != "..."]
    has_more = kinds.endswith("...") and len(operands) >= len(checks)
    require(has_more or len(operands) == len(checks), f"its operands should be: {kinds}")
    for check, operand in zip(checks, operands, strict=False):
        check(operand)
    return results(*operands) or []


def _element_wise(op: str, types: list[Type]) -> Type:
    operation, widths = OPERATIONS[op], {each.lanes for each in types} - {0}
    require(len(widths) < 2, "its vectors differ in length")
    if op in ("where", "select"):
        require(len(types) == 3 and types[0].dtype == BOOL, "it takes a test and two values")
        types = types[1:]
    elif isinstance(operation.evaluate, np.ufunc):
        require(len(types) == operation.evaluate.nin, "it has another number of operands")
    dtypes = {each.dtype for each in types}
    require(len(dtypes) == 1, "its operands should have one dtype")
    dtype, lanes = dtypes.pop(), max(widths, default=0)
    require(dtype in _DTYPES_OF[operation.takes], f"it does not take {dtype}")
    require(dtype != BOOL or op not in ARITHMETIC, "it does not take bool")
    if operation.gives == "float":
        return Type(None, lanes)
    return Type(dtype if operation.gives is None else _DTYPES_OF[operation.gives][0], lanes)


def _value(operand: Any) -> Type:
    found = type_of(operand)
    require(found.holder is Value, "an array or a variable stands where a value should")
    require(found.dtype in VALUE_DTYPES, f"a value cannot be of {found.dtype}")
    return found


def _is(holder: type, words: str) -> Callable[[Any], None]:
    return lambda operand: require(isinstance(operand, holder), f"{operand!r} should be {words}")


def _integer(operand: Any) -> None:
    require(type_of(operand) == Type(INT64), "a position or a size should be one int64")


def _count(operand: Any) -> None:
    if operand is not None:
        _integer(operand)


def _at_least(least: int) -> Callable[[Any], None]:
    return lambda it: require(type(it) is int and it >= least, f"{it!r} should be an int ≥ {least}")


def _rows(operand: Any) -> None:
    found = _value(operand)
    require(found.dtype == INT64 and found.lanes, "rows should be a vector of int64")


_KINDS: dict[str, Callable[[Any], Any]] = {
    "value": _value,
    "number": lambda it: require(not _value(it).lanes, "a vector stands where a number should"),
    "vector": lambda it: require(_value(it).lanes, "a number stands where a vector should"),
    "test": lambda it: require(type_of(it) == Type(BOOL), "a test should be one bool"),
    "integer": _integer,
    "count": _count,
    "rows": _rows,
    "lanes": _at_least(1),
    "lanes_or_0": _at_least(0),
    "width": _at_least(1),
    "array": _is(Array, "an array"),
    "variable": _is(Variable, "a variable"),
    "function": _is(Function, "a function"),
    "flag": _is(bool, "True or False"),
    "text": _is(str, "a str"),
    "tuple": _is(tuple, "a tuple"),
    "dtype": _is(np.dtype, "a dtype"),
}


def _convert(x: Any, dtype: DType) -> list[Type]:
    require(dtype in (FLOAT32, FLOAT64), "it gives only floats")
    return [Type(dtype, type_of(x).lanes)]


def _spread(x: Any, lanes: int) -> list[Type]:
    require(type_of(x).lanes in (0, lanes), "it cannot change a vector's length")
    return [Type(type_of(x).dtype, lanes)]


def _fold(x: Value, lanes: int) -> list[Type]:
    parts, rest = divmod(x.lanes, lanes)
    require(not rest and parts.bit_count() == 1, "it can only halve a vector, again and again")
    return [Type(x.dtype, lanes)]


def _position(index: Any, length: Any) -> list[Type]:
    require(type_of(index).dtype == INT64, "an index should be of int64")
    return [type_of(index)]


def _fits(x: Any, dtype: DType, lanes: int | None = None) -> None:
    found = _value(x)
    require(found.dtype == read_as(dtype), f"a value of {found.dtype} is put into {dtype}")
    require(lanes is None or found.lanes in (0, lanes), f"a vector should have {lanes} lanes")


def _alike(one: Array, other: Array) -> None:
    is_cast = one.dtype.kind == other.dtype.kind == "f"
    require(is_cast or read_as(one.dtype) == read_as(other.dtype), "its arrays differ in kind")


def _gather(array: Array, start: Any, rows: Value, stride: Any, width: int) -> list[Type]:
    return [Type(read_as(array.dtype), rows.lanes) for _ in range(width)]


def _scatter(array: Array, start: Any, rows: Value, stride: Any, count: Any, *columns: Any) -> None:
    require(columns, "it has no column")
    for column in columns:
        _fits(column, array.dtype, rows.lanes)


def _routine(*operands: Any) -> None:
    out, *given = (each for each in operands if isinstance(each, Array))
    require(out.dtype in (FLOAT32, FLOAT64), "it takes only floats")
    require(all(each.dtype == out.dtype for each in given), "its arrays differ in dtype")
    require(out not in given, "it cannot write over an operand")


def _call(function: Function, *arguments: Any) -> None:
    wanted, given = [*map(type_of, function.parameters)], [*map(type_of, arguments)]
    require(given == wanted, f"the arguments do not fit the parameters of {function.name}")


def _in_parts(function: Function, length: Any, work: Any, shared: Any, summed: Any) -> None:
    for array, size in summed:
        require(isinstance(array, Array) and array.dtype != BOOL, "it sums arrays of numbers")
        _integer(size)
    _call(function, 0, 0, *shared, *(array for array, _ in summed))


_OF_A_VECTOR = ("vector", lambda x: [Type(x.dtype)])
_STORE = ("array integer value count", lambda array, at, x, count: _fits(x, array.dtype))
_SCATTER = ("array integer rows integer count ...", _scatter)
# The kinds of the operands, and a function of them that checks the rest and gives the results.
_SIGNATURES: dict[str, tuple[str, Callable[..., list[Type] | None]]] = {
    "convert": ("value dtype", _convert),
    "spread": ("value lanes", _spread),
    "resize": ("vector lanes", lambda x, lanes: [Type(x.dtype, lanes)]),
    "lane_numbers": ("integer lanes count", lambda start, lanes, count: [Type(INT64, lanes)]),
    "first_lanes": ("vector count", lambda x, count: [type_of(x)]),
    "fold": ("vector lanes", _fold),
    "total": _OF_A_VECTOR,
    "largest": _OF_A_VECTOR,
    "smallest": _OF_A_VECTOR,
    "position": ("value integer", _position),
    "require": ("test text", lambda test, message: None),
    "variable": ("value", lambda x: [type_of(x)._replace(holder=Variable)]),
    "read": ("variable", lambda variable: [Type(variable.dtype, variable.lanes)]),
    "assign": ("variable value", lambda variable, x: _fits(x, variable.dtype, variable.lanes)),
    "allocate": ("dtype integer", lambda dtype, size: [Type(dtype, 0, Array)]),
    "fill": ("array integer number", lambda array, size, x: _fits(x, array.dtype)),
    "copy": ("array array integer", lambda array, source, size: _alike(array, source)),
    "load": (
        "array integer lanes_or_0 count",
        lambda array, at, lanes, count: [Type(read_as(array.dtype), lanes)],
    ),
    "store": _STORE,
    "add_to": _STORE,
    "gather": ("array integer rows integer width", _gather),
    "transpose": (
        "array integer rows integer width array integer",
        lambda array, start, rows, stride, width, block, at: _alike(array, block),
    ),
    "scatter": _SCATTER,
    "scatter_add": _SCATTER,
    "matrix_product": ("array array array integer integer integer integer flag flag", _routine),
    "triangular_solve": ("array array array integer integer integer flag flag flag", _routine),
    "cholesky": ("array array integer integer", _routine),
    "lu": ("array array integer integer", _routine),
    "in_parts": ("function integer integer tuple tuple", _in_parts),
    "call": ("function ...", _call),
    "clock": ("", lambda: [Type(INT64)]),
}
