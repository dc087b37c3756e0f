"""The graph's nodes as Python expressions, in the body of one kernel."""

import math
from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.arrays.sizes import Shape, Symbol
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node, constant
from gradmark.compiler.passes.vectorising import is_fraction

MAX_INLINED = 36  # characters
MAX_SHORT_ROW = 4
_ATOM = 9
_PRECEDENCE = {"*": 6, "/": 6, "+": 5, "-": 5, "&": 4, "|": 3, "<": 2, "<=": 2, "==": 2, "!=": 2}
_NOUNS = {
    "add": "sum",
    "subtract": "gap",
    "multiply": "product",
    "divide": "ratio",
    "position": "row",
}


class Text(NamedTuple):
    code: str
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


@dataclass(frozen=True)
class VectorLoop:
    axis: Node
    lanes: int
    start: str | None  # the loop's variable; None if the whole axis is one vector

    @property
    def count(self) -> str:
        """The last argument of a call that must stop at the axis's end."""
        return ", count" * bool(self.start)


@dataclass(frozen=True)
class Place:
    """Entries of an array. With `lanes`, each entry is a whole vector of the enclosing loop."""

    array: str
    shape: Shape
    indices: tuple[Node, ...]
    lanes: int = 0


class Rows(NamedTuple):
    """The first arguments of a gather or a scatter, and which entry of each row is meant."""

    arguments: str
    width: int
    column: int
    left: str  # how many of them there are


class Body:
    def __init__(self, uses: Mapping[Node, int], arguments: Sequence[str], is_double: bool) -> None:
        self.lines: list[str] = []
        self.arrays: dict[str, None] = {}  # of the driver's, those that it has touched
        self.tables: dict[Node, str] = {}
        self.stored: ChainMap[Node, Place | str] = ChainMap()
        self.vector: VectorLoop | None = None
        self._uses, self._arguments, self._is_double = uses, arguments, is_double
        self._texts: ChainMap[Hashable, Text] = ChainMap()
        self._counts, self._depth = Counter[str](), 1

    def line(self, code: str) -> None:
        self.lines.append("    " * self._depth + code)

    def name(self, noun: str) -> str:
        self._counts[noun] += 1
        return f"{noun}_{self._counts[noun]}"

    def assign(self, noun: str, code: str) -> str:
        self.line(f"{(name := self.name(noun))} = {code}")
        return name

    @contextmanager
    def loop(self, axis: Node, lanes: int, is_whole: bool, span: str | None) -> Iterator[None]:
        """With `lanes`, it runs in vectors. `span` is its bounds, if not the whole axis."""
        outer, has_lines = self.vector, not (lanes and is_whole)
        self._texts, self.stored = self._texts.new_child(), self.stored.new_child()
        start = self.name("t" if isinstance(axis.length, Symbol) else "k") if has_lines else None
        if start:
            bounds = span or (f"0, {axis.length}" if lanes else str(axis.length))
            self.line(f"for {start} in range({bounds}{f', {lanes}' * bool(lanes)}):")
            self._depth += 1
            if lanes:
                self.line(
                    f"count = {bounds.rpartition(', ')[2] if span else axis.length} - {start}"
                )
            else:
                self._texts[axis] = Text(start)
        self.vector = VectorLoop(axis, lanes, start) if lanes else outer
        yield
        self._texts, self.stored = self._texts.parents, self.stored.parents
        self.vector, self._depth = outer, self._depth - has_lines

    def is_vector(self, node: Node) -> bool:
        return self.vector is not None and self.vector.axis in node.free

    def number(self, code: str) -> str:
        return code if self._is_double else f"real({code})"

    def text(self, node: Node, is_named: bool = False) -> Text:
        if node not in self._texts:
            found = self._evaluate(node)
            is_shared = is_named or self._uses.get(node, 1) > 1 or len(found.code) > MAX_INLINED
            is_plain = node.op == "constant" or found.code.isidentifier()
            if is_shared and not (is_plain or ("rows", node) in self._texts):
                found = Text(
                    self.assign(
                        _NOUNS.get(node.op, node.op.removeprefix("logical_").removeprefix("to_")),
                        found.code,
                    )
                )
            self._texts[node] = found
        return self._texts[node]

    def _evaluate(self, node: Node) -> Text:
        if (place := self.stored.get(node)) is not None:
            return Text(place if isinstance(place, str) else self.read(place))
        if node.op == "constant":
            return self._constant(node, is_bare=False)
        if node.op == "axis":
            assert self.vector and self.vector.axis is node
            return Text(
                f"lane_numbers({self.vector.start or 0}, {self.vector.lanes}{self.vector.count})"
            )
        if node.op == "load":
            code = self.read(self._place_of(node))
            if node.kind == "bool":
                return Text(f"{code} != 0", _PRECEDENCE["!="])
            return Text(
                f"whole({code})" if node.kind == "int" and not self.is_vector(node) else code
            )
        if node.op == "stop_gradient":
            return self.text(node.args[0])
        if node.op == "position" and self.vector and (stretch := self._stretch(node.args[0])):
            indices, rest = stretch
            name = self.assign(
                "rows", f"positions({indices}, {self.text(node.args[1]).code}, {rest})"
            )
            self._texts["rows", node] = Text(name)
            return Text(f"load({name}, 0, {self.vector.lanes})")
        return self._operation(node)

    def _stretch(self, node: Node) -> tuple[str, str] | None:
        """If it is a vector that lies side by side in an input: that array, and where."""
        if not (self.vector and node.op == "load" and self.is_vector(node)):
            return None
        place = self._place_of(node)
        at = self.position(place)
        return (
            None if at is None else (place.array, f"{at}, {self.vector.lanes}{self.vector.count}")
        )

    def _operation(self, node: Node) -> Text:
        has_floats = any(self.is_vector(each) and each.kind == "float" for each in node.args)
        args = [
            self._constant(it, has_floats) if it.op == "constant" else self.text(it)
            for it in node.args
        ]
        symbol, codes = OPERATIONS[node.op].symbol, [each.code for each in args]
        if symbol:
            level = _PRECEDENCE[symbol]
            return Text(
                f"{args[0].within(level + (level == 2))} {symbol} {args[1].within(level + 1)}",
                level,
            )
        if node.op == "power" and is_fraction(node.args[1]):
            return Text(f"exp(log({codes[0]}) * {codes[1]})")
        if node.kind == "float" and node.args[-1].kind != "float":
            codes.append(self.number("0.0"))  # which tells the result's dtype
        return Text(f"{node.op}({', '.join(codes)})")

    def _constant(self, node: Node, is_bare: bool) -> Text:
        """Beside a vector of floats, a number takes the vector's dtype by itself."""
        code = str(node.detail)
        if node.kind != "float":
            return Text(code)
        if isinstance(node.detail, Symbol):
            return Text(f"real({code})")
        code = (
            code
            if math.isfinite(node.detail)
            else code.replace("inf", "np.inf").replace("nan", "np.nan")
        )
        return Text(code if is_bare else self.number(code))

    def _place_of(self, load: Node) -> Place:
        array = load.args[0]
        name = self._arguments[array.detail] if array.op == "input" else self.tables[array]
        return Place(name, load.detail, load.args[1:])

    def transpose(self, load: Node, block: Place) -> None:
        """Fill the block with a vector for each value of the load's last index."""
        source, target = (
            replace(it, indices=(*it.indices[:-1], constant(0)))
            for it in (self._place_of(load), block)
        )
        self.arrays[source.array] = None
        rows, at = self.rows(source).arguments, self.position(target)
        self.line(f"transpose({rows}, {load.args[-1].length}, {block.array}, {at})")

    def read(self, place: Place) -> str:
        if (at := self.position(place)) is None:
            rows = self.rows(place)
            if rows.arguments not in self._texts:
                names = [self.name(f"{place.array.rstrip('_')}_at") for _ in range(rows.width)]
                targets = ", ".join(names) if rows.width > 1 else f"[{names[0]}]"
                self.line(f"{targets} = gather({rows.arguments}, {rows.width})")
                self._texts[rows.arguments] = Text(" ".join(names))
            return self._texts[rows.arguments].code.split()[rows.column]
        if place.lanes:
            return f"load({place.array}, {at}, {place.lanes})"
        if self.vector and self.is_in_vectors(place):
            return f"load({place.array}, {at}, {self.vector.lanes}{self.vector.count})"
        return f"{place.array}[{at}]"

    def is_in_vectors(self, place: Place) -> bool:
        return any(map(self.is_vector, place.indices))

    def position(self, place: Place) -> str | None:
        """Of its first number. None if the numbers of a vector do not lie side by side."""
        self.arrays[place.array] = None
        flat = graph.flat_index(place.shape, place.indices)
        if not (self.vector and self.is_vector(flat)):
            return self.text(flat * (place.lanes or 1)).code
        if (offset := graph.offset_from(self.vector.axis, flat)) is None:
            return None
        parts = [self.text(offset).within(5)] * (offset.number != 0) + [self.vector.start] * bool(
            self.vector.start
        )
        return " + ".join(map(str, parts)) or "0"

    def rows(self, place: Place, is_whole: bool = True) -> Rows:
        """A short row moves whole, whichever of its entries is asked for."""
        shape, indices, width, column = place.shape, [*place.indices], 1, 0
        if (
            is_whole
            and indices[-1].number is not None
            and isinstance(last := shape[-1], int)
            and last <= MAX_SHORT_ROW
        ):
            width, column, indices[-1] = last, indices[-1].number, constant(0)
        moving = [at for at, index in enumerate(indices) if self.is_vector(index)]
        if len(moving) == 1:
            rows, indices[moving[0]] = indices[moving[0]], constant(0)
            unit = [constant(at == moving[0]) for at in range(len(shape))]
            start, stride = (graph.flat_index(shape, each) for each in (indices, unit))
        else:
            start, stride, rows = constant(0), constant(1), graph.flat_index(shape, indices)
        vector = self.text(rows, is_named=True)
        parts = [
            self.text(start).code,
            self._texts.get(("rows", rows), vector).code,
            self.text(stride).code,
        ]
        assert self.vector
        count = "count" if self.vector.start else str(self.vector.lanes)
        return Rows(", ".join([place.array, *parts]), width, column, count)
