"""Ways to give a value the gradient that PyTorch's own formula does."""

from typing import Any

from gradmark.compiler.arrays import rules
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import apply, cast


def sloped(value: Tensor, *terms: tuple[Any, Any]) -> Tensor:
    """Each term is an operand, and the value's derivative for it."""
    linear = [x * held(slope) for x, slope in terms if rules.moves(x)]
    return rules.ruled(value, sum(linear[1:], linear[0])) if linear else value


def ruled(value: Tensor, linear: Tensor) -> Tensor:
    return rules.ruled(value, linear) if linear.moves else held(value)


def select(test: Tensor, a: Any, b: Any) -> Tensor:
    """The branch that is left out gets a cotangent of zero, which a NaN in it can still spoil."""
    return apply("select" if rules.moves(a) or rules.moves(b) else "where", test, a, b)


def where(test: Tensor, a: Any, b: Any) -> Tensor:
    """The branch that is left out has no part in the gradient. It is for PyTorch's own formulas."""
    return apply("where", test, a, b)


def sign(x: Tensor) -> Tensor:
    """That of NaN is zero."""
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)
