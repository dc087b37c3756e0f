"""A loop program as calls of the runtime's functions, which build its machine code."""

from collections.abc import Callable
from functools import partial
from typing import Any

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
from gradmark.compiler.runtime import (
    allocating,
    building,
    gathering,
    lanes,
    linear_algebra,
    memory,
    positions,
    scattering,
    threads,
)
from gradmark.compiler.runtime.mathematics.lookup import elementwise
from gradmark.compiler.targets.padding import padded

# The function for each instruction that is not element-wise. It takes the operands as they are.
INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "convert": lanes.convert,
    "spread": lanes.spread,
    "resize": lanes.resize,
    "lane_numbers": lanes.lane_numbers,
    "first_lanes": lanes.first_lanes,
    "fold": lanes.fold,
    "total": lanes.total,
    "largest": lanes.largest,
    "smallest": lanes.smallest,
    "position": positions.position,
    "require": building.require,
    "variable": building.variable,
    "read": building.read,
    "assign": building.assign,
    "allocate": allocating.allocate,
    "fill": memory.fill,
    "copy": memory.copy,
    "load": memory.load,
    "store": memory.store,
    "add_to": memory.add_to,
    "gather": gathering.gather,
    "transpose": gathering.transpose,
    "scatter": scattering.scatter,
    "scatter_add": scattering.scatter_add,
    "matrix_product": linear_algebra.matrix_product,
    "triangular_solve": linear_algebra.triangular_solve,
    "cholesky": linear_algebra.cholesky,
    "lu": linear_algebra.lu,
    "call": building.call,
    "in_parts": threads.in_parts,
    "clock": building.clock,
}


def builder_of(program: Program) -> Callable[..., None]:
    """The `main` that `runtime.building.module_of` takes."""
    builders: dict[Function, Callable[..., None]] = {}
    program = padded(program)
    for function in functions(program.main):
        builders[function] = partial(_build, function, builders)
    return builders[program.main]


def _build(function: Function, builders: dict[Function, Any], *arguments: Any) -> None:
    built: dict[Any, Any] = {**builders, **dict(zip(function.parameters, arguments, strict=True))}

    def get(operand: Any) -> Any:
        if isinstance(operand, Value | Variable | Array | Function):
            return built[operand]
        return [*map(get, operand)] if isinstance(operand, tuple) else operand

    def instruction(each: Instruction) -> None:
        operands = [*map(get, each.operands)]
        if each.op in INSTRUCTIONS:
            found = INSTRUCTIONS[each.op](*operands)
        else:
            found = elementwise(each.op, [*map(building.as_value, operands)], each.results[0].dtype)
        built.update(zip(each.results, found if each.op == "gather" else [found], strict=False))

    def block(statements: Block) -> None:
        for each in statements:
            if isinstance(each, Instruction):
                instruction(each)
            elif isinstance(each, For):
                for counter in building.loop(get(each.start), get(each.stop), each.step):
                    built[each.counter] = counter
                    block(each.body)
            else:
                with building.repeat() as stop_unless:
                    block(each.head)
                    stop_unless(get(each.test))
                    block(each.body)

    block(function.body)
