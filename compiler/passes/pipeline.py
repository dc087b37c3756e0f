"""The passes, in order."""

from collections.abc import Sequence

from gradmark.compiler.arrays import dtypes, refusals
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node
from gradmark.compiler.expressions.loop_order import LoopOrder
from gradmark.compiler.expressions.program import Program
from gradmark.compiler.expressions.rewriting import without_rules
from gradmark.compiler.lengths.generalising import GeneralTrace
from gradmark.compiler.loops import program as loops
from gradmark.compiler.passes.copies import without_copies
from gradmark.compiler.passes.dead_states import without_dead_states
from gradmark.compiler.passes.differentiation.reverse import gradients
from gradmark.compiler.passes.emitting.program import emitted
from gradmark.compiler.passes.hoisting import hoisted
from gradmark.compiler.passes.holding import with_held_entries
from gradmark.compiler.passes.lowering.rules import lower
from gradmark.compiler.passes.packing import packed

MAX_NODES = 100_000
GRAPH_PASSES = (without_rules, without_dead_states, without_copies, with_held_entries, hoisted)


def graph_of(trace: GeneralTrace, given: Sequence[DType], variables: int, dtype: DType) -> Program:
    """With the gradient for so many of the first arguments, which are of the `given` dtypes."""
    is_widened = any(x.dtype == dtypes.FLOAT64 for x in in_order(trace.outputs))
    real = dtypes.FLOAT64 if is_widened else dtype
    lowered = lower(trace.outputs, trace.shapes, real)
    outputs, checks, found = lowered.outputs, [*lowered.checks], list[Node]()
    if (count := len(in_order(outputs))) > MAX_NODES:
        refusals.refuse(f"a loss of {count:,} operations on single numbers")
    order = LoopOrder(outputs)
    if variables:
        shapes = {graph.argument(at, "float"): trace.shapes[at] for at in range(variables)}
        found = gradients(_only_entry(outputs[0].args), shapes, order)
    roots = [*outputs, *found, *checks]
    for graph_pass in GRAPH_PASSES:
        roots = graph_pass(roots)
    stream = iter(roots)
    returned = [(x.shape, dtype if x.kind == "float" else x.dtype) for x in trace.outputs]
    return Program(
        trace.shapes,
        [*given],
        lowered.captured,
        [next(stream) for _ in outputs],
        [next(stream) for _ in found],
        [*returned, *((shape, dtype) for shape in trace.shapes[:variables])],
        {next(stream): message for message in lowered.checks.values()},
        LoopOrder(roots, order),
        [*trace.requirements, *lowered.requirements],
        lowered.max_buffer,
        real,
    )


def loops_of(program: Program, paths: Sequence[str]) -> loops.Program:
    """`paths` name the arguments."""
    return packed(emitted(program, paths))


def _only_entry(writes: Sequence[Node]) -> Node:
    if len(writes) != 1 or writes[0].free:
        raise ValueError("the loss must be a scalar: return its sum or its mean")
    return writes[0].args[0]
