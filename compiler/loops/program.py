"""The loop program, as plain data. `docs/compiler.md` prints one.

A value is a number or a vector of `lanes` numbers, and is given once, by an instruction or a
loop. It can be used from there to the end of the enclosing block. Only variables and arrays change.
An operand that is a plain Python value is known when compiling. A plain int is an int64.

Element-wise operations are those of `arrays/operations.py`. Their operands have one dtype, apart
from the test of `where` and the operand of a conversion. A number stands for a vector of its
copies. Values are bool, int64, float32 or float64. An array may also be of other integers.
What is put into an array or a variable has the dtype that reading it gives.

In the others, `at` counts numbers from an array's start, and nothing checks it. A `count` says how
many rows are left, which is at least one, and is None if the vector is always full. Lanes beyond it
are read as copies of the first, so that they hold nothing that a real row would not, and they are
never written. `signatures.py` has the operands' types.

    convert(x, dtype)                   from any dtype to a float's; it stands for `to_float` too
    spread(x, lanes)
    resize(x, lanes)                    a vector's first lanes, or all and copies of the first
    lane_numbers(start, lanes, count)   start, start + 1, ...
    first_lanes(x, count)               the others become zero
    fold(x, lanes)                      a shorter vector with the same total, in powers of two
    total(x), largest(x), smallest(x)   of a vector's lanes, which are any number
    position(index, length)             a negative index counts from the end; a stray one fails
    require(test, message)              the call ends with a ValueError unless the test holds

    variable(x) -> Variable             of x's type
    read(variable)
    assign(variable, x)

    allocate(dtype, size) -> Array      with anything in it, until the end of the block
    fill(array, size, x)
    copy(array, source, size)           it converts between floats, and between integers
    load(array, at, lanes, count)       a number if lanes is 0; any integer is read as int64
    store(array, at, x, count)          a number fills one entry
    add_to(array, at, x, count)

    gather(array, start, rows, stride, width) -> a vector for each of a row's `width` entries
                                        a lane's row begins at start + rows[lane] * stride
    transpose(array, start, rows, stride, width, block, at)
                                        as gather, with the vectors stored in turn from block[at]
    scatter(array, start, rows, stride, count, *columns)        in the order of the lanes
    scatter_add(array, start, rows, stride, count, *columns)

    matrix_product(out, a, b, batch, m, k, n, is_a_transposed, is_b_transposed)
                                        row-major; a transposed `a` is stored as k × m
    triangular_solve(out, a, b, batch, m, n, is_lower, has_unit_diagonal, is_transposed)
                                        `is_lower` is of `a` as it is stored; b is m × n
    cholesky(out, a, batch, m), lu(out, a, batch, m)            as in `arrays/routines.py`

    call(function, *arguments)
    in_parts(function, length, work, shared, summed)
                                        calls function(start, stop, *shared, *arrays) for parts of
                                        range(length), in as many threads as `work` pays for.
                                        `summed` is a tuple of (array, size). Each further thread
                                        gets zeros in their place, which are added in at the end.
    clock() -> nanoseconds
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.lines import Line

ROUTINES = ("matrix_product", "triangular_solve", "cholesky", "lu")  # they call BLAS or LAPACK


@dataclass(frozen=True, eq=False)
class Value:
    name: str  # for a reader; it need not be unique
    dtype: DType
    lanes: int = 0


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    dtype: DType
    lanes: int = 0


@dataclass(frozen=True, eq=False)
class Array:
    """Its numbers lie side by side. Two arrays overlap only if neither is written."""

    name: str
    dtype: DType


Constant = np.generic  # a number with its dtype
Number = Value | Constant


@dataclass(frozen=True, eq=False)
class Instruction:
    op: str
    operands: tuple[Any, ...]
    results: tuple[Value | Variable | Array, ...] = ()
    line: Line | None = None  # of the user's code


@dataclass(frozen=True, eq=False)
class For:
    """Its counter takes the values of `range(start, stop, step)`, where the step is positive."""

    counter: Value
    start: Number
    stop: Number
    step: int
    body: "Block"
    state: tuple[Variable, ...] = ()  # the variables from outside that it assigns


@dataclass(frozen=True, eq=False)
class While:
    """Runs the head, and then, as long as the head's `test` holds, the body and the head again."""

    head: "Block"
    test: Number
    body: "Block"
    state: tuple[Variable, ...] = ()


Statement = Instruction | For | While
Block = Sequence[Statement]


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: tuple[Value | Array, ...]
    body: Block


@dataclass(frozen=True)
class Parameter:
    """An array of the whole program's. A length is an int, or a formula of n0, n1, ..."""

    array: Array
    shape: tuple[int | str, ...]


@dataclass(frozen=True, eq=False)
class Program:
    """`main` takes the inputs, the constants and the outputs, and then the scalars.

    It is given its outputs with anything in them.
    """

    main: Function
    inputs: Sequence[Parameter]
    constants: Sequence[Any]  # NumPy's arrays
    outputs: Sequence[Parameter]  # what the function returns, and then the gradients
    scalars: Sequence[str]  # a formula of the lengths for each
    requirements: Sequence[str]  # on the lengths
    may_contract: bool = False  # whether a product and the sum that uses it may round as one


def statements(block: Block) -> Iterator[Statement]:
    """All of them, each before those inside it."""
    for statement in block:
        yield statement
        if isinstance(statement, While):
            yield from statements(statement.head)
        if not isinstance(statement, Instruction):
            yield from statements(statement.body)


def leaves(operands: Sequence[Any]) -> Iterator[Any]:
    """An instruction's operands, with those inside tuples."""
    for operand in operands:
        if isinstance(operand, tuple):
            yield from leaves(operand)
        else:
            yield operand


def functions(main: Function) -> list[Function]:
    """It and all that it calls, each after those that it calls."""
    found: dict[Function, None] = {}
    for statement in statements(main.body):
        if isinstance(statement, Instruction) and statement.op in ("call", "in_parts"):
            found |= dict.fromkeys(functions(statement.operands[0]))
    return [*found, main]


def complaints(program: Program) -> list[str]:
    """The messages of its `require` instructions."""
    everything = (each for it in functions(program.main) for each in statements(it.body))
    checks = [it for it in everything if isinstance(it, Instruction) and it.op == "require"]
    return [*dict.fromkeys(each.operands[1] for each in checks)]
