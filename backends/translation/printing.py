"""From a graph of values to the text of a function, as a person would lay it out.

A value that is used once goes into the expression that uses it, if both are for one line of the
user's. Any other gets a name, which passes to another value after its last use. So an eager
framework holds no more arrays than the work needs.
"""

import ast
import itertools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from gradmark.backends.translation.code import Value, is_tuple, unpacked
from gradmark.compiler.arrays.lines import Line
from gradmark.compiler.arrays.walking import in_order

MAX_NESTED = 72  # characters, of an expression that goes into another
INDENT = "    "

Texts = ChainMap[Value, str]  # by each function, from the innermost


@dataclass
class Printed:
    rows: list[str] = field(default_factory=list)
    origins: dict[int, Line] = field(default_factory=dict)  # by the row's number, from 1
    constants: dict[str, Value] = field(default_factory=dict)  # which it reads as globals


def printed(function: Value, name: str) -> Printed:
    printer = _Printer()
    for value in in_order([function], attrgetter("operands")):
        printer.add_if_global(value)
    printer.define(function, name, printer.globals, frozenset(), "")
    return printer.printed


class _Printer:
    def __init__(self) -> None:
        self.printed = Printed()
        self._numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self.globals: Texts = ChainMap()

    def add_if_global(self, value: Value) -> None:
        if value.kind == "literal":
            self.globals[value] = value.text
        elif value.kind == "constant":
            self.globals[value] = self._fresh(value.text)
            self.printed.constants[self.globals[value]] = value
        elif value.is_closed:
            self.globals[value] = self._fresh(value.text)
            self.define(value, self.globals[value], self.globals, frozenset(), "")
            self.printed.rows.append("")

    def define(
        self,
        function: Value,
        name: str,
        outside: Texts,
        bound: frozenset[Value],
        indent: str,
    ) -> None:
        """`outside` has the names, and `bound` the parameters, of the functions around it."""
        own = unpacked(function.parameters)
        texts = outside.new_child({it: self._fresh(it.text) for it in own})
        bound = bound.union(own)
        self._open(function, name, texts, indent)
        indent += INDENT

        [result] = function.operands
        reached = in_order([result], lambda it: () if it in texts else it.operands)
        body = [it for it in reached if it not in texts and it.needs <= bound]
        # An inner function may be called at any time, so what it reads keeps its name.
        here = {*body}
        inner = [it for it in reached if it not in texts and it not in here]
        functions = [it for it in body if it.kind == "function"]
        shared = {each for it in [*inner, *functions] for each in it.operands}

        statements = _statements(body, shared, texts)
        last_readers = {each: it for it, reads in statements.items() for each in reads}
        spare: list[str] = []
        for value, reads in statements.items():
            if value.kind == "function":
                texts[value] = self._fresh(value.text)
                self.define(value, texts[value], texts, bound, indent)
                continue
            expression = _expression(value, texts)
            if value is result:
                texts[value] = expression
                break
            dead = [it for it in reads if last_readers[it] is value and it in statements]
            spare += [texts[it] for it in dead if it.kind == "expression" and it not in shared]
            texts[value] = spare.pop() if spare else self._fresh("v")
            self._add(indent, f"{texts[value]} = {expression}", value.line)
        self._add(indent, f"return {texts[result]}", result.line)

    def _open(self, function: Value, name: str, texts: Texts, indent: str) -> None:
        names = [
            self._fresh(f"{it[0].text}s" if it else "unused")
            if isinstance(it, tuple)
            else texts[it]
            for it in function.parameters
        ]
        self.printed.rows.append(f"{indent}def {name}({', '.join(names)}):")
        for whole, parts in zip(names, function.parameters, strict=True):
            if isinstance(parts, tuple) and parts:
                targets = "".join(f"{texts[it]}, " for it in parts)
                self._add(indent + INDENT, f"{targets} = {whole}", None)

    def _add(self, indent: str, statement: str, line: Line | None) -> None:
        """Python's own printer leaves out the brackets that are not needed."""
        self.printed.rows.append(indent + ast.unparse(ast.parse(statement)))
        if line:
            self.printed.origins[len(self.printed.rows)] = line

    def _fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers[stem])}"


def _statements(
    body: Sequence[Value], shared: set[Value], outside: Texts
) -> dict[Value, list[Value]]:
    """The values that get a statement, in their order, each with the names that it reads."""
    uses = Counter(each for it in body for each in it.operands)
    reads: dict[Value, list[Value]] = {}
    widths: dict[Value, int] = {}
    nested = set[Value]()

    def goes_into(part: Value, whole: Value) -> bool:
        if part not in reads or part.kind == "function" or part in shared:
            return False
        if is_tuple(part) or is_tuple(whole):  # a tuple holds only names, so it can be repeated
            return is_tuple(part)
        if uses[part] > 1:
            return False
        return part.line in (whole.line, None) and widths[whole] + widths[part] <= MAX_NESTED

    for value in body:
        found: list[Value] = []
        widths[value] = len(value.text)
        for each in value.operands if value.kind == "expression" else ():
            if goes_into(each, value):
                found += reads[each]
                nested.add(each)
                widths[value] += widths[each]
            else:
                found.append(each)
                widths[value] += len(outside.get(each, ""))
        reads[value] = [*dict.fromkeys(found)]
    return {value: its for value, its in reads.items() if value not in nested}


def _expression(value: Value, texts: Texts) -> str:
    parts = (texts[it] if it in texts else _expression(it, texts) for it in value.operands)
    return value.text.format(*(f"({part})" for part in parts))
