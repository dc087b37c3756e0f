"""What a loop program means, in NumPy. It is slow and checks every access, so it is for tests."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.loops import routines
from gradmark.compiler.loops.memory import Memory, StrayAccessError
from gradmark.compiler.loops.printer import Printer
from gradmark.compiler.loops.program import (
    Array,
    Block,
    For,
    Function,
    Instruction,
    Program,
    Value,
    Variable,
)


def interpret(program: Program, *arrays: Any, threads: int = 1) -> list[Any]:
    """The outputs. With `threads`, each `in_parts` is split so many ways, however small it is.

    It raises a StrayAccessError where machine code would touch memory outside an array, read an
    entry that nothing wrote, or leave an output's entry unwritten.
    """
    lengths: dict[str, int] = {}
    for parameter, array in zip(program.inputs, arrays, strict=True):
        for length, given in zip(parameter.shape, np.shape(array), strict=True):
            if isinstance(length, str) and length.isidentifier():
                lengths.setdefault(length, given)

    def evaluated(formula: int | str) -> Any:
        return eval(str(formula), {"math": math}, lengths)

    for parameter, array in zip(program.inputs, arrays, strict=True):
        if np.shape(array) != tuple(map(evaluated, parameter.shape)):
            raise ValueError(f"{parameter.array.name} should have the shape {parameter.shape}")
    for requirement in program.requirements:
        if not evaluated(requirement):
            raise ValueError(f"the program needs {requirement}")
    given_arrays = zip(program.main.parameters, [*arrays, *program.constants], strict=False)
    inputs = [Memory.holding(np.asarray(array, each.dtype)) for each, array in given_arrays]
    shapes = [tuple(map(evaluated, each.shape)) for each in program.outputs]
    outputs = [
        Memory(each.array.dtype, math.prod(shape))
        for each, shape in zip(program.outputs, shapes, strict=True)
    ]
    with np.errstate(all="ignore"):
        _Call(threads).call(program.main, *inputs, *outputs, *map(evaluated, program.scalars))
    for each, memory in zip(program.outputs, outputs, strict=True):
        if not memory.is_written.all():
            raise StrayAccessError(f"the output {each.array.name} is not written whole")
    return [memory.numbers.reshape(shape) for memory, shape in zip(outputs, shapes, strict=True)]


class _Call:
    """One call of a function. Its public methods are the instructions that need it."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._values: dict[Value | Variable | Array, Any] = {}

    def call(self, function: Function, *arguments: Any) -> None:
        inner = _Call(self._threads)
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            inner._give(parameter, argument)
        inner._run(function.body)

    def in_parts(
        self, function: Function, length: int, work: int, shared: Sequence[Any], summed: Any
    ) -> None:
        parts = max(min(self._threads, length), 1)
        self.call(function, 0, length // parts, *shared, *(array for array, _ in summed))
        for part in range(1, parts):
            own = [Memory.holding(np.zeros(size, array.numbers.dtype)) for array, size in summed]
            self.call(function, length * part // parts, length * (part + 1) // parts, *shared, *own)
            for (array, size), addend in zip(summed, own, strict=True):
                array.add(np.arange(size), addend.numbers)

    def _give(self, holder: Value | Variable | Array, value: Any) -> None:
        if not isinstance(holder, Array):
            value = np.asarray(value).astype(holder.dtype, copy=False)
            value = np.broadcast_to(value, holder.lanes) if holder.lanes else value[()]
        self._values[holder] = value

    def _get(self, operand: Any) -> Any:
        if isinstance(operand, tuple):
            return [*map(self._get, operand)]
        return self._values[operand] if isinstance(operand, Value | Variable | Array) else operand

    def _run(self, block: Block) -> None:
        for statement in block:
            if isinstance(statement, Instruction):
                self._instruction(statement)
            elif isinstance(statement, For):
                bounds = self._get((statement.start, statement.stop, statement.step))
                for counter in range(*bounds):
                    self._give(statement.counter, counter)
                    self._run(statement.body)
            else:
                self._run(statement.head)
                while self._get(statement.test):
                    self._run(statement.body)
                    self._run(statement.head)

    def _instruction(self, instruction: Instruction) -> None:
        op, operands = instruction.op, self._get(instruction.operands)
        if op == "assign":
            self._give(instruction.operands[0], operands[1])
            return
        if op in ("call", "in_parts"):
            getattr(self, op)(*operands)
            return
        meaning = _MEANINGS[op] if op in _MEANINGS else OPERATIONS[op].evaluate
        try:
            found = meaning(*operands)
        except StrayAccessError as error:
            raise StrayAccessError(f"{error}, at `{Printer().instruction(instruction)}`") from None
        results = found if op == "gather" else [found]
        for holder, result in zip(instruction.results, results, strict=False):
            self._give(holder, result)


def _real_lanes(lanes: int, count: int | None) -> int:
    if count is not None and count < 1:
        raise StrayAccessError(f"a count is {count}")
    return lanes if count is None else min(lanes, count)


def _lane_numbers(start: int, lanes: int, count: int | None) -> Any:
    numbers = np.arange(lanes)
    return start + np.where(numbers < _real_lanes(lanes, count), numbers, 0)


def _first_lanes(x: Any, count: int | None) -> Any:
    return np.where(np.arange(len(x)) < _real_lanes(len(x), count), x, x.dtype.type(0))


def _fold(x: Any, lanes: int) -> Any:
    while len(x) > lanes:
        x = x[: len(x) // 2] + x[len(x) // 2 :]
    return x


def _total(x: Any) -> Any:
    """In the order of machine code, so that the two round alike."""
    spare = np.full((1 << (len(x) - 1).bit_length()) - len(x), -0.0).astype(x.dtype)
    return _fold(np.concatenate([x, spare]), 1)[0]


def _require(test: bool, message: str) -> None:
    if not test:
        raise ValueError(message)


def _load(array: Memory, at: int, lanes: int, count: int | None) -> Any:
    return array.read(_lane_numbers(at, lanes, count) if lanes else at)


def _stretch(at: int, x: Any, count: int | None) -> tuple[Any, Any]:
    """The positions and the numbers that a store writes."""
    if not np.ndim(x):
        return at, x
    size = _real_lanes(len(x), count)
    return at + np.arange(size), x[:size]


def _gather(array: Memory, start: int, rows: Any, stride: int, width: int) -> Any:
    return array.read(start + rows * stride + np.arange(width)[:, None])


def _transpose(
    array: Memory, start: int, rows: Any, stride: int, width: int, block: Memory, at: int
) -> None:
    columns = _gather(array, start, rows, stride, width)
    block.write(at + np.arange(columns.size), columns.ravel())


def _by_row(start: int, rows: Any, stride: int, count: int | None, *columns: Any) -> Any:
    """The positions and the numbers that a scatter writes, in its order."""
    size = _real_lanes(len(rows), count)
    numbers = np.stack([np.broadcast_to(each, len(rows)) for each in columns], axis=1)
    positions = start + rows[:, None] * stride + np.arange(len(columns))
    return positions[:size].ravel(), numbers[:size].ravel()


_MEANINGS: dict[str, Any] = {
    # A result is converted to its dtype and spread over its lanes anyway.
    **dict.fromkeys(["convert", "spread", "variable", "read"], lambda x, *_: x),
    "fma": lambda *numbers: OPERATIONS["fma"].evaluate(*map(np.float64, numbers)),
    "resize": lambda x, lanes: x[_lane_numbers(0, lanes, len(x))],
    "lane_numbers": _lane_numbers,
    "first_lanes": _first_lanes,
    "fold": _fold,
    "total": _total,
    "largest": np.max,
    "smallest": np.min,
    "require": _require,
    "allocate": Memory,
    "fill": lambda array, size, x: array.write(np.arange(size), x),
    "copy": Memory.copy,
    "load": _load,
    "store": lambda array, *rest: array.write(*_stretch(*rest)),
    "add_to": lambda array, *rest: array.add(*_stretch(*rest)),
    "gather": _gather,
    "transpose": _transpose,
    "scatter": lambda array, *rest: array.write(*_by_row(*rest)),
    "scatter_add": lambda array, *rest: array.add(*_by_row(*rest)),
    "matrix_product": routines.matrix_product,
    "triangular_solve": routines.triangular_solve,
    "cholesky": routines.cholesky,
    "lu": routines.lu,
    "clock": time.monotonic_ns,
}
