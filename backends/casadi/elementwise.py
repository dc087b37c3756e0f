"""The functions of single entries. Like C's, CasADi's `maximum` and `minimum` pass over a NaN."""

import math
import operator
from functools import partial
from typing import Any

import casadi
import numpy as np
from casadi import MX

from gradmark.backends.casadi import special
from gradmark.backends.casadi.array import Symbolic, asarray
from gradmark.backends.casadi.shapes import broadcast_to
from gradmark.problems.definition import Function

MAX_MULTIPLIED_POWER = 4


def applied(function: Function, dtype: Any, *operands: Any) -> Symbolic:
    """With NumPy's broadcasting. Without a dtype, the operands decide it."""
    arrays = [asarray(each) for each in operands]
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    # CasADi itself repeats a single number.
    columns = [(each if each.size == 1 else broadcast_to(each, shape)).column for each in arrays]
    entries = function(*columns)
    if entries.numel() != math.prod(shape):
        entries = casadi.repmat(entries, math.prod(shape), 1)
    if dtype is not None:
        return Symbolic(entries, shape, dtype)
    dtype = np.result_type(*(each.dtype for each in arrays))
    return Symbolic(entries != 0 if dtype.kind == "b" else entries, shape, dtype)


def where(condition: Any, x: Any, y: Any) -> Symbolic:
    x, y = asarray(x), asarray(y)
    return applied(casadi.if_else, np.result_type(x.dtype, y.dtype), condition, x, y)


def astype(x: Any, dtype: Any, copy: bool = True) -> Symbolic:
    x, kind = asarray(x), np.dtype(dtype).kind
    if kind == "b":
        return applied(operator.ne, bool, x, 0)
    is_cut = kind in "iu" and x.dtype.kind == "f"
    return Symbolic(_trunc(x.column) if is_cut else x.column, x.shape, dtype)


def power(x1: Any, x2: Any) -> Symbolic:
    x1 = asarray(x1)
    if isinstance(x2, int | float) and x2 in range(1, MAX_MULTIPLIED_POWER + 1):
        entries = math.prod([x1.column] * int(x2))
        return Symbolic(entries, x1.shape, np.result_type(x1.dtype, x2))
    return applied(casadi.power, None, x1, x2)


def clip(a: Any, min: Any = None, max: Any = None) -> Symbolic:
    if min is not None:
        a = applied(casadi.fmax, None, a, min)
    return asarray(a) if max is None else applied(casadi.fmin, None, a, max)


def _trunc(x: MX) -> MX:
    return casadi.if_else(x < 0, casadi.ceil(x), casadi.floor(x))


def _round(x: MX) -> MX:
    """A half goes to the even neighbour."""
    below = casadi.floor(x)
    return below + casadi.if_else(x - below == 0.5, casadi.fmod(below, 2) != 0, x - below > 0.5)


def _remainder(x: MX, y: MX) -> MX:
    """With the divisor's sign, where C's has the dividend's."""
    rest = casadi.fmod(x, y)
    return casadi.if_else(rest * casadi.sign(y) < 0, rest + y, rest)


def _equal(x: MX, y: MX) -> MX:
    """CasADi takes an expression to equal itself, which a NaN does not."""
    return casadi.logic_and(x == y, x <= math.inf)


_FLOATING: dict[str, Function] = {
    **{
        name: getattr(casadi, name)
        for name in "sqrt exp expm1 log log1p log10 sin cos tan sinh cosh tanh erf hypot".split()
    },
    **{f"arc{name}": getattr(casadi, f"a{name}") for name in "sin cos tan tan2".split()},
    **{f"arc{name}": getattr(casadi, f"a{name}") for name in "sinh cosh tanh".split()},
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: casadi.power(2, x),
    "log2": lambda x: casadi.log(x) / math.log(2),
    "angle": lambda x: casadi.atan2(0, x),
    "logit": lambda x: casadi.log(x / (1 - x)),
    "expit": special.expit,
    "logaddexp": special.logaddexp,
    "erfc": special.erfc,
    "gammaln": special.gammaln,
    "digamma": special.digamma,
}
_KEEPING_DTYPE: dict[str, Function] = {
    **dict.fromkeys(["positive", "real", "conj"], lambda x: x),
    "imag": lambda x: MX(0),
    "abs": casadi.fabs,
    "sign": casadi.sign,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "floor": casadi.floor,
    "ceil": casadi.ceil,
    "round": _round,
    "trunc": _trunc,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "remainder": _remainder,
    "floor_divide": lambda x, y: casadi.floor((x - _remainder(x, y)) / y + 0.5),
    "maximum": casadi.fmax,
    "minimum": casadi.fmin,
}
_BOOLEAN: dict[str, Function] = {
    "isfinite": lambda x: casadi.fabs(x) < math.inf,
    "isinf": lambda x: casadi.fabs(x) == math.inf,
    "isnan": lambda x: casadi.logic_not(x <= math.inf),
    "equal": _equal,
    "not_equal": lambda x, y: casadi.logic_not(_equal(x, y)),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_not": lambda x: x == 0,
    "logical_and": casadi.logic_and,
    "logical_or": casadi.logic_or,
}
MEMBERS: dict[str, Function] = {
    **{name: partial(applied, function, float) for name, function in _FLOATING.items()},
    **{name: partial(applied, function, None) for name, function in _KEEPING_DTYPE.items()},
    **{name: partial(applied, function, bool) for name, function in _BOOLEAN.items()},
    "where": where,
    "astype": astype,
    "power": power,
    "clip": clip,
}
