"""Makes a loop program tell how long each of its parts takes."""

import itertools
from dataclasses import replace

from gradmark.compiler.arrays.dtypes import INT64
from gradmark.compiler.loops.program import Array, Instruction, Parameter, Program, Statement
from gradmark.compiler.passes.emitting.builder import Builder


def with_clocks(program: Program) -> tuple[Program, list[str]]:
    """With the parts' names. A further output has the time at each part's start, and at the end.

    A part is a loop that threads may share, or the stretch between two such.
    """
    builder, names, clocks = Builder(), list[str](), Array("clocks", INT64)

    def read_the_clock() -> None:
        builder.do("store", clocks, len(names), builder.value("now", INT64, 0, "clock"), None)

    stretches = itertools.count(1)
    for name, part in itertools.groupby(program.main.body, _function_name):
        read_the_clock()
        names.append(name or f"step_{next(stretches)}")
        builder.block += part
    read_the_clock()
    parameters, end = program.main.parameters, len(program.main.parameters) - len(program.scalars)
    main = replace(
        program.main, parameters=(*parameters[:end], clocks, *parameters[end:]), body=builder.block
    )
    outputs = [*program.outputs, Parameter(clocks, (len(names) + 1,))]
    return replace(program, main=main, outputs=outputs), names


def _function_name(statement: Statement) -> str | None:
    if isinstance(statement, Instruction) and statement.op == "in_parts":
        return str(statement.operands[0].name)
    return None
