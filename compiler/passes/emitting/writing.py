"""The instructions that put a value into an array."""

from dataclasses import dataclass, field

from gradmark.compiler.arrays import dtypes
from gradmark.compiler.arrays.operations import REDUCTIONS
from gradmark.compiler.passes.emitting.builder import Builder, Operand
from gradmark.compiler.passes.emitting.values import Address, Rows, Values


@dataclass
class _Scatter:
    width: int
    columns: dict[int, tuple[Address, Operand]] = field(default_factory=dict)


class Writer:
    """For one block. What goes to one short row is held back, and scattered all at once."""

    def __init__(self, builder: Builder, values: Values) -> None:
        self._builder, self._values = builder, values
        self._scatters: dict[tuple[str, Rows], _Scatter] = {}

    def put(self, address: Address, value: Operand, op: str | None, can_wait: bool = False) -> None:
        """Assign the value, or combine it with what is there by the reduction `op`."""
        builder, values = self._builder, self._values
        if op in ("max", "min"):
            value, op = builder.like(REDUCTIONS[op], values.read(address), value), None
        at = values.position(address)
        if at is not None:
            lanes, count = values.span(address)
            value = builder.spread(value, lanes)
            builder.do("add_to" if op else "store", address.array, at, value, count)
            return
        function = "scatter_add" if op else "scatter"
        rows, width, column = values.rows(address, is_whole=can_wait)
        if not can_wait:
            builder.do(function, *rows, self._count(), value)
            return
        columns = self._scatters.setdefault((function, rows), _Scatter(width)).columns
        if column in columns:
            value = builder.like("add", columns[column][1], value, name="addend")
        columns[column] = address, value

    def finish(self) -> None:
        for (function, rows), scatter in self._scatters.items():
            if function == "scatter" and len(scatter.columns) < scatter.width:
                for address, value in scatter.columns.values():  # another loop has the others
                    self.put(address, value, None)
                continue
            zero = self._values.number(0, dtypes.kind_of(rows.array.dtype))
            columns = {at: value for at, (_, value) in scatter.columns.items()}
            row = (columns.get(at, zero) for at in range(scatter.width))
            self._builder.do(function, *rows, self._count(), *row)

    def _count(self) -> Operand:
        assert self._values.vector
        return self._values.vector.count
