"""Two of Equinox's constructions, on which Diffrax's solvers are built.

If a version of Equinox makes them in another way, they are not known here, and so are refused.
"""

import inspect
from typing import Any

from gradmark.compiler.frontends.jax import jaxprs


def is_checkpointed_loop(equation: Any) -> bool:
    """Of a `custom_vjp_call`: whether its rule only gives a while loop its true gradient.

    JAX cannot reverse such a loop by itself, but the compiler can.
    """
    return any(
        each.primitive.name == "while" and "checkpointed-no-vjp" in str(each.source_info.name_stack)
        for each in jaxprs.equations(equation.params["call_jaxpr"])
    )


def error_message(branch: Any) -> str | None:
    """If it is the branch in which `error_if` raises its error."""
    for equation in jaxprs.equations(branch):
        if equation.primitive.name == "pure_callback":
            callback = getattr(equation.params["callback"], "callback_func", None)
            if inspect.isfunction(callback) and _name_of(callback) == ("equinox._errors", "raises"):
                messages = inspect.getclosurevars(callback).nonlocals.get("msgs", [])
                return _summary([each for each in messages if each])
    return None


def _name_of(function: Any) -> tuple[str, str]:
    return function.__module__, function.__name__


def _summary(messages: list[str]) -> str:
    """A kernel's message is fixed, whereas Equinox picks one of several as it runs."""
    if len(messages) == 1:
        return messages[0]
    return "a check of Equinox's or Diffrax's has failed: run the function in JAX to see which"
