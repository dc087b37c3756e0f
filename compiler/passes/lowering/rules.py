"""How each kind of tensor is lowered: as an expression for any entry, or as a whole array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import REDUCTIONS
from gradmark.compiler.arrays.sizes import Shape
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node, constant
from gradmark.compiler.passes.lowering import indexing, loops, shapes
from gradmark.compiler.passes.lowering.entries import ArrayRule, EntryRule, Indices, Lowering, Rows
from gradmark.compiler.passes.lowering.survey import Survey


@dataclass(frozen=True)
class Lowered:
    outputs: list[Node]  # a table for each
    checks: dict[Node, str]  # tables of one truth, each with the error if it does not hold
    captured: list[Any]  # arrays that follow the arguments
    requirements: list[str]  # on the lengths
    max_buffer: int


def lower(outputs: Sequence[Tensor], arguments: Sequence[Shape], real: DType) -> Lowered:
    survey = Survey(outputs, arguments)
    lowering = Lowering(survey, real, _ENTRIES, _ARRAYS)
    for x in survey.tensors:
        if x.op == "required":
            lowering.checks[lowering.table(x.args[1])] = x.detail[0]
    tables = lowering.finished([*map(lowering.table, outputs)])
    captured = [each.array for each in lowering.captured.values()]
    return Lowered(tables, lowering.checks, captured, [*lowering.requirements], survey.max_buffer)


def _captured(lowering: Lowering, x: Tensor) -> Node:
    key = x.detail, x.array.dtype, x.array.shape
    lowering.captured.setdefault(key, x)
    return graph.argument(lowering.survey.arguments + [*lowering.captured].index(key), x.kind)


def _vmap(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    return lowering.at(x.args[0], indices[1:], (*rows, (x.args[1], indices[0])))


def _routine(lowering: Lowering, x: Tensor) -> Node:
    operands = [_operand(lowering, each) for each in x.args]
    if x.op == "matrix_product":
        return graph.routine(x.op, operands, x.shape, x.args[0].shape[-1], False, False)
    if x.op == "triangular_solve":
        return graph.routine(x.op, operands, x.shape, *x.detail, False)
    return graph.routine(x.op, operands, x.shape)


def _operand(lowering: Lowering, x: Tensor) -> Node:
    """A state is copied, as only its loads can be told to read its history."""
    if x.op not in ("state", "view", "reshape"):
        return lowering.array(x)
    axes = graph.axes_over(x.shape)  # with none written out, a mere copy is seen to be one
    whole = graph.overwrite(lowering.at(x, axes), x.shape, axes)
    return graph.table(x.shape, [whole], is_covered=True)


_ENTRIES: dict[str, EntryRule] = {
    "constant": lambda lowering, x, indices, rows: constant(x.detail[0], x.kind),
    "iota": lambda lowering, x, indices, rows: indices[0],
    "row": lambda lowering, x, indices, rows: rows[0][1],
    "required": lambda lowering, x, indices, rows: lowering.at(x.args[0], indices, rows),
    "vmap": _vmap,
    "view": shapes.view,
    "reshape": shapes.reshape,
    "concatenate": shapes.concatenated_entry,
    **dict.fromkeys(REDUCTIONS, shapes.reduction),
    "gather": indexing.gather,
    "strict_index": indexing.strict_index,
    "update_slice": indexing.update_slice,
    "scatter_set": indexing.scatter_set,
    "step": loops.step,
    "entered": loops.entered,
}
_ARRAYS: dict[str, ArrayRule] = {
    "argument": lambda lowering, x: graph.argument(x.detail[0], x.kind),
    "captured": _captured,
    "concatenate": shapes.concatenated_array,
    "scatter_add": indexing.scatter_add,
    **dict.fromkeys(graph.ROUTINES, _routine),
    "scan": loops.loop,
    "while": loops.loop,
    "state": loops.state,
    "final": loops.final,
    "stacked": loops.stacked,
    "chosen": loops.chosen,
}
