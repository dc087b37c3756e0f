"""Appends statements to the blocks of a loop program."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gradmark.compiler.arrays.dtypes import INT64, DType
from gradmark.compiler.arrays.lines import Line
from gradmark.compiler.loops.program import (
    Array,
    For,
    Instruction,
    Statement,
    Value,
    Variable,
    statements,
)

Operand = Any  # a Value, or a number that is known when compiling


def lanes_of(operand: Operand) -> int:
    return operand.lanes if isinstance(operand, Value) else 0


def dtype_of(operand: Operand) -> DType:
    found: DType = INT64 if type(operand) is int else operand.dtype
    return found


class Builder:
    def __init__(self) -> None:
        self.block: list[Statement] = []
        self.line: Line | None = None  # of the user's code, for the next instructions

    def do(self, op: str, *operands: Any) -> None:
        self.block.append(Instruction(op, operands, (), self.line))

    def value(self, name: str, dtype: DType, lanes: int, op: str, *operands: Any) -> Value:
        result = Value(name, dtype, lanes)
        self.block.append(Instruction(op, operands, (result,), self.line))
        return result

    def like(self, op: str, *operands: Operand, name: str | None = None) -> Value:
        """An element-wise operation that gives the dtype of its last operand."""
        lanes = max(map(lanes_of, operands))
        return self.value(name or op, dtype_of(operands[-1]), lanes, op, *operands)

    def spread(self, x: Operand, lanes: int) -> Operand:
        if lanes_of(x) == lanes:
            return x
        return self.value("spread", dtype_of(x), lanes, "spread", x, lanes)

    def converted(self, x: Operand, dtype: DType) -> Operand:
        if dtype_of(x) == dtype:
            return x
        return self.value("converted", dtype, lanes_of(x), "convert", x, dtype)

    def rounded_down(self, start: Operand, stop: Operand, step: int) -> Operand:
        """Where the last whole step from the start ends."""
        if isinstance(start, int) and isinstance(stop, int):
            return stop - (stop - start) % step
        span = self.like("maximum", self.like("subtract", stop, start), 0)
        steps = self.like("quotient", span, step)
        return self.like("add", start, self.like("multiply", steps, step), name="middle")

    def variable(self, name: str, x: Operand) -> Variable:
        result = Variable(name, dtype_of(x), lanes_of(x))
        self.block.append(Instruction("variable", (x,), (result,)))
        return result

    def read(self, variable: Variable) -> Value:
        return self.value(variable.name, variable.dtype, variable.lanes, "read", variable)

    def allocate(self, name: str, dtype: DType, size: Operand) -> Array:
        result = Array(name, dtype)
        self.block.append(Instruction("allocate", (dtype, size), (result,)))
        return result

    @contextmanager
    def new_block(self) -> Iterator[list[Statement]]:
        """It is left to the caller to put it somewhere."""
        outer, self.block = self.block, []
        yield self.block
        self.block = outer

    @contextmanager
    def loop(self, name: str, start: Operand, stop: Operand, step: int = 1) -> Iterator[Value]:
        counter = Value(name, INT64)
        with self.new_block() as body:
            yield counter
        self.block.append(For(counter, start, stop, step, body, assigned_in(body)))


def assigned_in(block: list[Statement]) -> tuple[Variable, ...]:
    """The variables from outside it."""
    instructions = [it for it in statements(block) if isinstance(it, Instruction)]
    own = {it.results[0] for it in instructions if it.op == "variable"}
    assigned = (it.operands[0] for it in instructions if it.op == "assign")
    return tuple(dict.fromkeys(it for it in assigned if it not in own))


def used_in(block: list[Statement]) -> list[Value | Array]:
    """The values and arrays from outside it."""
    own, used = set[Any](), list[Any]()
    for statement in statements(block):
        if isinstance(statement, Instruction):
            own.update(statement.results)
            used += statement.operands
        elif isinstance(statement, For):
            own.add(statement.counter)
            used += [statement.start, statement.stop]
    return [*dict.fromkeys(it for it in used if isinstance(it, Value | Array) and it not in own)]
