"""A loop program as text."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradmark.compiler.loops.program import (
    Array,
    Block,
    For,
    Function,
    Instruction,
    Program,
    Value,
    Variable,
    functions,
)

INDENT = "  "


def text_of(program: Program) -> str:
    lines = []
    for role, parameters in (("input", program.inputs), ("output", program.outputs)):
        for each in parameters:
            lines.append(f"{role} {each.array.name}[{', '.join(map(str, each.shape))}]")
    scalars = program.main.parameters[len(program.main.parameters) - len(program.scalars) :]
    for scalar, formula in zip(scalars, program.scalars, strict=True):
        if scalar.name != formula:
            lines.append(f"scalar {scalar.name} = {formula}")
    lines += [f"require {each}" for each in program.requirements]
    for function in functions(program.main):
        lines += ["", *Printer().function(function)]
    return "\n".join(lines).lstrip() + "\n"


class Printer:
    """Within a function, it numbers the names that are used twice."""

    def __init__(self) -> None:
        self._names: dict[Value | Variable | Array, str] = {}
        self._uses = Counter[str]()

    def function(self, function: Function) -> Iterator[str]:
        yield f"function {function.name}({', '.join(map(self._declared, function.parameters))}):"
        yield from self._block(function.body)

    def instruction(self, instruction: Instruction) -> str:
        call = f"{instruction.op}({', '.join(map(self._operand, instruction.operands))})"
        results = ", ".join(map(self._declared, instruction.results))
        return f"{results} = {call}" if results else call

    def _block(self, block: Block) -> Iterator[str]:
        return (INDENT + line for line in self._statements(block))

    def _statements(self, block: Block) -> Iterator[str]:
        for statement in block:
            if isinstance(statement, Instruction):
                yield self.instruction(statement)
                continue
            names = ", ".join(map(self._operand, statement.state))
            state = f" with state {names}" if names else ""
            if isinstance(statement, For):
                bounds = ", ".join(map(self._operand, (statement.start, statement.stop)))
                step = f", {statement.step}" if statement.step != 1 else ""
                yield f"for {self._operand(statement.counter)} in range({bounds}{step}){state}:"
            else:
                yield f"repeat{state}:"
                yield from self._block(statement.head)
                yield f"{INDENT}stop unless {self._operand(statement.test)}"
            yield from self._block(statement.body)

    def _declared(self, holder: Value | Variable | Array) -> str:
        dtype = np.dtype(holder.dtype).name
        if isinstance(holder, Array):
            return f"{self._operand(holder)}: {dtype}[]"
        lanes = f"×{holder.lanes}" if holder.lanes else ""
        return f"{self._operand(holder)}: {dtype}{lanes}"

    def _operand(self, operand: Any) -> str:
        if isinstance(operand, Value | Variable | Array):
            if operand not in self._names:
                self._uses[operand.name] += 1
                number = self._uses[operand.name]
                self._names[operand] = operand.name if number == 1 else f"{operand.name}.{number}"
            return self._names[operand]
        if isinstance(operand, Function):
            return operand.name
        if isinstance(operand, tuple):
            return f"({', '.join(map(self._operand, operand))})"
        return repr(operand) if isinstance(operand, str) else str(operand)
