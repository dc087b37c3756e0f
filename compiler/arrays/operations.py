"""The element-wise operations of the graph. Their derivatives are in `differentiation.py`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "int", "float"]


@dataclass(frozen=True)
class Operation:
    """In a kernel it is its `symbol`, or else the function of its name in `runtime/`."""

    evaluate: Callable[..., Any]
    takes: Kind | None = "float"  # None for ints or floats, whichever its arguments need
    gives: Kind | None = None  # None for what it takes
    cost: int = 1  # roughly, in additions
    symbol: str | None = None
    vectorises: bool = True  # if not, each lane pays the cost


def _special(name: str) -> Callable[..., Any]:
    def evaluate(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return evaluate


def _trigamma(x: Any) -> Any:
    """SciPy's own takes a step for each whole number between a negative x and zero."""
    import scipy.special

    positive = scipy.special.zeta(2, np.where(x < 0, 1 - x, x))
    return np.where(x < 0, (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - positive, positive)


def _fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    def exactly(a: float, b: float, c: float) -> float:
        plain = a * b + c
        return float(Fraction(a) * Fraction(b) + Fraction(c)) if math.isfinite(plain) else plain

    return np.vectorize(exactly, [float])(a, b, c)


def _reinterpreting(given: type[Any], result: type[Any]) -> Callable[..., Any]:
    return lambda x: np.asarray(x).astype(given).view(result)


def _position(index: Any, length: Any) -> Any:
    if np.any((index < -length) | (index >= length)):
        raise IndexError("an index is out of range")
    return np.where(index < 0, index + length, index)


# The long functions of `runtime/mathematics/`, by their time on full vectors.
_NUMPY_COSTS = {
    "fmod": 16,
    **dict.fromkeys(["exp", "exp2"], 18),
    **dict.fromkeys("log log2 log10 expm1 tanh cosh".split(), 25),
    **dict.fromkeys("log1p sinh sin cos tan arcsin arccos arctan".split(), 35),
    **dict.fromkeys("arctan2 arcsinh arccosh arctanh".split(), 55),
    "power": 100,
}
_SCIPY_COSTS = {"expit": 28, "erf": 45, "erfc": 70, "gammaln": 65, "digamma": 65}

OPERATIONS = {
    "add": Operation(np.add, None, symbol="+"),
    "subtract": Operation(np.subtract, None, symbol="-"),
    "multiply": Operation(np.multiply, None, symbol="*"),
    "fma": Operation(_fused_multiply_add),
    "negative": Operation(np.negative, None),
    "divide": Operation(np.divide, cost=4, symbol="/"),
    "quotient": Operation(np.floor_divide, "int", cost=12, vectorises=False),
    "less": Operation(np.less, None, "bool", symbol="<"),
    "less_equal": Operation(np.less_equal, None, "bool", symbol="<="),
    "equal": Operation(np.equal, None, "bool", symbol="=="),
    "not_equal": Operation(np.not_equal, None, "bool", symbol="!="),
    "logical_and": Operation(np.logical_and, "bool", symbol="&"),
    "logical_or": Operation(np.logical_or, "bool", symbol="|"),
    "logical_not": Operation(np.logical_not, "bool"),
    "where": Operation(np.where, None),  # a NaN in the branch left out stays out of the gradient
    "select": Operation(np.where, None),  # that branch gets a cotangent of zero, as in JAX
    "maximum": Operation(np.maximum, None, cost=2),
    "minimum": Operation(np.minimum, None, cost=2),
    "absolute": Operation(np.abs, None),
    **{name: Operation(getattr(np, name)) for name in ("floor", "ceil", "trunc", "rint")},
    "sqrt": Operation(np.sqrt, cost=4),
    **{name: Operation(getattr(np, name), cost=cost) for name, cost in _NUMPY_COSTS.items()},
    **{name: Operation(_special(name), cost=cost) for name, cost in _SCIPY_COSTS.items()},
    "erf_inv": Operation(_special("erfinv"), cost=80),
    "trigamma": Operation(_trigamma, cost=35),
    "to_float": Operation(lambda x: np.asarray(x, float), None, "float"),
    "to_int": Operation(lambda x: np.asarray(x).astype(np.int64), None, "int"),
    "to_single": Operation(lambda x: np.asarray(x, np.float32).astype(float)),
    "bits_of_single": Operation(_reinterpreting(np.float32, np.int32), "float", "int"),
    "bits_of_double": Operation(_reinterpreting(np.float64, np.int64), "float", "int"),
    "single_of_bits": Operation(_reinterpreting(np.int32, np.float32), "int", "float"),
    "double_of_bits": Operation(_reinterpreting(np.int64, np.float64), "int", "float"),
    "masked": Operation(np.bitwise_and, "int", symbol="&"),
    "wrapped": Operation(lambda x, least, mask: (np.subtract(x, least) & mask) + least, "int"),
    "ruled": Operation(lambda value, linear: value, cost=0),  # see `rules.py`
    "stop_gradient": Operation(lambda x: x, cost=0),
    "position": Operation(_position, "int"),  # of an index, which may be negative or out of range
}
# Those that can overflow an integer
ARITHMETIC = {"add", "subtract", "multiply", "negative", "absolute", "quotient", "sum"}
REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}


def identity(reduction: str, kind: Kind) -> float:
    zero, least, largest = (0.0, -np.inf, np.inf) if kind == "float" else (0, -(2**63), 2**63 - 1)
    return {"sum": zero, "max": least, "min": largest}[reduction]
