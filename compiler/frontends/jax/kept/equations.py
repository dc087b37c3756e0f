"""Finds the equations that a translation keeps whole."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gradmark.compiler.arrays import subprograms, whole
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply
from gradmark.compiler.frontends.jax import jaxprs
from gradmark.compiler.frontends.jax.kept import arithmetic, idioms, linalg, searching, windows
from gradmark.compiler.frontends.jax.loops import Evaluate

# As those of `primitives.py`, but one may give None, which leaves its equation to that table.
RULES: dict[str, Callable[..., Any]] = {
    **arithmetic.RULES,
    **idioms.RULES,
    **linalg.RULES,
    **searching.RULES,
    **windows.RULES,
}


def results(
    evaluate: Evaluate, equation: Any, args: list[Tensor], is_differentiated: bool
) -> list[Tensor] | None:
    """None for an equation that is read as it is for the compiler."""
    name, options = equation.primitive.name, equation.params
    made: Any = None
    if name in RULES:
        made = RULES[name](*args, **options, is_differentiated=is_differentiated)
    elif name == "jit":
        made = searching.search_sorted(equation, args)
    elif name == "custom_jvp_call":
        made = _own_function(evaluate, options["call_jaxpr"], args)
    elif name == "custom_linear_solve":
        made = linalg.linear_solve(evaluate, equation, args, is_differentiated)
    elif name == "remat2" and is_differentiated:
        made = _checkpoint(evaluate, options, args)
    return [made] if isinstance(made, Tensor) else made


def _checkpoint(evaluate: Evaluate, options: Any, args: list[Tensor]) -> list[Tensor] | None:
    """`xp.checkpoint` has no policies, and would repeat the work that a policy saves."""
    if options["policy"] is not None or options["differentiated"]:
        return None
    parameters = subprograms.parameters_for(args)
    body = subprograms.Subprogram(parameters, evaluate(options["jaxpr"], parameters))
    return subprograms.checkpointed(body, args)


def _relu6(x: Tensor) -> Tensor:
    return apply("select", x >= 6, 6, whole.element_wise("relu", x))


# JAX's own functions with a rule, by their names.
_ELEMENT_WISE: dict[str, Callable[..., Tensor]] = {
    **{name: partial(whole.element_wise, name) for name in ("relu", "logaddexp", "logit")},
    "relu6": _relu6,
    "xlogy": whole.x_log_y,
    "xlog1py": whole.x_log_one_plus_y,
}


def _own_function(evaluate: Evaluate, body: Any, args: list[Tensor]) -> Any:
    """Under `vmap`, a function keeps its name while the axes of its operands may mean others."""
    jaxpr, _ = jaxprs.opened(body)
    steps = {each.primitive.name for each in jaxpr.eqns}
    if not jaxprs.is_jaxs_own(jaxpr):
        return None
    name, shape = jaxpr.debug_info.func_name, jaxpr.outvars[0].aval.shape
    if name == "_softmax":  # its rule is only a quicker way to its slope
        return evaluate(body, args)
    if name in _ELEMENT_WISE and all(x.kind == "float" for x in args):
        # A user may have given JAX's function another rule. That one then holds JAX's.
        is_wrapped = any(each.name == "custom_jvp_call" for each in jaxprs.primitives_in(jaxpr))
        are_aligned = "transpose" not in steps and all(x.ndim in (0, len(shape)) for x in args)
        return _ELEMENT_WISE[name](*args) if are_aligned and not is_wrapped else None
    if name == "_det" and _factors_its_operand(jaxpr):
        return whole.det(*args)
    if name == "_slogdet_lu" and _factors_its_operand(jaxpr):
        sign, size = whole.slogdet(*args)
        if len(jaxpr.outvars) == 2:
            return [sign, size]
        return size if "log" in steps else sign  # JAX has dropped the result that is not used
    return None


def _factors_its_operand(jaxpr: Any) -> bool:
    """As it is, so that the matrices are along its last two axes."""
    [operand, *others] = jaxpr.invars
    users = [each for each in jaxpr.eqns if any(it is operand for it in each.invars)]
    if others or len(users) != 1:
        return False
    inner = [jaxprs.opened(each)[0] for each in jaxprs.inside(users[0])]
    return users[0].primitive.name == "lu" or any(map(_factors_its_operand, inner))
