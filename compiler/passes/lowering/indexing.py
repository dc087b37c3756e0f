"""Gathers, scatters and updated slices, whose indices are themselves computed."""

from collections.abc import Iterator, Sequence

from gradmark.compiler.arrays import refusals
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.sizes import Size, Symbol, size_of, traced
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node, apply, constant
from gradmark.compiler.expressions.indices import entries_in, flat_index
from gradmark.compiler.passes.lowering import shapes
from gradmark.compiler.passes.lowering.bounds import ANYTHING
from gradmark.compiler.passes.lowering.entries import Indices, Lowering, Rows

MAX_SELECTED = 128  # from a row so short, an entry is picked by a masked sum, which vectorises
MIN_TABULATED_SHARE = 0.25  # of a tensor's entries; fewer are computed where they are picked


def gather(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    source, *given = x.args
    raw = [lowering.at(it, indices, rows) for it in given]
    found = tuple(map(lowering.bounds.position, raw, source.shape))
    picked = [
        at
        for at, length in enumerate(source.shape)
        if _is_picked(lowering, raw[at], length) and not _is_whole_axis(given[at], length)
    ]
    if not picked or _is_stored(lowering, source) or source.kind != "float":
        return lowering.at(source, found, rows)
    plain = graph.free_in(it for at, it in enumerate(found) if at not in picked)
    is_within_rows = any(it.op == "row" for it in source.open_steps) or any(
        found[at].free & plain for at in picked
    )
    size = size_of(source.shape)
    if not is_within_rows:
        is_much = lowering.survey.evaluations(source, found) >= MIN_TABULATED_SHARE * size
        if is_much and size <= lowering.survey.max_buffer:
            return graph.load(lowering.array(source), source.shape, found)
    elif len(picked) == 1 and traced(source.shape[picked[0]]) <= MAX_SELECTED:
        return _selected(lowering, source, found, picked[0], rows)
    return lowering.at(source, found, rows)


def _is_picked(lowering: Lowering, index: Node, length: Size) -> bool:
    return index.op not in ("axis", "constant") and (index, length) not in lowering.bounds.in_range


def _is_whole_axis(index: Tensor, length: Size) -> bool:
    """Whether it only counts along an axis, as for the columns of `x[row]`."""
    return index.op == "view" and index.args[0].op == "iota" and index.args[0].shape == (length,)


def _is_stored(lowering: Lowering, x: Tensor) -> bool:
    while not lowering.is_array(x) and x.args:
        if x.op not in ("view", "reshape", "stop_gradient", "gather", "entered"):
            return False
        x = x.args[-1] if x.op == "entered" else x.args[0]
    return True


def _selected(lowering: Lowering, source: Tensor, indices: Indices, axis: int, rows: Rows) -> Node:
    def masked(index: Indices) -> Node:
        entry = lowering.at(source, (*indices[:axis], *index, *indices[axis + 1 :]), rows)
        return apply("where", apply("equal", *index, indices[axis]), entry, 0)

    outer = (*indices, *(it for _, it in rows))
    return shapes.reduced(lowering, source, "sum", [source.shape[axis]], outer, masked)


def strict_index(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    """One that does not count from the end. JAX slices a symbolic length with such a gather."""
    index, [length] = lowering.at(x.args[0], indices, rows), x.detail
    if line := _line(index):
        axis, step, start = line
        if step > 0 and start >= 0 and start + step * (traced(axis.length) - 1) < traced(length):
            index = axis * step + start
            lowering.bounds.in_range.add((index, length))
            is_whole = index is axis and axis.length == length
            if not is_whole and Symbol in (type(axis.length), type(length)):
                lowering.requirements[f"{start} + {step} * ({axis.length} - 1) < {length}"] = None
    if lowering.bounds.is_within(index, 0, ANYTHING[1]):
        return index
    return apply("where", apply("less", index, 0), constant(length), index)  # which is out of range


def _line(index: Node) -> tuple[Node, int, int] | None:
    """The axis, the step and the start, if it is `axis * step + start`."""
    if index.op == "wrapped" and index.args[2].number == 2**32 - 1:
        index = index.args[0]  # an index into a length that fits in 32 bits
    if index.op == "axis":
        return index, 1, 0
    if index.op not in ("add", "multiply") or index.args[1].number is None:
        return None
    if not (line := _line(index.args[0])):
        return None
    (axis, step, start), number = line, index.args[1].number
    if index.op == "add":
        return axis, step, start + number
    return axis, step * number, start * number


def window_starts(lowering: Lowering, x: Tensor, rows: Rows = ()) -> Indices:
    """Of an updated slice, checked."""
    _, window, *given = x.args
    starts = []
    for start, length, width in zip(given, x.shape, window.shape, strict=True):
        if length == width:
            starts.append(constant(0))
        else:
            places = constant(length) + (1 - constant(width))
            starts.append(lowering.bounds.checked(lowering.at(start, (), rows), places))
    return tuple(starts)


def in_window(x: Tensor, starts: Indices, indices: Sequence[Node]) -> Node:
    is_inside = constant(True, "bool")
    for index, start, length, width in zip(indices, starts, x.shape, x.args[1].shape, strict=True):
        if width == 1 and length != 1:
            is_inside = apply("logical_and", is_inside, apply("equal", index, start))
        elif width != length:
            ends = apply("less_equal", start, index), apply("less", index, start + constant(width))
            is_inside = apply("logical_and", is_inside, apply("logical_and", *ends))
    return is_inside


def update_slice(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    old, window = x.args[:2]
    if 0 in window.shape:
        return lowering.at(old, indices, rows)
    starts, own = window_starts(lowering, x, rows), []
    for index, start, length, width in zip(indices, starts, x.shape, window.shape, strict=True):
        if width == length:
            own.append(index)
        elif width == 1:
            own.append(constant(0))
        else:
            own.append(apply("minimum", apply("maximum", index - start, 0), constant(width) - 1))
            if isinstance(width, Symbol):
                lowering.requirements[f"{width} > 0"] = None
    is_inside = in_window(x, starts, indices)
    if is_inside.number is not None:
        return lowering.at(*((window, tuple(own)) if is_inside.number else (old, indices)), rows)
    new = lowering.at(window, tuple(own), rows)
    return apply("where", is_inside, new, lowering.at(old, indices, rows))


def _positions(lowering: Lowering, x: Tensor, given: Sequence[Tensor], own: Indices) -> Indices:
    found = (lowering.at(each, own) for each in given)
    return tuple(map(lowering.bounds.position, found, x.shape))


def _counted(node: Node, kind: str) -> Node:
    return apply("to_int", node) if kind == "bool" else node


def scatter_add(lowering: Lowering, x: Tensor) -> Node:
    """Scatters that follow each other go into one table, so that they can share a loop."""
    scatters, old = [x], x.args[0]
    while old.op == "scatter_add" and lowering.survey.is_used_once(old):
        scatters.append(old)
        old = old.args[0]
    writes = []
    for own in lowering.everywhere(x):
        if (entry := lowering.at(old, own)).number != 0:
            writes.append(graph.write(_counted(entry, x.kind), x.shape, own))
    for scatter in reversed(scatters):
        writes += _added(lowering, scatter)
    if x.kind != "bool":
        return graph.table(x.shape, writes, x.kind)
    axes = graph.axes_over(x.shape)
    is_set = apply("not_equal", graph.load(graph.table(x.shape, writes, "int"), x.shape, axes), 0)
    return graph.table(x.shape, [graph.overwrite(is_set, x.shape, axes)], "bool", is_covered=True)


def _added(lowering: Lowering, x: Tensor) -> Iterator[Node]:
    _, values, kept, *given = x.args
    for own in lowering.everywhere(values):
        value = apply(
            "where", lowering.at(kept, own), _counted(lowering.at(values, own), x.kind), 0
        )
        positions = _positions(lowering, x, given, own)
        for axis in own:
            if axis.op == "axis" and axis not in graph.free_in(positions):
                value = graph.reduce("sum", axis, value)
        yield graph.write(value, x.shape, positions)


def scatter_set(lowering: Lowering, x: Tensor, indices: Indices, rows: Rows) -> Node:
    """A table tells which value, counted from one, is the last to be set at each place."""
    old, values, kept, *given = x.args
    if 0 in values.shape or 0 in x.shape:
        return lowering.at(old, indices, rows)
    if any(it.op == "row" for each in x.args[1:] for it in each.open_steps):
        refusals.refuse("a scatter inside a vmap", x.line)
    count = _product(values.shape)
    if isinstance(count, Symbol):
        lowering.requirements[f"{count} > 0"] = None
    number = graph.new_axis(count, ())  # one axis, so that they are set in order
    own = shapes.unravelled(number, values.shape)
    place = flat_index(x.shape, _positions(lowering, x, given, own))
    places = (2, *x.shape)  # those that are dropped go to the second half
    place = apply("where", lowering.at(kept, own), place, place + entries_in(x.shape))
    winners = graph.table(places, [graph.overwrite(number + 1, (0,), [place])], "int")
    winner = graph.load(winners, x.shape, indices)
    new = graph.load(lowering.array(values), (count,), [apply("maximum", winner - 1, 0)])
    return apply("where", apply("equal", winner, 0), lowering.at(old, indices, rows), new)


def _product(shape: Sequence[Size]) -> Size:
    if all(isinstance(length, int) for length in shape):
        return size_of(tuple(shape))
    if len(shape) == 1:
        return shape[0]
    return Symbol(f"({' * '.join(map(str, shape))})", size_of(tuple(shape)))
