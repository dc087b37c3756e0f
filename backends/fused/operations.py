"""The element-wise operations of the graph. Their derivatives are in `differentiation.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "int", "float"]
KINDS: tuple[Kind, ...] = ("bool", "int", "float")  # each converts to those after it
LIBRARY_COST = 30  # a call of the C library's, which does not vectorise


@dataclass(frozen=True)
class Operation:
    """In a kernel it is its `symbol`, or else the function of its name in `runtime/`."""

    evaluate: Callable[..., Any]
    takes: Kind | None = "float"  # None for ints or floats, whichever its arguments need
    gives: Kind | None = None  # None for what it takes
    cost: int = 1  # roughly, in additions
    symbol: str | None = None


def _special(name: str) -> Callable[..., Any]:
    def evaluate(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return evaluate


def _position(index: Any, length: Any) -> Any:
    if np.any((index < -length) | (index >= length)):
        raise IndexError("an index is out of range")
    return np.where(index < 0, index + length, index)


_FROM_THE_LIBRARY = (
    "sin cos tan arcsin arccos arctan arctan2 sinh cosh arcsinh arccosh arctanh power"
)

OPERATIONS = {
    "add": Operation(np.add, None, symbol="+"),
    "subtract": Operation(np.subtract, None, symbol="-"),
    "multiply": Operation(np.multiply, None, symbol="*"),
    "negative": Operation(np.negative, None),
    "divide": Operation(np.divide, cost=4, symbol="/"),
    "quotient": Operation(np.floor_divide, "int", cost=LIBRARY_COST),
    "less": Operation(np.less, None, "bool", symbol="<"),
    "less_equal": Operation(np.less_equal, None, "bool", symbol="<="),
    "equal": Operation(np.equal, None, "bool", symbol="=="),
    "not_equal": Operation(np.not_equal, None, "bool", symbol="!="),
    "logical_and": Operation(np.logical_and, "bool", symbol="&"),
    "logical_or": Operation(np.logical_or, "bool", symbol="|"),
    "logical_not": Operation(np.logical_not, "bool"),
    "where": Operation(np.where, None),
    "maximum": Operation(np.maximum, None, cost=2),
    "minimum": Operation(np.minimum, None, cost=2),
    "absolute": Operation(np.abs, None),
    **{name: Operation(getattr(np, name)) for name in ("floor", "ceil", "trunc", "rint")},
    "sqrt": Operation(np.sqrt, cost=4),
    **{name: Operation(getattr(np, name), cost=15) for name in "exp expm1 log log1p tanh".split()},
    "expit": Operation(_special("expit"), cost=20),
    **{name: Operation(getattr(np, name), cost=LIBRARY_COST) for name in _FROM_THE_LIBRARY.split()},
    **{name: Operation(_special(name), cost=LIBRARY_COST) for name in ("erf", "erfc", "gammaln")},
    "to_float": Operation(lambda x: np.asarray(x, float), None, "float"),
    "to_int": Operation(lambda x: np.asarray(x).astype(np.int64), None, "int"),
    "stop_gradient": Operation(lambda x: x, cost=0),
    "position": Operation(_position, "int"),  # of an index, which may be negative or out of range
}
REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}


def identity(reduction: str, kind: Kind) -> float:
    largest = np.inf if kind == "float" else 2**63 - 1
    return {"sum": type(largest)(0), "max": -largest, "min": largest}[reduction]
