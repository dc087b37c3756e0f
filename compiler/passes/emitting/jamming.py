"""Unroll and jam: a few passes of a loop run side by side, and share their inner loop.

In a matrix product the passes then share their loads, and their sums hide each other's latency.
The passes of an axis's loop are independent, apart from the order in which they add.
"""

from collections.abc import Sequence

from gradmark.compiler.loops.program import For, Instruction, Statement, Value
from gradmark.compiler.runtime.lanes import REGISTER_BYTES

SUM_REGISTERS = 8  # enough to keep the multipliers busy, and few enough to leave room for factors
MAX_PASSES = 4
MAX_INNER_INSTRUCTIONS = 24
MAX_OUTER_INSTRUCTIONS = 60


def passes_for(body: Sequence[Statement]) -> int:
    """How many passes of a loop with this body are best run together."""
    loops = [it for it in body if not isinstance(it, Instruction)]
    if len(loops) != 1 or not isinstance(loops[0], For) or len(body) > MAX_OUTER_INSTRUCTIONS:
        return 1
    inner = [it for it in loops[0].body if isinstance(it, Instruction)]
    if len(inner) < len(loops[0].body) or len(inner) > MAX_INNER_INSTRUCTIONS:
        return 1
    results = [it.results[0] for it in inner if it.op == "multiply"]
    products = [it for it in results if isinstance(it, Value) and it.lanes and it.dtype.kind == "f"]
    if not products or not {it.op for it in inner} <= _PLAIN:
        return 1
    registers = sum(-(-it.lanes * it.dtype.itemsize // REGISTER_BYTES) for it in products)
    return max(1, min(MAX_PASSES, SUM_REGISTERS // registers))


_PLAIN = {*"load add_to read assign add subtract multiply fold first_lanes spread".split()}


def jammed(bodies: Sequence[Sequence[Statement]]) -> list[Statement]:
    """They are those of successive passes, and so alike."""
    before, loops, after = list[Statement](), list[For](), list[Statement]()
    for body in bodies:
        [(at, loop)] = [(at, it) for at, it in enumerate(body) if isinstance(it, For)]
        before += body[:at]
        loops.append(loop)
        after += body[at + 1 :]
    first, *others = loops
    inner = [*first.body]
    for loop in others:
        inner += [Instruction("add", (first.counter, 0), (loop.counter,)), *loop.body]
    state = tuple(dict.fromkeys(variable for loop in loops for variable in loop.state))
    return [*before, For(first.counter, first.start, first.stop, first.step, inner, state), *after]
