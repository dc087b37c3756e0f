"""Slices, reshapes, concatenations and reductions, which only change the indices."""

import functools
import re
from collections.abc import Callable, Sequence

from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import OPERATIONS, REDUCTIONS, identity
from gradmark.compiler.arrays.sizes import Shape, Size, Symbol, size_of
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node, apply, constant
from gradmark.compiler.expressions.indices import flat_index
from gradmark.compiler.passes.lowering.entries import Indices, Lowering, Rows

MAX_SEARCHED = 12  # operations, back to a reshape


def view(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    inner = []
    for length, (axis, start, step) in zip(x.args[0].shape, x.detail, strict=True):
        if axis is None:
            count, index = 1, constant(start)
        else:
            count, index = x.shape[axis], indices[axis] * constant(step) + constant(start)
        inner.append(index)
        if (count, start, step) != (length, 0, 1) and _has_a_symbol([length, count, start, step]):
            last = f"{start} + {step} * ({count} - 1)"
            ends = " and ".join(f"0 <= {each} < {length}" for each in (start, last))
            lowering.requirements[f"{count} == 0 or ({count} > 0 and {ends})"] = None
    return lowering.at(x.args[0], tuple(inner), rows)


def reshape(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    [source], inner = x.args, list[Node]()
    _require_same_size(lowering, x.shape, source.shape)
    if lowering.is_array(source):
        return lowering.loaded(source, x.shape, indices)
    for ours, theirs in _matching_axes(x.shape, source.shape):
        _require_same_size(lowering, x.shape[ours], source.shape[theirs])
        flat, lengths = flat_index(x.shape[ours], indices[ours]), source.shape[theirs]
        inner += lowering.merged.get((lengths, flat)) or unravelled(flat, lengths)
    return lowering.at(source, tuple(inner), rows)


def _has_a_symbol(sizes: Sequence[Size]) -> bool:
    return any(isinstance(each, Symbol) for each in sizes)


def _require_same_size(lowering: Lowering, *shapes: Shape) -> None:
    if any(map(_has_a_symbol, shapes)):
        sizes = [" * ".join(map(str, shape)) or "1" for shape in shapes]
        lowering.requirements[" == ".join(sizes)] = None


def _starts(x: Tensor) -> list[Node]:
    """Of a concatenation's parts, and then its end."""
    starts = [constant(0)]
    for part in x.args:
        starts.append(starts[-1] + constant(part.shape[x.detail[0]]))
    return starts


def concatenated_entry(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    [axis], starts, result = x.detail, _starts(x), None
    index = indices[axis]
    for part, start, end in reversed([*zip(x.args, starts, starts[1:], strict=False)]):
        if isinstance(part.shape[axis], Symbol) and len(x.args) > 1:
            lowering.requirements[f"{part.shape[axis]} > 0"] = None
        is_known = None not in (index.number, start.number, end.number)
        if is_known and not start.number <= index.number < end.number:
            continue
        own = apply("minimum", index, end - 1) if result else index
        own = apply("maximum", own - start, 0) if start.number != 0 else own
        entry = lowering.at(part, (*indices[:axis], own, *indices[axis + 1 :]), rows)
        result = apply("where", apply("less", index, end), entry, result) if result else entry
    assert result
    return result


def concatenated_array(lowering: Lowering, x: Tensor) -> Node:
    [axis], writes = x.detail, []
    lengths = [part.shape[axis] for part in x.args]
    if _has_a_symbol([*lengths, x.shape[axis]]):
        lowering.requirements[f"{' + '.join(map(str, lengths))} == {x.shape[axis]}"] = None
    for part, start in zip(x.args, _starts(x), strict=False):
        for own in lowering.everywhere(part):
            indices = (*own[:axis], own[axis] + start, *own[axis + 1 :])
            writes.append(graph.overwrite(lowering.at(part, own), x.shape, indices))
    return graph.table(x.shape, writes, x.kind, is_covered=True)


def reduction(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    [source] = x.args
    factors = [_factors(source, axis, MAX_SEARCHED) for axis in x.detail]

    def entry(chosen: Indices) -> Node:
        stream, kept, inner = iter(chosen), iter(indices), []
        for axis in range(source.ndim):
            if axis in x.detail:
                lengths = factors[x.detail.index(axis)]
                parts = tuple(next(stream) for _ in lengths)
                inner.append(flat_index(lengths, parts))
                lowering.merged[lengths, inner[-1]] = parts
            else:
                inner.append(next(kept))
        return lowering.at(source, tuple(inner), rows)

    lengths = [n for each in factors for n in each]
    outer = (*indices, *(it for _, it in rows))
    result = reduced(lowering, x, x.op, lengths, outer, entry)
    is_one_reduction = len(lengths) == 1 and result.op == x.op
    if x.op == "sum" or not x.moves or is_one_reduction:
        return result

    # A tie is shared equally among all the entries, which extremes of extremes would not do.
    def total(term: Callable[[Node, Node], Node]) -> Node:
        def of_entry(chosen: Indices) -> Node:
            return term(apply("equal", entry(chosen), result), entry(chosen))

        return reduced(lowering, x, "sum", lengths, outer, of_entry)

    winners = total(lambda wins, value: apply("to_float", wins))
    return apply(
        "ruled", result, total(lambda wins, value: apply("where", wins, value, 0)) / winners
    )


def reduced(
    lowering: Lowering,
    x: Tensor,
    op: str,
    lengths: Sequence[Size],
    outer: Indices,
    entry: Callable[[Indices], Node],
) -> Node:
    """Of the entries at all indices below those lengths, for the tensor x."""
    if not lengths:
        return entry(())

    def part(index: Node) -> Node:
        def inner_entry(rest: Indices) -> Node:
            return entry((index, *rest))

        term = reduced(lowering, x, op, lengths[1:], (*outer, index), inner_entry)
        return graph.reduce(op, index, term) if index.op == "axis" else term

    parts = [part(index) for index in lowering.along(x, lengths[0], outer)]
    if not parts:
        return constant(identity(op, x.kind), x.kind)
    return functools.reduce(functools.partial(apply, REDUCTIONS[op]), parts)


@functools.lru_cache(maxsize=4096)
def _matching_axes(ours: Shape, theirs: Shape) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold as many entries in both shapes."""
    runs, start, their_start = [], 0, 0
    for end in range(1, len(ours)) if size_of(ours) else ():
        ends = range(their_start + 1, len(theirs))
        their_end = next((at for at in ends if size_of(theirs[:at]) == size_of(ours[:end])), None)
        # With other lengths in them, the two runs would agree at the traced lengths alone.
        if their_end and _names(ours[start:end]) == _names(theirs[their_start:their_end]):
            runs.append((slice(start, end), slice(their_start, their_end)))
            start, their_start = end, their_end
    return [*runs, (slice(start, None), slice(their_start, None))]


def _names(shape: Shape) -> list[str]:
    return sorted(re.findall(r"n\d+", " ".join(map(str, shape))))


def unravelled(flat: Node, lengths: Shape) -> Indices:
    indices: Indices = ()
    for length in map(constant, lengths[:0:-1]):
        rest = apply("quotient", flat, length)
        indices = (constant(0) if length.number == 1 else flat - rest * length, *indices)
        flat = rest
    return (flat, *indices)[: len(lengths)]


@functools.lru_cache(maxsize=4096)
def _factors(x: Tensor, axis: int, depth: int) -> Shape:
    """The axes that a reshape has merged into this one. A loop for each needs no division."""
    if x.op == "reshape" and x.args[0].args:
        for ours, theirs in _matching_axes(x.shape, x.args[0].shape):
            if range(x.ndim)[ours] == range(axis, axis + 1):
                return x.args[0].shape[theirs]
    if x.op == "view" and depth:
        for at, cut in enumerate(x.detail):
            if cut == (axis, 0, 1) and x.args[0].shape[at] == x.shape[axis]:
                return _factors(x.args[0], at, depth - 1)
    if x.op in OPERATIONS and depth:
        return max((_factors(each, axis, depth - 1) for each in x.args), key=len)
    return (x.shape[axis],)
