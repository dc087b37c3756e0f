"""A Hessian-vector product in each order. Each gives the value too."""

from collections.abc import Callable
from functools import partial

from gradmark.backends.adapter import Adapter
from gradmark.backends.types import Arrays, PullBack
from gradmark.problems.definition import Function
from gradmark.problems.types import Array

Product = Callable[[Adapter, Function, Arrays, Arrays], tuple[Array, Arrays]]


def _gradient_and_value(adapter: Adapter, f: Function, x: Arrays) -> tuple[Arrays, Array]:
    value, pull_back = adapter.vjp(f, x)
    return pull_back(adapter.xp.ones_like(value)), value


def gradients_pull_back(adapter: Adapter, f: Function, x: Arrays) -> tuple[Array, PullBack]:
    """The value, and the function that multiplies by the Hessian, which is symmetric."""
    _, pull_back, value = adapter.parts.transforms.vjp_with_aux(
        partial(_gradient_and_value, adapter, f), x
    )
    return value, pull_back


def _forward_over_reverse(
    adapter: Adapter, f: Function, x: Arrays, tangents: Arrays
) -> tuple[Array, Arrays]:
    def together(x: Arrays) -> Arrays:
        gradient, value = _gradient_and_value(adapter, f, x)
        return value, *gradient

    (value, *_), (_, *product) = adapter.jvp(together, x, tangents)
    return value, tuple(product)


def _reverse_over_reverse(
    adapter: Adapter, f: Function, x: Arrays, tangents: Arrays
) -> tuple[Array, Arrays]:
    value, pull_back = gradients_pull_back(adapter, f, x)
    return value, pull_back(tangents)


def _reverse_over_forward(
    adapter: Adapter, f: Function, x: Arrays, tangents: Arrays
) -> tuple[Array, Arrays]:
    def slope_and_value(x: Arrays) -> tuple[Array, Array]:
        value, slope = adapter.jvp(f, x, tangents)
        return slope, value

    slope, pull_back, value = adapter.parts.transforms.vjp_with_aux(slope_and_value, x)
    return value, pull_back(adapter.xp.ones_like(slope))


PRODUCTS: dict[str, Product] = {
    "forward-over-reverse": _forward_over_reverse,
    "reverse-over-reverse": _reverse_over_reverse,
    "reverse-over-forward": _reverse_over_forward,
}
DEFAULT_ORDER = "reverse-over-reverse"  # it needs only `vjp`
