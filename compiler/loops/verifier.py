"""Whether a loop program keeps the rules of `program.py`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from gradmark.compiler.loops.printer import Printer
from gradmark.compiler.loops.program import (
    ROUTINES,
    Array,
    Block,
    For,
    Function,
    Instruction,
    Program,
    Value,
    Variable,
    While,
    functions,
    leaves,
    statements,
)
from gradmark.compiler.loops.signatures import (
    MalformedProgramError,
    Type,
    require,
    results_of,
    type_of,
)

Holder = Value | Variable | Array
# Which operand of an instruction is the array that it writes
_WRITES = {
    **dict.fromkeys(["fill", "copy", "store", "add_to", "scatter", "scatter_add"], 0),
    **dict.fromkeys(ROUTINES, 0),
    "transpose": 5,
}


def verify(program: Program) -> None:
    """Raises a MalformedProgramError, which names the function and the instruction."""
    written: dict[Function, set[Array]] = {}
    for function in functions(program.main):
        try:
            _Scope().function(function)
            written[function] = _written_by(function, written)
        except MalformedProgramError as error:
            raise MalformedProgramError(f"in {function.name}: {error}") from None
    _check_parameters(program, written[program.main])


def _check_parameters(program: Program, written: set[Array]) -> None:
    parameters = program.main.parameters
    given = len(program.inputs) + len(program.constants)
    arrays = given + len(program.outputs)
    require(len(parameters) == arrays + len(program.scalars), "main has too many or few parameters")
    listed = [*parameters[: len(program.inputs)], *parameters[given:arrays]]
    for parameter, wanted in zip(listed, [*program.inputs, *program.outputs], strict=True):
        require(parameter is wanted.array, f"main should take {wanted.array.name} in its place")
    for parameter in parameters[:given]:
        require(isinstance(parameter, Array), f"main's {parameter.name} should be an array")
        require(parameter not in written, f"{parameter.name} is written, and is not an output")
    for parameter in parameters[arrays:]:
        is_number = isinstance(parameter, Value) and not parameter.lanes
        require(is_number, f"main's {parameter.name} should be a number")


def _written_by(function: Function, others: dict[Function, set[Array]]) -> set[Array]:
    """It also checks that no function is given an array twice and writes it."""
    written = set[Array]()
    for statement in statements(function.body):
        if not isinstance(statement, Instruction):
            continue
        if statement.op in _WRITES:
            written.add(statement.operands[_WRITES[statement.op]])
        elif statement.op in ("call", "in_parts"):
            callee, arguments = statement.operands[0], _arguments(statement)
            for parameter, argument in zip(callee.parameters, arguments, strict=True):
                if parameter in others[callee]:
                    uses = sum(each is argument for each in arguments)
                    require(uses == 1, f"{callee.name} gets {argument.name} twice, and writes it")
                    written.add(argument)
    return written


def _arguments(call: Instruction) -> Sequence[Any]:
    if call.op == "call":
        return call.operands[1:]
    shared, summed = call.operands[3:]
    return [0, 0, *shared, *(array for array, _ in summed)]


class _Scope:
    def __init__(self) -> None:
        self._given, self._visible = set[Holder](), set[Holder]()

    def function(self, function: Function) -> None:
        for parameter in function.parameters:
            require(isinstance(parameter, Value | Array), "a parameter is a value or an array")
            self._give(parameter)
        self._block(function.body)

    def _give(self, holder: Holder) -> None:
        require(holder not in self._given, f"{holder.name} is given twice")
        require(isinstance(holder.dtype, np.dtype), f"{holder.name} needs a NumPy dtype")
        self._given.add(holder)
        self._visible.add(holder)

    def _use(self, operand: Any) -> None:
        if isinstance(operand, Holder):
            require(operand in self._visible, f"{operand.name} is used outside its scope")

    def _block(self, block: Block) -> set[Variable]:
        """Returns the variables that it assigns."""
        assigned = set[Variable]()
        for statement in block:
            if isinstance(statement, Instruction):
                self._instruction(statement)
                if statement.op == "assign":
                    assigned.add(statement.operands[0])
            else:
                assigned |= self._loop(statement)
        return assigned

    def _loop(self, loop: For | While) -> set[Variable]:
        if isinstance(loop, For):
            self._bounds(loop)
            self._give(loop.counter)
            assigned = self._block(loop.body)
            self._visible.remove(loop.counter)
        else:
            assigned = self._block(loop.head)
            self._use(loop.test)
            require(type_of(loop.test) == Type(BOOL), "a loop's test should be one bool")
            assigned |= self._block(loop.body)
            self._end(loop.head)
        self._end(loop.body)
        assigned = {each for each in assigned if each in self._visible}
        names = sorted(each.name for each in assigned)
        require(assigned == set(loop.state), f"a loop should name {names} as its state")
        return assigned

    def _bounds(self, loop: For) -> None:
        self._use(loop.start)
        self._use(loop.stop)
        types = {type_of(each) for each in (loop.counter, loop.start, loop.stop)}
        require(types == {Type(INT64)}, f"{loop.counter.name} and its bounds should be int64")
        require(type(loop.step) is int and loop.step > 0, "a loop's step should be a positive int")

    def _end(self, block: Block) -> None:
        for statement in block:
            if isinstance(statement, Instruction):
                self._visible.difference_update(statement.results)

    def _instruction(self, instruction: Instruction) -> None:
        try:
            for operand in leaves(instruction.operands):
                self._use(operand)
            wanted = results_of(instruction.op, instruction.operands)
            require(len(wanted) == len(instruction.results), f"it has {len(wanted)} results")
            for result, kind in zip(instruction.results, wanted, strict=True):
                self._give(result)
                dtypes = (FLOAT32, FLOAT64) if kind.dtype is None else (kind.dtype,)
                allowed = [kind._replace(dtype=each) for each in dtypes]
                words = f"a {kind.holder.__name__} of {dtypes[-1]} with {kind.lanes} lanes"
                require(type_of(result) in allowed, f"{result.name} should be {words}")
        except MalformedProgramError as error:
            where = ", from {}:{}".format(*instruction.line) if instruction.line else ""
            text = Printer().instruction(instruction)
            raise MalformedProgramError(f"{error}, at `{text}`{where}") from None
