"""The whole loop program: its parameters, its body, and the copies into its outputs."""

import re
from collections.abc import Sequence

from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.sizes import Shape
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.indices import entries_in
from gradmark.compiler.expressions.program import Program
from gradmark.compiler.loops import program as loops
from gradmark.compiler.loops.program import Array, Function, Parameter
from gradmark.compiler.passes.emitting.actions import Emitter
from gradmark.compiler.passes.emitting.builder import Builder
from gradmark.compiler.passes.emitting.values import Values
from gradmark.compiler.passes.scheduling.scheduler import Scheduler
from gradmark.compiler.passes.vectorising import Vectoriser

MAX_NAME_LENGTH = 24


def emitted(program: Program, paths: Sequence[str]) -> loops.Program:
    """`paths` name the arguments."""
    builder, names = Builder(), [*map(_name, paths)]
    values = Values(builder, program.real)
    kinds = [*program.dtypes, *(array.dtype for array in program.captured)]
    names += [f"captured_{at}" for at in range(len(program.captured))]
    given = []
    for at, (name, dtype) in enumerate(zip(names, kinds, strict=True)):
        given.append(Array(name, program.real if dtype.kind == "f" else dtype))
        values.arrays[graph.argument(at, dtypes.kind_of(dtype))] = given[-1]
    results = ["value", *(f"output_{at}" for at in range(1, len(program.outputs)))]
    results += [f"{name}_gradient" for name in names[: len(program.gradients)]]
    outputs = [Array(name, it) for name, (_, it) in zip(results, program.returned, strict=True)]
    in_place: dict[Node, Array] = {}
    for node, array in zip(program.results, outputs, strict=True):
        if node.kind != "float" or array.dtype == program.real:
            in_place.setdefault(node, array)

    vectors = Vectoriser(program.roots, program.order, program.real.itemsize)
    Emitter(builder, values, vectors, in_place).emit(Scheduler(program, vectors).schedule())
    for check, message in program.checks.items():
        builder.do("require", values.of(graph.load(check, (), ())), message)
    for node, array in zip(program.results, outputs, strict=True):
        if values.arrays[node] is not array:
            builder.do("copy", array, values.arrays[node], values.of(entries_in(node.shape)))

    return loops.Program(
        Function("main", (*given, *outputs, *values.scalars.values()), builder.block),
        [*map(_parameter, given, program.shapes)],
        program.captured,
        [*map(_parameter, outputs, (shape for shape, _ in program.returned))],
        [formula for formula, _ in values.scalars],
        [*dict.fromkeys(program.requirements)],
        may_contract=not _has_ties(program.roots),
    )


def _name(path: str) -> str:
    words = "_".join(re.findall(r"[A-Za-z0-9]+", path))[-MAX_NAME_LENGTH:]
    return words if words[:1].isalpha() else f"input_{words}"


def _parameter(array: Array, shape: Shape) -> Parameter:
    return Parameter(array, tuple(n if isinstance(n, int) else n.text for n in shape))


def _has_ties(roots: Sequence[Node]) -> bool:
    """An extreme's cotangent goes to the entries that equal it, so they must always round alike."""

    def is_from_another_pass(node: Node) -> bool:
        is_computed = node.op == "load" and node.args[0].op != "input"
        return is_computed or node.op in ("max", "min", "maximum", "minimum")

    return any(
        node.op in ("equal", "not_equal")
        and node.args[0].kind == "float"
        and node.args[0] is not node.args[1]
        and any(map(is_from_another_pass, node.args))
        and not any(each.op == "constant" for each in node.args)
        for node in in_order(roots)
    )
