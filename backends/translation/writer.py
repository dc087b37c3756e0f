"""Writes each tensor of an array program as a value of the code, once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gradmark.backends.translation import layout
from gradmark.backends.translation.code import Code, Value
from gradmark.backends.translation.layout import Compact, held_as
from gradmark.compiler.arrays import lines
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.refusals import refuse
from gradmark.compiler.arrays.walking import in_order

Write = Callable[["Writer", Tensor], Compact]

_RESULTS = ("final", "stacked", "chosen")
_WITHOUT_A_VALUE = ("scan", "while", "cond")


class Row(NamedTuple):
    """A parameter of a body, which is given one row of a table in each step."""

    step: Tensor
    table: Value


class Writer:
    def __init__(self, writers: Mapping[str, Write], trusts_indices: bool) -> None:
        """If it `trusts_indices`, an index that JAX would move into range raises an error."""
        self.code = Code()
        self.trusts_indices = trusts_indices
        self.trusted: dict[Tensor, list[Tensor]] = {}  # the indices of each gather or scatter
        self.highest_order: int | None = None
        self.wide_integers: list[Value] = []  # values that are wrong if integers have 32 bits
        self.rows: dict[Value, Row] = {}
        self.lengths: dict[Tensor, int] = {}  # by the step of each scan, and the row of each vmap
        self.around: dict[Tensor, frozenset[Tensor]] = {}  # and the steps that its loop lies in
        # The views of each array along each axis: those that pick a position, and the slices.
        self.pieces: dict[tuple[Tensor, int, bool], set[layout.Piece]] = {}
        self.functions: dict[object, Value] = {}  # by the programs of rules and checkpoints
        self._writers = writers
        self._forms: dict[Tensor, Compact] = {}
        self._surveyed: set[Tensor] = set()
        self._groups: dict[tuple[Tensor, frozenset[Tensor]], list[Tensor]] = {}
        self._parameters: dict[tuple[object, ...], Value] = {}

    def form(self, x: Tensor) -> Compact:
        if x not in self._forms:
            self.write([x])
        return self._forms[x]

    def whole(self, x: Tensor) -> Value:
        """With the tensor's own shape, and its dtype if `xp` has that."""
        return layout.whole(self.code, self.cast(self.form(x), held_as(x.dtype)))

    def tensor(self, form: Compact, dtype: DType, *sources: Tensor) -> Tensor:
        """To compute further with what is written already, which was made of the sources."""
        made = Tensor("written", sources, form.shape, dtype)
        self._forms[made] = form
        return made

    def remember(self, forms: Mapping[Tensor, Compact]) -> None:
        self._forms.update(forms)

    def write(self, outputs: Sequence[Tensor]) -> None:
        self._survey(outputs)
        outer_line = self.code.line
        for x in in_order(outputs, self._operands):
            if x in self._forms or x.op in _WITHOUT_A_VALUE:
                continue
            self.code.line = x.line or outer_line
            with lines.at(self.code.line):
                self._forms[x] = self._written(x)
        self.code.line = outer_line

    def _written(self, x: Tensor) -> Compact:
        if 0 in x.shape and x.op not in ("argument", "placeholder", "state"):
            return layout.plain(self.code.constant(np.zeros(x.shape, held_as(x.dtype))), x)
        if x.op not in self._writers:
            refuse(f"the operation {x.op}", x.line)
        return self._writers[x.op](self, x)

    def _survey(self, outputs: Sequence[Tensor]) -> None:
        for x in in_order(outputs, lambda it: () if it in self._surveyed else it.args):
            if x in self._surveyed:
                continue
            self._surveyed.add(x)
            if x.op in _RESULTS:
                self._groups.setdefault((x.args[0], x.open_steps), []).append(x)
            if x.op == "view" and (piece := layout.piece_of(x)):
                key = x.args[0], piece.axis, piece.length is None
                self.pieces.setdefault(key, set()).add(piece)
            elif x.op == "vmap":
                self._note_loop(x.args[1], x.shape[0], x)
            elif x.op in _RESULTS and x.args[0].op == "scan":
                self._note_loop(x.args[0].args[0], x.args[0].detail[0], x)

    def _note_loop(self, step: Tensor, length: int, result: Tensor) -> None:
        self.lengths[step] = length
        self.around[step] = self.around.get(step, frozenset()) | result.open_steps

    def _operands(self, x: Tensor) -> Sequence[Tensor]:
        if x in self._forms:
            return ()
        return [it for each in self.group(x) for it in each.args] if x.op in _RESULTS else x.args

    def group(self, result: Tensor) -> list[Tensor]:
        """The results that one run of a loop or a branch gives together."""
        return self._groups[result.args[0], result.open_steps]

    def parameter(self, name: str, *key: object) -> Value:
        if (name, *key) not in self._parameters:
            self._parameters[name, *key] = self.code.parameter(name)
        return self._parameters[name, *key]

    def row(self, step: Tensor, table: Value) -> Value:
        """The table's row for this step. A branch has one step, and gets the table whole."""
        parameter = self.parameter("row" if step in self.lengths else "operand", step, table)
        self.rows[parameter] = Row(step, table)
        return parameter

    def rows_in(self, value: Value, step: Tensor) -> dict[Value, Value]:
        """The step's rows that the value needs, each with its table."""
        own = [it for it in value.needs if it in self.rows and self.rows[it].step is step]
        return {it: self.rows[it].table for it in sorted(own, key=attrgetter("serial"))}

    def cast(self, x: Compact, dtype: DType) -> Compact:
        if x.dtype == dtype:
            return x
        row = self.rows.get(x.value)
        if x.value.array is not None:
            value = self.code.constant(x.value.array.astype(dtype))
        elif row and row.table.array is not None:
            value = self.row(row.step, self.code.constant(row.table.array.astype(dtype)))
        else:
            value = self.code.value(f"xp.astype({{0}}, {layout.dtype_text(dtype)})", x.value)
        return replace(x, value=value, dtype=dtype)

    def limit_order(self, order: int) -> None:
        """For code whose derivatives are right only up to that order."""
        self.highest_order = min(order, self.highest_order or order)
