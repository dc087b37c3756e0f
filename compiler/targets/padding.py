"""Gives each vector a power of two of lanes, while it is in registers.

LLVM takes any other vector apart into single numbers wherever it lives across a branch, which makes
a loop several times as slow. The spare lanes copy the first, and whole registers of them are
dropped again unless something reads them.
"""

from dataclasses import replace
from typing import Any

from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.loops.program import (
    Block,
    For,
    Function,
    Instruction,
    Program,
    Statement,
    Value,
    Variable,
    functions,
)

# Besides the element-wise ones, these do the same to every lane.
_LANE_BY_LANE = {"convert", "variable", "read", "assign", "call", "in_parts"}


def padded(program: Program) -> Program:
    padder = _Padder()
    for function in functions(program.main):
        parameters = padder.operand(function.parameters)
        padder.new[function] = Function(function.name, parameters, padder.block(function.body))
    return replace(program, main=padder.new[program.main])


def _is_odd(operand: Any) -> bool:
    return isinstance(operand, Value | Variable) and operand.lanes.bit_count() > 1


class _Padder:
    def __init__(self) -> None:
        self.new: dict[Function | Value | Variable, Any] = {}

    def operand(self, operand: Any) -> Any:
        if isinstance(operand, tuple):
            return tuple(map(self.operand, operand))
        if _is_odd(operand) and operand not in self.new:
            self.new[operand] = replace(operand, lanes=1 << operand.lanes.bit_length())
        return self.new[operand] if isinstance(operand, Function) or _is_odd(operand) else operand

    def block(self, block: Block) -> list[Statement]:
        found = list[Statement]()
        for each in block:
            if isinstance(each, Instruction):
                found += self._instruction(each)
                continue
            loop = replace(each, body=self.block(each.body), state=self.operand(each.state))
            found.append(
                loop if isinstance(loop, For) else replace(loop, head=self.block(loop.head))
            )
        return found

    def _instruction(self, old: Instruction) -> list[Instruction]:
        if old.op not in ("call", "in_parts") and not any(map(_is_odd, old.operands + old.results)):
            return [old]
        if old.op in OPERATIONS or old.op in _LANE_BY_LANE:
            operands, results = self.operand(old.operands), self.operand(old.results)
            return [replace(old, operands=operands, results=results)]
        before, after = list[Instruction](), list[Instruction]()

        def trimmed(operand: Any) -> Any:
            if not _is_odd(operand):
                return operand
            exact = replace(operand)
            before.append(Instruction("resize", (self.operand(operand), exact.lanes), (exact,)))
            return exact

        def to_be_padded(result: Any) -> Any:
            if _is_odd(result):
                wide = self.operand(result)
                after.append(Instruction("resize", (result, wide.lanes), (wide,)))
            return result

        operands, results = tuple(map(trimmed, old.operands)), tuple(map(to_be_padded, old.results))
        return [*before, replace(old, operands=operands, results=results), *after]
