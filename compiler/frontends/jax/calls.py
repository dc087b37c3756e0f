"""The equations that stand for a jaxpr, and the ways to trace one anew."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import partial_eval

from gradmark.compiler.frontends.jax import jaxprs

Function = Callable[..., Any]

# For each kind of call, the parameter that holds its body.
PLAIN = {
    **dict.fromkeys(["jit", "remat2"], "jaxpr"),
    **dict.fromkeys(["closed_call", "eval_jaxpr"], "call_jaxpr"),
    "custom_vmap_call": "call",
}
WITH_A_RULE = ("custom_jvp_call", "custom_vjp_call")


def traced(f: Function, avals: Sequence[Any]) -> Any:
    return pruned(jax.make_jaxpr(f)(*avals))


def pruned(closed: Any) -> Any:
    """Without what its results do not need, such as a random key that a loop only hands on."""
    jaxpr, constants = jaxprs.opened(closed)
    needed, _ = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    return core.ClosedJaxpr(needed, constants)


def needed_equations(jaxpr: Any) -> list[Any]:
    """JAX itself keeps those that only have an effect, such as a print."""
    wanted, needed = {*map(id, jaxpr.outvars)}, []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]


def specs(variables: Sequence[Any]) -> list[Any]:
    avals = [each.aval for each in variables]
    return [jax.ShapeDtypeStruct(it.shape, it.dtype, weak_type=it.weak_type) for it in avals]


def body_of(equation: Any) -> Any:
    """The jaxpr that gives its results from its operands, or None if it is not made of others."""
    name, options = equation.primitive.name, equation.params
    if name in PLAIN:
        return options[PLAIN[name]]
    if name in WITH_A_RULE:
        return options["call_jaxpr"]
    if name == "call_hi_primitive":
        return traced(partial(_expanded, options["_prim"]), specs(equation.invars))
    return _implementation(equation)


def _expanded(operation: Any, *operands: Any) -> list[Any]:
    return jax.tree.leaves(operation.expand(*operation.in_tree.unflatten(operands)))


def _implementation(equation: Any) -> Any:
    """A library's own primitive, such as Equinox's, is often written in JAX's."""
    primitive = equation.primitive
    package = getattr(primitive.impl, "__module__", "functools").partition(".")[0]
    if equation.effects or package in ("jax", "jaxlib", "functools"):
        return None
    try:
        body = traced(partial(primitive.impl, **equation.params), specs(equation.invars))
    except Exception:  # noqa: BLE001 - it needs numbers, and so the primitive is refused
        return None
    return None if primitive in jaxprs.primitives_in(body) else body


def as_function(equation: Any) -> Function:
    """One equation, as a function of all its operands."""
    shell: Any = jax.make_jaxpr(lambda *operands: [])(*(each.aval for each in equation.invars))
    inputs = shell.jaxpr.invars
    alone = shell.jaxpr.replace(
        eqns=[equation.replace(invars=inputs)],
        outvars=equation.outvars,
        debug_info=shell.jaxpr.debug_info.with_unknown_names(),
    )
    function: Function = core.jaxpr_as_fun(core.ClosedJaxpr(alone, []))
    return function
