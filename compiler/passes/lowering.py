"""From tensors to the graph: each tensor becomes the expression for one of its entries."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.operations import ARITHMETIC, OPERATIONS, REDUCTIONS, Kind, identity
from gradmark.compiler.arrays.sizes import Shape, Size, Symbol, traced
from gradmark.compiler.arrays.tensors import Tensor
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node, apply, constant

MAX_SELECTED = 128  # from a row so short, an entry is picked by a masked sum, which vectorises

Indices = tuple[Node, ...]
Rows = tuple[tuple[Tensor, Node], ...]  # the position in each enclosing `vmap`


class Lowering:
    def __init__(self, arguments: int, max_unrolled: int, max_table: int, real: DType) -> None:
        self._real = real  # what the kernel computes its floats in
        self.captured: list[Tensor] = []  # they follow the arguments
        self.requirements: dict[str, None] = {}  # on the lengths, for a slice to lie in its array
        self._arguments, self._max_unrolled, self._max_table = arguments, max_unrolled, max_table
        self._entries: dict[Any, Node] = {}
        self._merged: dict[tuple[Shape, Node], Indices] = {}
        self._in_range: set[tuple[Node, Size]] = set()  # indices, each with its array's length
        self._open_rows: dict[int, frozenset[int]] = {}

    def table(self, x: Tensor) -> Node:
        entries = self._everywhere(x.shape, ())
        return graph.table(
            x.shape, [graph.write(_as_float(self.at(x, it)), x.shape, it) for it in entries]
        )

    def at(self, x: Tensor, indices: Indices, rows: Rows = ()) -> Node:
        rows = tuple(each for each in rows if id(each[0]) in self._rows_of(x))
        key = id(x), indices, tuple((id(row), index) for row, index in rows)
        if key not in self._entries:
            if x.op in OPERATIONS:
                node = apply(x.op, *(self.at(it, indices, rows) for it in x.args))
            else:
                lower = getattr(self, "_reduction" if x.op in REDUCTIONS else f"_{x.op}")
                node = lower(x, indices, rows)
            self._entries[key] = self._narrowed(x, node)
        return self._entries[key]

    def _narrowed(self, x: Tensor, node: Node) -> Node:
        """As it would be in the tensor's dtype, which may be narrower than the kernel's."""
        if x.dtype == dtypes.FLOAT32:
            is_literal = x.op == "constant" and x.array is None and not x.is_weak
            is_computed = x.op in OPERATIONS or x.op in ("sum", "argument") or is_literal
            is_folded = node.number is not None and x.op != "constant"
            is_rounded = is_computed and (is_folded or self._real != x.dtype)
            return apply("to_single", node) if is_rounded else node
        if x.kind != "int" or x.dtype.itemsize == 8:
            return node
        is_counter = node.op == "axis" and x.dtype.itemsize == 4
        is_cut = x.op == "to_int" and not np.can_cast(x.args[0].dtype, x.dtype)
        if is_counter or not (is_cut or x.op in ARITHMETIC):
            return node
        limits = np.iinfo(x.dtype)
        return apply("wrapped", node, limits.min, limits.max - limits.min)

    def _strict_index(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        """One that does not count from the end: JAX has seen to that, where it is meant to."""
        index, length = self.at(x.args[0], indices, rows), constant(x.detail[0])
        if index.op == "where":
            test, shifted, plain = index.args
            shifted = _unwrapped(shifted)
            is_shifted = shifted.op == "add" and shifted.args[0] is plain
            is_by_length = is_shifted and _unwrapped(shifted.args[1]) is length
            if is_by_length and test is apply("less", plain, 0):
                return plain  # a gather counts from the end by itself, and more quickly
        if line := _line(index):
            axis, step, start = line
            if step > 0 and start >= 0:
                return self._sliced(axis, step, start, x.detail[0])
        if index.number is not None and index.number >= 0:
            return index
        return apply("where", apply("less", index, 0), length, index)

    def _sliced(self, axis: Node, step: int, start: int, length: Size) -> Node:
        """JAX slices a symbolic length with a gather. Its indices need no check one by one."""
        index = axis * step + start
        if start + step * (traced(axis.length) - 1) < traced(length):
            self._in_range.add((index, length))
            is_whole = index is axis and axis.length == length
            if not is_whole and Symbol in (type(axis.length), type(length)):
                self.requirements[f"{start} + {step} * ({axis.length} - 1) < {length}"] = None
        return index

    def _constant(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        return constant(x.detail[0], x.kind)

    def _iota(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        return indices[0]

    def _argument(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        return graph.load(self._array(x), x.shape, indices)

    _captured = _argument

    def _array(self, x: Tensor) -> Node:
        if x.op == "argument":
            return graph.argument(x.detail[0], x.kind)
        keys = [(each.detail, each.array.dtype) for each in self.captured]
        self.captured += [x] * ((key := (x.detail, x.array.dtype)) not in keys)
        return graph.argument(self._arguments + [*keys, key].index(key), x.kind)

    def _row(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        return rows[0][1]

    def _vmap(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        return self.at(x.args[0], indices[1:], (*rows, (x.args[1], indices[0])))

    def _view(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        inner = []
        for length, (axis, start, step) in zip(x.args[0].shape, x.detail, strict=True):
            count = 1 if axis is None else x.shape[axis]
            inner.append(
                constant(start)
                if axis is None
                else indices[axis] * constant(step) + constant(start)
            )
            if (count, start, step) != (length, 0, 1) and Symbol in map(
                type, (length, count, start, step)
            ):
                last = f"{start} + {step} * ({count} - 1)"
                ends = " and ".join(f"0 <= {each} < {length}" for each in (start, last))
                self.requirements[f"{count} == 0 or ({count} > 0 and {ends})"] = None
        return self.at(x.args[0], tuple(inner), rows)

    def _reshape(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        [source], inner = x.args, list[Node]()
        self._require_same_size(x.shape, source.shape)
        if source.op in ("argument", "captured"):
            return graph.load(self._array(source), x.shape, indices)
        for ours, theirs in _matching_axes(x.shape, source.shape):
            self._require_same_size(x.shape[ours], source.shape[theirs])
            flat, lengths = graph.flat_index(x.shape[ours], indices[ours]), source.shape[theirs]
            inner += self._merged.get((lengths, flat)) or _unravelled(flat, lengths)
        return self.at(source, tuple(inner), rows)

    def _require_same_size(self, *shapes: Shape) -> None:
        if any(isinstance(length, Symbol) for shape in shapes for length in shape):
            sizes = [" * ".join(map(str, shape)) or "1" for shape in shapes]
            self.requirements[" == ".join(sizes)] = None

    def _concatenate(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        [axis], result = x.detail, None
        index, ends = indices[axis], [constant(0)]
        for part in x.args:
            ends.append(ends[-1] + constant(part.shape[axis]))
            if isinstance(part.shape[axis], Symbol) and len(x.args) > 1:
                self.requirements[f"{part.shape[axis]} > 0"] = None
        for part, start, end in reversed([*zip(x.args, ends, ends[1:], strict=False)]):
            own = apply("minimum", index, end - 1) if result else index
            own = apply("maximum", own - start, 0) if start.number != 0 else own
            entry = self.at(part, (*indices[:axis], own, *indices[axis + 1 :]), rows)
            result = apply("where", apply("less", index, end), entry, result) if result else entry
        assert result
        return result

    def _reduction(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        [source] = x.args
        factors = [_factors(source, axis) for axis in x.detail]

        def entry(chosen: Indices) -> Node:
            stream, kept, inner = iter(chosen), iter(indices), []
            for axis in range(source.ndim):
                if axis in x.detail:
                    lengths = factors[x.detail.index(axis)]
                    parts = tuple(next(stream) for _ in lengths)
                    self._merged[lengths, flat := graph.flat_index(lengths, parts)] = parts
                inner.append(flat if axis in x.detail else next(kept))
            return self.at(source, tuple(inner), rows)

        return self._reduced(
            x.op,
            x.kind,
            [n for each in factors for n in each],
            (*indices, *(it for _, it in rows)),
            entry,
        )

    def _reduced(
        self,
        op: str,
        kind: Kind,
        lengths: Sequence[Size],
        outer: Indices,
        entry: Callable[[Indices], Node],
    ) -> Node:
        if not lengths:
            return entry(())

        def part(index: Node) -> Node:
            term = self._reduced(
                op, kind, lengths[1:], (*outer, index), lambda rest: entry((index, *rest))
            )
            return graph.reduce(op, index, term) if index.op == "axis" else term

        parts = [*map(part, self._along(lengths[0], outer))]
        return functools.reduce(
            functools.partial(apply, REDUCTIONS[op]), parts or [constant(identity(op, kind), kind)]
        )

    def _gather(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        source, *given = x.args
        pairs = zip((self.at(it, indices, rows) for it in given), source.shape, strict=True)
        found = tuple(it if (it, n) in self._in_range else _position(it, n) for it, n in pairs)
        picked = [
            at
            for at, each in enumerate(found)
            if each.op == "position" and each.args[0].op != "axis"
        ]
        if not picked or _is_stored(source) or source.kind != "float":
            return self.at(source, found, rows)
        plain = frozenset[Node]().union(
            *(it.free for at, it in enumerate(found) if at not in picked)
        )
        if not (self._rows_of(source) or any(found[at].free & plain for at in picked)):
            if math.prod(map(traced, source.shape)) <= self._max_table:
                return graph.load(self.table(source), source.shape, found)
        elif len(picked) == 1 and traced(length := source.shape[axis := picked[0]]) <= MAX_SELECTED:

            def masked(index: Indices) -> Node:
                entry = self.at(source, (*found[:axis], *index, *found[axis + 1 :]), rows)
                return apply("where", apply("equal", *index, found[axis]), entry, 0)

            return self._reduced(
                "sum", "float", [length], (*found, *(it for _, it in rows)), masked
            )
        return self.at(source, found, rows)

    def _along(self, length: Size, outer: Indices) -> list[Node]:
        """An axis, or each position if there are so few that they are written out."""
        if isinstance(length, int) and length <= self._max_unrolled:
            return [*map(constant, range(length))]
        return [graph.new_axis(length, [axis for each in outer for axis in each.free])]

    def _everywhere(self, shape: Shape, outer: Indices) -> Iterator[Indices]:
        if len(outer) == len(shape):
            yield outer
            return
        for index in self._along(shape[len(outer)], outer):
            yield from self._everywhere(shape, (*outer, index))

    def _rows_of(self, x: Tensor) -> frozenset[int]:
        if id(x) not in self._open_rows:
            found = frozenset[int]().union(*map(self._rows_of, x.args), [id(x)] * (x.op == "row"))
            self._open_rows[id(x)] = found - {id(x.args[1])} if x.op == "vmap" else found
        return self._open_rows[id(x)]


def _as_float(node: Node) -> Node:
    return node if node.kind == "float" else apply("to_float", node)


def _is_stored(x: Tensor) -> bool:
    if x.op in ("view", "reshape", "stop_gradient", "gather"):
        return _is_stored(x.args[0])
    return not x.args


def _unwrapped(node: Node) -> Node:
    """For a length or an index into one, which fit in 32 bits."""
    return node.args[0] if node.op == "wrapped" and node.args[2].number == 2**32 - 1 else node


def _line(index: Node) -> tuple[Node, int, int] | None:
    """The axis, the step and the start, if it is `axis * step + start`."""
    index = _unwrapped(index)
    if index.op == "axis":
        return index, 1, 0
    if index.op not in ("add", "multiply") or (number := index.args[1].number) is None:
        return None
    if not (line := _line(index.args[0])):
        return None
    axis, step, start = line
    return (
        (axis, step, start + number) if index.op == "add" else (axis, step * number, start * number)
    )


def _position(index: Node, length: Size) -> Node:
    if index.op == "axis" and index.length == length:
        return index
    if index.number is not None and isinstance(length, int) and -length <= index.number < length:
        return constant(index.number % length)
    return apply("position", index, constant(length))


def _matching_axes(ours: Shape, theirs: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold as many entries in both shapes."""

    def size(shape: Shape) -> int:
        return int(math.prod(map(traced, shape)))

    start = their_start = 0
    for end in range(1, len(ours)) if size(ours) else ():
        ends = [
            at
            for at in range(their_start + 1, len(theirs))
            if size(theirs[:at]) == size(ours[:end])
        ]
        symbols = ours[start:end], theirs[their_start : ends[0]] if ends else ()
        if ends and _degree(symbols[0]) == _degree(
            symbols[1]
        ):  # or it holds at these lengths alone
            yield slice(start, end), slice(their_start, ends[0])
            start, their_start = end, ends[0]
    yield slice(start, None), slice(their_start, None)


def _degree(shape: Shape) -> list[str]:
    return sorted(re.findall(r"n\d+", " ".join(map(str, shape))))


def _unravelled(flat: Node, lengths: Shape) -> Indices:
    indices: Indices = ()
    for length in map(constant, lengths[:0:-1]):
        rest = apply("quotient", flat, length)
        flat, indices = (
            rest,
            (constant(0) if length.number == 1 else flat - rest * length, *indices),
        )
    return (flat, *indices)[: len(lengths)]


@functools.lru_cache(maxsize=4096)
def _factors(x: Tensor, axis: int) -> Shape:
    """The axes that a reshape has merged into this one. A loop for each needs no division."""
    if x.op == "reshape" and x.args[0].args:
        for ours, theirs in _matching_axes(x.shape, x.args[0].shape):
            if range(x.ndim)[ours] == range(axis, axis + 1):
                return x.args[0].shape[theirs]
    if x.op == "view":
        for at, cut in enumerate(x.detail):
            if cut == (axis, 0, 1) and x.args[0].shape[at] == x.shape[axis]:
                return _factors(x.args[0], at)
    if x.op in OPERATIONS:
        return max((_factors(each, axis) for each in x.args), key=len)
    return (x.shape[axis],)
