"""The expression for any entry of any tensor.

An entry is computed where it is asked for, so that a row passes through the whole loss at once.
A dear tensor may be asked for at several indices, as in a stencil. Its entries therefore stay
`pending` until all that use it are lowered, and it is put in a table if that saves work.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.operations import ARITHMETIC, OPERATIONS, REDUCTIONS
from gradmark.compiler.arrays.sizes import Shape, Size
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.expressions import control, graph, rewriting
from gradmark.compiler.expressions.graph import Node, apply, constant
from gradmark.compiler.expressions.indices import flat_index
from gradmark.compiler.passes.lowering.bounds import Bounds
from gradmark.compiler.passes.lowering.survey import Survey

Indices = tuple[Node, ...]
Rows = tuple[tuple[Tensor, Node], ...]  # the position in each enclosing `vmap`
EntryRule = Callable[["Lowering", Tensor, Indices, Rows], Node]
ArrayRule = Callable[["Lowering", Tensor], Node]
_UNROUNDED = ("argument", "scatter_add", *graph.ROUTINES)  # arrays that hold the kernel's dtype


class Lowering:
    def __init__(
        self,
        survey: Survey,
        real: DType,
        entry_rules: Mapping[str, EntryRule],
        array_rules: Mapping[str, ArrayRule],
    ) -> None:
        """`real` is what the kernel computes its floats in."""
        self.survey, self._real = survey, real
        self._entry_rules, self._array_rules = entry_rules, array_rules
        self.bounds = Bounds()
        self.captured: dict[Any, Tensor] = {}  # they follow the arguments
        self.requirements: dict[str, None] = {}  # on the lengths, for a slice to lie in its array
        self.checks: dict[Node, str] = {}  # the error for each table of a truth that must hold
        self.merged: dict[tuple[Shape, Node], Indices] = {}  # the parts of a flat index
        self._arrays: dict[Tensor, Node] = {}
        self._entries: dict[tuple[Tensor, Indices, Indices], Node] = {}
        self._pending: dict[Tensor, dict[Node, tuple[Indices, Rows]]] = {}

    def at(self, x: Tensor, indices: Indices, rows: Rows = ()) -> Node:
        rows = tuple(each for each in rows if each[0] in x.open_steps)
        positions = tuple(position for _, position in rows)
        key = x, indices, positions
        if key not in self._entries:
            if x in self.survey.deferred:
                steps = [self.step(it) for it in x.open_steps if it.op == "step"]
                node = graph.node_of("pending", (*indices, *positions, *steps), x.kind, id(x))
                self._pending.setdefault(x, {})[node] = indices, rows
            else:
                node = self._entry(x, indices, rows)
            self._entries[key] = node
        return self._entries[key]

    def _entry(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        if self.is_array(x):
            return self.loaded(x, x.shape, indices)
        return self._computed(x, indices, rows)

    def loaded(self, x: Tensor, shape: Shape, indices: Indices) -> Node:
        """An entry of its array, which is taken to have that shape."""
        flat = flat_index(shape, indices).number if x.op == "captured" else None
        if flat is not None and 0 <= flat < x.array.size:
            return constant(x.array.flat[flat].astype(x.dtype), x.kind)
        node = graph.load(self.array(x), shape, indices)
        return self._narrowed(x, node) if x.op in _UNROUNDED else node

    def _computed(self, x: Tensor, indices: Indices, rows: Rows) -> Node:
        if x.op in OPERATIONS:
            node = apply(x.op, *[self.at(it, indices, rows) for it in x.args])
        else:
            node = self._entry_rules[x.op](self, x, indices, rows)
        return graph.with_line(self._narrowed(x, node), x.line)

    def _narrowed(self, x: Tensor, node: Node) -> Node:
        """As it would be in the tensor's dtype, which may be narrower than the kernel's."""
        if x.dtype == dtypes.FLOAT32:
            is_literal = x.op == "constant" and x.array is None and not x.is_weak
            is_computed = x.op in OPERATIONS or x.op in ("sum", *_UNROUNDED) or is_literal
            is_folded = node.number is not None and x.op != "constant"
            is_rounded = is_computed and (is_folded or self._real != x.dtype)
            return apply("to_single", node) if is_rounded else node
        if x.kind != "int" or x.dtype.itemsize == 8:
            return node
        is_counter = node.op in ("axis", "step") and x.dtype.itemsize == 4
        is_cut = x.op == "to_int" and not np.can_cast(x.args[0].dtype, x.dtype)
        if is_counter or not (is_cut or x.op in ARITHMETIC or x.op == "scatter_add"):
            return node
        limits = np.iinfo(x.dtype)
        if self.bounds.is_within(node, limits.min, limits.max):
            return node
        return apply("wrapped", node, limits.min, limits.max - limits.min)

    def is_array(self, x: Tensor) -> bool:
        """Whether it is held whole."""
        if x.op == "concatenate":
            return self.survey.is_joined_in_memory(x) or x in self._arrays
        if x.op in REDUCTIONS:
            return self.survey.is_down_the_columns(x) or x in self._arrays
        return x.op in self._array_rules or x in self._arrays

    def array(self, x: Tensor) -> Node:
        """From now on, all its entries are read from this."""
        if x not in self._arrays:
            if x.op in self._array_rules:
                self._arrays[x] = self._array_rules[x.op](self, x)
            elif x.op in REDUCTIONS and self.survey.is_down_the_columns(x):
                self._arrays[x] = self._down_the_columns(x)
            else:
                self._arrays[x] = self._table(x, lambda it: self._computed(x, it, ()))
        return self._arrays[x]

    def table(self, x: Tensor) -> Node:
        """A copy of it."""
        return self._table(x, lambda it: self.at(x, it))

    def _table(self, x: Tensor, entry: Callable[[Indices], Node]) -> Node:
        writes = [graph.overwrite(entry(it), x.shape, it) for it in self.everywhere(x)]
        return graph.table(x.shape, writes, x.kind, is_covered=True)

    def _down_the_columns(self, x: Tensor) -> Node:
        """It takes the axes that its matrix has elsewhere, and so reads that row by row."""
        all_axes = graph.axes_over(x.args[0].shape)
        axes = tuple(axis for at, axis in enumerate(all_axes) if at not in x.detail)
        write = graph.overwrite(self._computed(x, axes, ()), x.shape, axes)
        return graph.table(x.shape, [write], x.kind, is_covered=True)

    def step(self, step: Tensor) -> Node:
        return control.step(*self.survey.steps[step])

    def along(self, x: Tensor, length: Size, outer: Indices) -> list[Node]:
        """An axis for that length of x's, or each position if so few are written out."""
        if isinstance(length, int) and length <= self.survey.max_unrolled(x):
            return [*map(constant, range(length))]
        return [graph.new_axis(length, graph.free_in(outer))]

    def everywhere(self, x: Tensor, outer: Indices = ()) -> Iterator[Indices]:
        if len(outer) == x.ndim:
            yield outer
            return
        for index in self.along(x, x.shape[len(outer)], outer):
            yield from self.everywhere(x, (*outer, index))

    def finished(self, roots: Sequence[Node]) -> list[Node]:
        """Lowers the pending entries, each tensor after all that use it, and puts them in place."""
        entries: dict[Node, Node] = {}
        for x in reversed(self.survey.deferred):
            wanted = self._pending.pop(x, {})
            if self.survey.is_worth_a_table(x, wanted):
                self.array(x)
            entries |= {node: self._entry(x, *place) for node, place in wanted.items()}
        roots = [*roots, *self.checks]
        made: dict[Node, Node] = {}
        for node in in_order(roots, lambda it: [entries[it]] if it in entries else it.args):
            if node in entries:
                made[node] = made[entries[node]]
            else:
                made[node] = self._rounded(node, [made[each] for each in node.args])
        count = len(roots) - len(self.checks)
        self.checks = {made[test]: message for test, message in self.checks.items()}
        return [made[each] for each in roots[:count]]

    def _rounded(self, node: Node, args: Sequence[Node]) -> Node:
        """An operation's arguments may only now turn out to be constants."""
        made = graph.with_line(rewriting.rebuilt(node, args), node.line)
        is_folded = made is not node and made.kind == "float" and made.number is not None
        return apply("to_single", made) if is_folded and self._real == dtypes.FLOAT32 else made
