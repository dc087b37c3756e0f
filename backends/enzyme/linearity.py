"""Whether a reverse rule is linear in its cotangent, as one that clips it or adds to it is not."""

from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gradmark.compiler.frontends.jax import jaxprs

Kind = Literal["zero", "linear", "constant", "other"]  # as a function of the cotangent

_PRODUCTS = ("mul", "dot_general", "conv_general_dilated")
# Linear in all their floating-point operands together.
_LINEAR = frozenset(
    """
    add add_any sub neg select_n convert_element_type copy real imag complex conj fft
    reduce_sum cumsum broadcast_in_dim reshape squeeze transpose rev tile concatenate stack unstack
    split pad slice dynamic_slice dynamic_update_slice gather scatter scatter-add
    """.split()
)
_DIVISIONS = {"div": ["linear", "constant"], "triangular_solve": ["constant", "linear"]}


def is_linear(jaxpr: Any) -> bool:
    """In all of its arguments. What it captures is constant."""
    kinds = _results(jaxpr, ["linear" for _ in jaxpr.in_avals])
    return {"zero", "linear"}.issuperset(kinds)


def _results(closed: Any, arguments: Sequence[Kind]) -> list[Kind]:
    jaxpr, _ = jaxprs.opened(closed)
    known = dict(zip(jaxpr.invars, arguments, strict=True))

    def kind_of(atom: Any) -> Kind:
        if isinstance(atom, core.Literal):
            return "constant" if np.any(atom.val) else "zero"
        return known.get(atom, "constant")

    for equation in jaxpr.eqns:
        operands = [kind_of(it) for it in equation.invars]
        if equation.primitive is core.primitives.jit_p:
            made = _results(equation.params["jaxpr"], operands)
        else:
            made = [_result(equation, operands) for _ in equation.outvars]
        known.update(zip(equation.outvars, made, strict=True))
    return [kind_of(it) for it in jaxpr.outvars]


def _result(equation: Any, operands: list[Kind]) -> Kind:
    name = equation.primitive.name
    floats = {kind for kind, it in zip(operands, equation.invars, strict=True) if _is_float(it)}
    if "other" in operands:
        return "other"
    if name == "convert_element_type" and operands == ["zero"]:
        return "zero"
    if "linear" not in operands:
        return "zero" if name in _LINEAR and floats == {"zero"} else "constant"
    if name in _PRODUCTS:
        stays_linear = operands.count("linear") == 1
    elif name in _DIVISIONS:
        stays_linear = operands == _DIVISIONS[name]
    else:
        stays_linear = name in _LINEAR and "constant" not in floats
    return "linear" if stays_linear and all(map(_is_float, equation.outvars)) else "other"


def _is_float(atom: Any) -> bool:
    return bool(jnp.issubdtype(atom.aval.dtype, jnp.inexact))
