"""Splits a scan whose states would take too much memory into blocks of steps.

The reverse pass stores each loop's states, and computes its body again. So an outer scan over the
blocks, around an inner scan over one block's steps, stores the states at the blocks' starts and
those of a single block. That takes one more forward pass.

This rewrite takes a program whose lengths are Symbols.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from gradmark.compiler.arrays import control, dtypes, lines
from gradmark.compiler.arrays.control import Tensors
from gradmark.compiler.arrays.node import Tensor, substituted
from gradmark.compiler.arrays.sizes import Size, Symbol, traced
from gradmark.compiler.arrays.tensors import apply
from gradmark.compiler.arrays.walking import in_order

MAX_STORED_BYTES = 256 * 2**20  # by one scan


def checkpointed(outputs: Sequence[Tensor]) -> list[Tensor]:
    result, seen = [*outputs], set[Tensor]()  # the steps of the scans that are done with
    while True:
        scans = _reversed_scans(result)
        loop = next((it for it in scans if it.args[0] not in seen and _block_length(it)), None)
        if loop is None:
            return result
        blocked = _in_blocks(loop, scans[loop], seen)
        result = substituted(result, dict(zip(scans[loop], blocked, strict=True)))


def limits(outputs: Sequence[Tensor]) -> list[str]:
    """Conditions on the lengths, under which the scans that now need no blocks still need none."""
    conditions = []
    for loop in _reversed_scans(outputs):
        [length], stored = loop.detail, _stored_states(loop)
        if stored and traced(length) * _bytes_of(stored) <= MAX_STORED_BYTES:
            sizes = [[x.dtype.itemsize, length, *x.shape] for x in stored]
            if any(isinstance(factor, Symbol) for size in sizes for factor in size):
                total = " + ".join(" * ".join(map(str, size)) for size in sizes)
                conditions.append(f"{total} <= {MAX_STORED_BYTES}")
    return conditions


def _reversed_scans(outputs: Sequence[Tensor]) -> dict[Tensor, list[Tensor]]:
    """The scans that a gradient may pass through, each with its results."""
    results: dict[Tensor, list[Tensor]] = {}
    for x in in_order(outputs):
        if x.op in ("final", "stacked") and x.args[0].op == "scan":
            results.setdefault(x.args[0], []).append(x)
    return {loop: own for loop, own in results.items() if any(x.moves for x in own)}


def _stored_states(loop: Tensor) -> list[Tensor]:
    """All but those that are changed in place."""
    stored = []
    for position, state in enumerate(control.states_of(loop)[1]):
        origin = state
        while origin.op == "update_slice":
            origin = origin.args[0]
        if not (_is_state(origin, loop) and origin.detail[0] == position):
            stored.append(state)
    return stored


def _is_state(x: Tensor, loop: Tensor) -> bool:
    return x.op == "state" and x.args[0] is loop.args[0]


def _bytes_of(arrays: Tensors) -> int:
    return sum(x.dtype.itemsize * math.prod(map(traced, x.shape)) for x in arrays)


def _block_length(loop: Tensor) -> int | None:
    """A power of two near the best, or None if the scan is small or blocks would save nothing."""
    steps, per_step = traced(loop.detail[0]), _bytes_of(_stored_states(loop))
    if steps * per_step <= MAX_STORED_BYTES:
        return None
    per_block = _bytes_of(control.states_of(loop)[0])  # which are all stored
    length: int = 2 ** round(math.log2(steps * per_block / per_step) / 2)
    saves = math.ceil(steps / length) * per_block + length * per_step < steps * per_step
    return length if saves else None


def _in_blocks(loop: Tensor, results: Tensors, seen: set[Tensor]) -> list[Tensor]:
    """What takes the place of each of its results."""
    [steps], length = loop.detail, _block_length(loop)
    assert length
    blocks = _formula(f"(({steps} + {length - 1}) // {length})", steps, -(-traced(steps) // length))
    first, following = control.states_of(loop)
    ys = [x.args[1] for x in results if x.op == "stacked"]

    def of_a_block(block: Tensor, at_its_start: Tensors) -> tuple[Tensors, Tensors]:
        start = block * length

        def of_a_step(step: Tensor, states: Tensors) -> tuple[Tensors, Tensors]:
            seen.update([block, step])
            body = _moved([*following, *ys], loop, step, start + step, states)
            return body[: len(first)], body[len(first) :]

        count = apply("minimum", apply("maximum", loop.args[1] - start, 0), length)
        return control.scan(of_a_step, at_its_start, length, count)

    with lines.at(loop.line):
        all_blocks = Tensor("constant", (), (), dtypes.INT64, (blocks,))
        finals, stacked = control.scan(of_a_block, first, blocks, all_blocks)
        rows = (_joined(x, steps) for x in stacked)
        return [finals[x.detail[0]] if x.op == "final" else next(rows) for x in results]


def _moved(
    body: Tensors, loop: Tensor, step: Tensor, position: Tensor, states: Tensors
) -> list[Tensor]:
    """From the loop into one with that step and those states, at that position in the whole."""
    old = loop.args[0]
    made = {old: position}
    for x in in_order(body, lambda x: x.args if old in x.open_steps else ()):
        if _is_state(x, loop):
            made[x] = states[x.detail[0]]
        elif x is not old and old in x.open_steps:
            args = [made.get(each, each) for each in x.args]
            if x.op == "entered" and x.args[0] is old:
                args[0] = step
            made[x] = replace(x, args=tuple(args))
    return [made.get(x, x) for x in body]


def _joined(stacked: Tensor, steps: Size) -> Tensor:
    """The blocks' rows as one array, less the last block's spare ones."""
    blocks, length, *rest = stacked.shape
    total = _formula(f"({blocks} * {length})", blocks, traced(blocks) * length)
    rows = Tensor("reshape", (stacked,), (total, *rest), stacked.dtype)
    cuts = tuple((axis, 0, 1) for axis in range(rows.ndim))
    return Tensor("view", (rows,), (steps, *rest), rows.dtype, cuts)


def _formula(text: str, of: Size, value: int) -> Size:
    return Symbol(text, value) if isinstance(of, Symbol) else value
