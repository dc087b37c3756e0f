"""Element-wise primitives, reductions and sorts, in forms whose own gradient is JAX's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradmark.compiler.arrays import calls, dtypes, functions, indexing, whole
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.jax import ranges
from gradmark.compiler.frontends.jax.kept import idioms, patterns

Rule = Callable[..., Any]


def _of_floats(rule: Rule) -> Rule:
    return lambda x, *args, **options: rule(x, *args, **options) if x.kind == "float" else None


def _absolute(x: Tensor, **_: Any) -> Tensor:
    """JAX's slope at zero is 1, and that of other frameworks is 0."""
    if idioms.is_sum_of_exponentials(x):
        return x
    return x * functions.where(x < 0, cast(-1, x.dtype), 1) if x.moves else abs(x)


def _clamp(low: Tensor, x: Tensor, high: Tensor, **_: Any) -> Tensor | None:
    """It passes no gradient on at a tie."""
    if low.moves or high.moves:
        return None
    raised = apply("select", x <= low, low, x)
    return apply("select", raised >= high, high, raised)


def _power(x: Tensor, y: Tensor, **_: Any) -> Tensor:
    number = ranges.uniform_number(y)
    if number is None or y.size > x.size:
        return apply("power", x, cast(y, x.dtype))
    return whole.power(x, number)


def _running(function: str) -> Rule:
    def running(x: Tensor, axis: int, reverse: bool, **_: Any) -> Tensor:
        terms = x if x.kind == "float" else cast(x, dtypes.INT64)
        if not reverse:
            return whole.along(function, terms, [axis])
        return functions.flip(whole.along(function, functions.flip(terms, axis), [axis]), axis)

    return running


def _product(x: Tensor, axes: Sequence[int], **_: Any) -> Tensor:
    return whole.reduction("prod", x, axes, keepdims=False) if axes else x


def _sort(*arrays: Tensor, dimension: int, num_keys: int, **_: Any) -> list[Tensor]:
    """By each key in turn, from the last."""
    *earlier, last = arrays[:num_keys]
    order = whole.sorting_order(last, dimension)
    for key in reversed(earlier):
        further = whole.sorting_order(indexing.take_along_axis(key, order, dimension), dimension)
        order = indexing.take_along_axis(order, further, dimension)
    return [
        order if _counts_along(x, dimension) else indexing.take_along_axis(x, order, dimension)
        for x in arrays
    ]


def _counts_along(x: Tensor, axis: int) -> bool:
    """As the second operand of an `argsort` does."""
    source, places = patterns.placement(x.args[0] if x.op == "to_int" else x)
    return source.op == "iota" and places == [axis]


def _top_k(x: Tensor, k: int, axis: int = -1, **_: Any) -> list[Tensor]:
    rows = functions.moveaxis(x, axis, -1)
    order = functions.moveaxis(whole.top_positions(rows, k), -1, axis)
    return [indexing.take_along_axis(x, order, axis), order]


_OF_FLOATS: dict[str, Rule] = {
    "abs": _absolute,
    "sign": lambda x, **_: whole.element_wise("sign", whole.held(x)),
    "is_finite": lambda x, **_: calls.call("isfinite", (x.shape, dtypes.BOOL), x),
    "clamp": _clamp,
    "nextafter": lambda *args, **_: whole.element_wise("nextafter", *map(whole.held, args)),
    "integer_pow": lambda x, y, **_: whole.power(x, y),
    "pow": _power,
    "rsqrt": lambda x, **_: 1 / apply("sqrt", x),
    "one_minus_square": lambda x, **_: (1 + x) * (1 - x),
    "acosh": lambda x, **_: apply("arccosh", x),
    "lgamma": lambda x, **_: apply("gammaln", x),
    "digamma": lambda x, **_: apply("digamma", x),
    "sinpi": lambda x, **_: apply("sin", math.pi * x),
    "cospi": lambda x, **_: apply("cos", math.pi * x),
    "reduce_prod": _product,
}
RULES: dict[str, Any] = {
    **{name: _of_floats(rule) for name, rule in _OF_FLOATS.items()},
    "cumsum": _running("cumsum"),
    "cumprod": _running("cumprod"),
    "sort": _sort,
    "top_k": _top_k,
}
