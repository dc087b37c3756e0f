"""`xp`'s element-wise functions, on tensors."""

import math
from typing import Any

import tensorflow as tf

from gradmark.backends.tensorflow.promotion import (
    Tensor,
    asarray,
    floating,
    is_inexact,
    on_floats,
    on_promoted,
    promoted,
)
from gradmark.problems.definition import Function


def power(x1: Any, x2: Any) -> Tensor:
    base, exponent = promoted(x1, x2)
    if isinstance(x2, int | float) and x2 == 2:
        return tf.square(base)
    return tf.pow(base, exponent)


def logaddexp(x1: Any, x2: Any) -> Tensor:
    x1, x2 = floating(x1, x2)
    peak = tf.maximum(x1, x2)
    peak = tf.stop_gradient(tf.where(tf.math.is_finite(peak), peak, tf.zeros((), peak.dtype)))
    return peak + tf.math.log(tf.exp(x1 - peak) + tf.exp(x2 - peak))


def where(condition: Any, x: Any, y: Any) -> Tensor:
    return tf.where(asarray(condition, bool), *promoted(x, y))


def clip(a: Any, min: Any = None, max: Any = None) -> Tensor:
    if min is not None:
        a = tf.maximum(*promoted(a, min))
    if max is not None:
        a = tf.minimum(*promoted(a, max))
    return a


def rounded(a: Any, decimals: int = 0) -> Tensor:
    a = asarray(a)
    if decimals == 0:
        return tf.round(a)
    [real] = floating(a)
    return tf.cast(tf.round(real * 10.0**decimals) / 10.0**decimals, a.dtype)


def _arithmetic(operation: Function, on_booleans: Function) -> Function:
    return on_promoted(lambda x, y: (on_booleans if x.dtype.is_bool else operation)(x, y))


def _logical(operation: Function) -> Function:
    return lambda *operands: operation(*(asarray(each, bool) for each in operands))


def _to_whole(operation: Function) -> Function:
    return on_promoted(lambda x: operation(x) if is_inexact(x) else x)


_ON_FLOATS = {
    **{
        name: getattr(tf.math, name)
        for name in """
            sqrt exp expm1 log log1p sin cos tan sinh cosh tanh reciprocal angle erf erfc digamma
        """.split()
    },
    **{
        f"arc{name}": getattr(tf.math, f"a{name}")
        for name in "sin cos tan sinh cosh tanh tan2".split()
    },
    "exp2": lambda x: tf.pow(asarray(2, x.dtype.name), x),
    "log2": lambda x: tf.math.log(x) / math.log(2),
    "log10": lambda x: tf.math.log(x) / math.log(10),
    "divide": tf.truediv,
    "isfinite": tf.math.is_finite,
    "isinf": tf.math.is_inf,
    "isnan": tf.math.is_nan,
    "expit": tf.sigmoid,
    "logit": lambda x: tf.math.log(x) - tf.math.log1p(-x),
    "gammaln": tf.math.lgamma,
}
_IN_ANY_DTYPE = {
    **{
        name: getattr(tf.math, name)
        for name in """
            abs sign negative square real imag conj subtract
            equal not_equal less less_equal greater greater_equal
        """.split()
    },
    "positive": tf.identity,
    "floor_divide": tf.math.floordiv,
    "remainder": tf.math.floormod,
}

MEMBERS: dict[str, Function] = {
    **{name: on_floats(operation) for name, operation in _ON_FLOATS.items()},
    **{name: on_promoted(operation) for name, operation in _IN_ANY_DTYPE.items()},
    "add": _arithmetic(tf.add, tf.logical_or),
    "multiply": _arithmetic(tf.multiply, tf.logical_and),
    "maximum": _arithmetic(tf.maximum, tf.logical_or),
    "minimum": _arithmetic(tf.minimum, tf.logical_and),
    "logical_not": _logical(tf.logical_not),
    "logical_and": _logical(tf.logical_and),
    "logical_or": _logical(tf.logical_or),
    "floor": _to_whole(tf.floor),
    "ceil": _to_whole(tf.math.ceil),
    "trunc": _to_whole(lambda x: tf.where(x < 0, tf.math.ceil(x), tf.floor(x))),
    "round": rounded,
    **{function.__name__: function for function in (power, logaddexp, where, clip)},
}
