"""A loop's body is one function, in scalar form if it is small, which the graph calls."""

import math
from collections.abc import Sequence
from typing import Any

import casadi
from casadi import MX

from gradmark.backends.casadi import forms, shapes
from gradmark.backends.casadi.array import Symbolic
from gradmark.backends.casadi.closures import OPTIONS, Closure, are_data, arrays_in, refilled
from gradmark.backends.xp.transforms import axes_of_leaves, scan_length
from gradmark.problems.definition import Function
from gradmark.problems.errors import ProblemError
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree

# A row of calls runs twice as fast as `mapaccum`, which nests them by tens and repeats the
# forward pass at each level. A longer row takes the C compiler too long, and is nested too.
MAX_CALLS = 200


def _row_of(stacked: Symbolic) -> Symbolic:
    return shapes.broadcast_to(stacked.dtype.type(0), stacked.shape[1:])


def _stacked(likes: Sequence[Symbolic], columns: Sequence[MX], length: int) -> list[Symbolic]:
    pairs = zip(likes, columns, strict=True)
    return [Symbolic(column, (length, *like.shape), like.dtype) for like, column in pairs]


def scan(
    f: Function, init: Tree, xs: Tree = None, length: int | None = None, reverse: bool = False
) -> tuple[Tree, Tree]:
    def in_order(arrays: list[Symbolic]) -> list[Symbolic]:
        return [shapes.MEMBERS["flip"](each, 0) for each in arrays] if reverse else arrays

    carry, rows = arrays_in(init), in_order(arrays_in(xs))
    length, count = scan_length(rows or None, length), len(carry)

    def body(*given: Symbolic) -> tuple[Tree, Tree]:
        state, y = f(refilled(init, given[:count]), refilled(xs, given[count:]))
        return trees.rebuild(init, trees.leaves_like(init, state)), y

    closure = Closure(body, [*carry, *map(_row_of, rows)], [False] * count + are_data(rows))
    if [each.shape for each in closure.arrays[:count]] != [each.shape for each in carry]:
        raise ProblemError("the body of an xp.scan must return a carry of the shapes that it takes")
    step = forms.as_body(closure.function("step"))
    columns = _repeated(step, length, closure.operands([*carry, *rows]), count, len(rows))
    last = [like.like(each) for like, each in zip(closure.arrays, columns[:count], strict=False)]
    ys = in_order(_stacked(closure.arrays[count:], columns[count:], length))
    state, stacked = refilled(closure.result, last + ys)
    return state, stacked


def _repeated(
    step: casadi.Function, length: int, operands: list[MX], carried: int, sliced: int
) -> list[MX]:
    """The last carry and the joined outputs. Operands are carried, then sliced, then shared."""
    calls = [(step, 1)] * length
    if length > MAX_CALLS:
        width = math.ceil(math.sqrt(length))
        calls = [(_block(step, width, carried, sliced), width)] * (length // width)
        calls += [(step, 1)] * (length % width)
    starts = [0]
    for _, steps in calls:
        starts.append(starts[-1] + steps)
    slices = [
        casadi.vertsplit(operands[at], [start * step.numel_in(at) for start in starts])
        for at in range(carried, carried + sliced)
    ]
    carry, shared, outputs = operands[:carried], operands[carried + sliced :], []
    for number, (function, _) in enumerate(calls):
        results = function.call([*carry, *(each[number] for each in slices), *shared])
        carry = results[:carried]
        outputs.append(results)
    joined = [[each[at] for each in outputs] for at in range(carried, step.n_out())]
    return carry + [casadi.vertcat(MX(0, 1), *each) for each in joined]


def _block(step: casadi.Function, width: int, carried: int, sliced: int) -> casadi.Function:
    """So many steps as one function."""
    sizes = [step.numel_in(at) for at in range(step.n_in())]
    for at in range(carried, carried + sliced):
        sizes[at] *= width
    inputs = [MX.sym("x", size) for size in sizes]
    outputs = _repeated(step, width, inputs, carried, sliced)
    return casadi.Function("steps", inputs, outputs, OPTIONS | {"is_diff_in": step.is_diff_in()})


def vmap(f: Function, in_axes: Any = 0, out_axes: int = 0) -> Function:
    def mapped(*args: Tree) -> Tree:
        leaves = trees.leaves(args)
        axes = enumerate(axes_of_leaves(in_axes, args))
        stacks = {at: shapes.moveaxis(leaves[at], axis, 0) for at, axis in axes if axis is not None}
        rows = list(stacks.values())
        if len({*map(len, rows)}) != 1:
            raise ProblemError("xp.vmap needs arrays to map over, all of one length")

        def body(*given: Symbolic) -> Tree:
            row = dict(zip(stacks, given, strict=True))
            return f(*trees.rebuild(args, [row.get(at, leaf) for at, leaf in enumerate(leaves)]))

        closure, length = Closure(body, [*map(_row_of, rows)], are_data(rows)), len(rows[0])
        shared = [each.column for each in closure.captured]
        is_shared = [False] * len(rows) + [True] * len(shared)
        function = forms.as_body(closure.function("row")).map(length, is_shared)
        matrices = [casadi.reshape(each.column, each.size // length, length) for each in rows]
        results = _stacked(closure.arrays, function.call(matrices + shared), length)
        return refilled(closure.result, [shapes.moveaxis(each, 0, out_axes) for each in results])

    return mapped
