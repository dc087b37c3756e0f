"""The function for each element-wise operation of `arrays/operations.py`."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from gradmark.compiler.runtime.mathematics.arithmetic import (
    bits_of_double,
    bits_of_single,
    ceil,
    double_of_bits,
    floor,
    fma,
    maximum,
    minimum,
    quotient,
    rint,
    single_of_bits,
    sqrt,
    to_int,
    to_single,
    trunc,
    where,
    wrapped,
)
from gradmark.compiler.runtime.mathematics.error_functions import erf, erf_inv, erfc
from gradmark.compiler.runtime.mathematics.exponentials import (
    cosh,
    exp,
    exp2,
    expit,
    expm1,
    sinh,
    tanh,
)
from gradmark.compiler.runtime.mathematics.gamma_functions import digamma, gammaln, trigamma
from gradmark.compiler.runtime.mathematics.logarithms import (
    arccosh,
    arcsinh,
    arctanh,
    log,
    log1p,
    log2,
    log10,
)
from gradmark.compiler.runtime.mathematics.powers import fmod, power
from gradmark.compiler.runtime.mathematics.trigonometry import (
    arccos,
    arcsin,
    arctan,
    arctan2,
    cos,
    sin,
    tan,
)
from gradmark.compiler.runtime.values import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": operator.abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "masked": operator.and_,
    "select": where,
    "to_float": lambda x: x,  # `elementwise` converts it
    "stop_gradient": lambda x: x,
    "ruled": lambda value, linear: value,
    "bits_of_double": bits_of_double,
    "bits_of_single": bits_of_single,
    "ceil": ceil,
    "double_of_bits": double_of_bits,
    "floor": floor,
    "fma": fma,
    "maximum": maximum,
    "minimum": minimum,
    "quotient": quotient,
    "rint": rint,
    "single_of_bits": single_of_bits,
    "sqrt": sqrt,
    "to_int": to_int,
    "to_single": to_single,
    "trunc": trunc,
    "where": where,
    "wrapped": wrapped,
    "arccos": arccos,
    "arccosh": arccosh,
    "arcsin": arcsin,
    "arcsinh": arcsinh,
    "arctan": arctan,
    "arctan2": arctan2,
    "arctanh": arctanh,
    "cos": cos,
    "cosh": cosh,
    "digamma": digamma,
    "erf": erf,
    "erf_inv": erf_inv,
    "erfc": erfc,
    "exp": exp,
    "exp2": exp2,
    "expit": expit,
    "expm1": expm1,
    "fmod": fmod,
    "gammaln": gammaln,
    "log": log,
    "log1p": log1p,
    "log2": log2,
    "log10": log10,
    "power": power,
    "sin": sin,
    "sinh": sinh,
    "tan": tan,
    "tanh": tanh,
    "trigamma": trigamma,
}


def elementwise(name: str, operands: Sequence[Value], dtype: Any) -> Value:
    """`dtype` is the result's, which the operand of a conversion does not tell."""
    return FUNCTIONS[name](*operands).to(dtype)
