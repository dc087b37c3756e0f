"""The cotangent that each operation passes to its arguments."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gradmark.compiler.arrays import refusals
from gradmark.compiler.expressions import graph
from gradmark.compiler.expressions.graph import Node, apply

# Is given the cotangent, the result and the arguments, and gives each argument's cotangent.
Rule = Callable[..., Sequence[Node]]


def _sqrt(x: Node) -> Node:
    return apply("sqrt", x)


def _over(g: Node, divisor: Node, quotient: Node, dividend: Node) -> Node:
    """g / divisor. A reciprocal has divided already, and a product is far cheaper."""
    return g * quotient if dividend.number == 1 else g / divisor


def _share(g: Node, loser: Node, winner: Node) -> Node:
    """A tie is shared equally, as in JAX."""
    return apply("where", apply("equal", loser, winner), g * 0.5, g)


def _signed(g: Node, x: Node) -> Node:
    return apply("where", apply("less", x, 0), -g, apply("where", apply("equal", x, 0), 0, g))


def _power(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    for_base = g * b * apply("power", a, b - 1)
    if b.number is None:
        for_base = apply("where", apply("equal", b, 0), 0, for_base)
    return [for_base, g * y * apply("log", apply("where", apply("equal", a, 0), 1, a))]


def _bell(x: Node) -> Node:
    return apply("exp", -(x * x)) * (2 / math.sqrt(math.pi))


RULES: dict[str, Rule] = {
    "add": lambda g, y, a, b: [g, g],
    "subtract": lambda g, y, a, b: [g, -g],
    "multiply": lambda g, y, a, b: [g * b, g * a],
    "fma": lambda g, y, a, b, c: [g * b, g * a, g],
    "negative": lambda g, y, x: [-g],
    "divide": lambda g, y, a, b: [g / b, -(_over(g, b, y, a) * y)],
    "where": lambda g, y, test, a, b: [g, g, g],
    "select": lambda g, y, test, a, b: [
        g,
        apply("select", test, g, 0),
        apply("select", test, 0, g),
    ],
    "maximum": lambda g, y, a, b: [_share(g, a, b)] * 2,
    "minimum": lambda g, y, a, b: [_share(g, a, b)] * 2,
    "absolute": lambda g, y, x: [_signed(g, x)],
    "sqrt": lambda g, y, x: [g * 0.5 / y],
    "exp": lambda g, y, x: [g * y],
    "exp2": lambda g, y, x: [g * (y * math.log(2))],
    "expm1": lambda g, y, x: [g * apply("exp", x)],
    "log": lambda g, y, x: [g / x],
    "log2": lambda g, y, x: [g / x * (1 / math.log(2))],
    "log10": lambda g, y, x: [g / x * (1 / math.log(10))],
    "log1p": lambda g, y, x: [g / (x + 1)],
    "tanh": lambda g, y, x: [g * ((1 - y) * (y + 1))],
    "expit": lambda g, y, x: [g * (y * (1 - y))],
    "sin": lambda g, y, x: [g * apply("cos", x)],
    "cos": lambda g, y, x: [-g * apply("sin", x)],
    "tan": lambda g, y, x: [g * (y * y + 1)],
    "arcsin": lambda g, y, x: [g / _sqrt(1 - x * x)],
    "arccos": lambda g, y, x: [-g / _sqrt(1 - x * x)],
    "arctan": lambda g, y, x: [g / (x * x + 1)],
    "arctan2": lambda g, y, a, b: [g / (a * a + b * b) * b, -g / (a * a + b * b) * a],
    "sinh": lambda g, y, x: [g * apply("cosh", x)],
    "cosh": lambda g, y, x: [g * apply("sinh", x)],
    "arcsinh": lambda g, y, x: [g / _sqrt(x * x + 1)],
    "arccosh": lambda g, y, x: [g / _sqrt(x * x - 1)],
    "arctanh": lambda g, y, x: [g / (1 - x * x)],
    "power": _power,
    "fmod": lambda g, y, a, b: [g, -g * apply("trunc", a / b)],
    "to_single": lambda g, y, x: [g],
    "erf": lambda g, y, x: [g * _bell(x)],
    "erfc": lambda g, y, x: [-g * _bell(x)],
    "gammaln": lambda g, y, x: [g * apply("digamma", x)],
    "digamma": lambda g, y, x: [g * apply("trigamma", x)],
    "trigamma": lambda g, y, x: refusals.refuse("the derivative of trigamma"),
    "erf_inv": lambda g, y, x: [g * (apply("exp", y * y) * (math.sqrt(math.pi) / 2))],
}
# For the operations that pass a cotangent on only in places: the test for each argument.
_SELECTED: dict[str, Callable[..., Sequence[Node | None]]] = {
    "where": lambda y, test, a, b: [None, test, apply("logical_not", test)],
    "maximum": lambda y, a, b: [_not_less(a, b), _not_less(b, a)],
    "minimum": lambda y, a, b: [_not_less(b, a), _not_less(a, b)],
}


class Cotangent(NamedTuple):
    """It is zero where `test` fails. Testing last keeps out the NaNs of a branch not taken."""

    value: Node
    test: Node | None = None

    def whole(self) -> Node:
        return apply("where", self.test, self.value, 0) if self.test else self.value

    def where(self, test: Node | None) -> "Cotangent":
        if test and self.test and test is not self.test:
            test = apply("logical_and", self.test, test)
        return Cotangent(self.value, test or self.test)

    def plus(self, other: "Cotangent") -> "Cotangent":
        if self == other:
            return Cotangent(self.value * 2, self.test)
        if self.test is other.test:
            return Cotangent(self.value + other.value, self.test)
        either = apply("logical_or", self.test, other.test) if self.test and other.test else None
        return Cotangent(self.whole() + other.whole(), either)

    def summed(self, axis: Node) -> "Cotangent":
        if self.test and axis in self.test.free:
            return Cotangent(graph.reduce("sum", axis, self.whole()))
        return Cotangent(graph.reduce("sum", axis, self.value), self.test)


def pulled(node: Node, cotangent: Cotangent) -> Iterator[tuple[Node, Cotangent]]:
    g, x = cotangent.value, node.args[0]
    if node.op in ("ruled", "entered"):
        yield node.args[1], cotangent
    elif node.op == "sum":
        # A product's loop is the innermost and the dearest, so it is spared the test.
        yield x, Cotangent(cotangent.whole()) if x.op == "multiply" else cotangent
    elif node.op in ("max", "min"):
        wins = apply("equal", x, node)
        winners = graph.reduce("sum", node.detail, apply("to_float", wins))
        yield x, Cotangent(g / winners, cotangent.test).where(wins)
    elif node.op == "multiply" and x is node.args[1]:
        yield x, Cotangent(g * 2 * x, cotangent.test)
    else:
        tests: Sequence[Node | None] = [None] * len(node.args)
        if node.op in _SELECTED:
            tests = _SELECTED[node.op](node, *node.args)
        values = RULES[node.op](g, node, *node.args)
        for each, value, test in zip(node.args, values, tests, strict=True):
            yield each, Cotangent(value, cotangent.test).where(test)


def _not_less(a: Node, b: Node) -> Node:
    return apply("logical_not", apply("less", a, b))


def pulled_by_routine(node: Node, cotangents: Node) -> Iterator[tuple[Node, Node]]:
    """Each operand, with an array of its cotangents, laid out as the operand is stored."""
    a, b = node.args
    if node.op == "triangular_solve":
        shape, is_lower, has_unit_diagonal, is_transposed = node.detail
        settings = is_lower, has_unit_diagonal, not is_transposed
        yield b, graph.routine(node.op, [a, cotangents], shape, *settings)
        return
    (*batch, m, n), k, is_a_transposed, is_b_transposed = node.detail
    assert not (is_a_transposed or is_b_transposed)  # which only a later pass makes them
    yield a, graph.routine(node.op, [cotangents, b], (*batch, m, k), n, False, True)
    yield b, graph.routine(node.op, [a, cotangents], (*batch, k, n), m, True, False)
