"""What Enzyme cannot differentiate, as far as a jaxpr tells, so that the reason has its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from gradmark.backends.enzyme.operations import derivative_p
from gradmark.backends.errors import UnsupportedError
from gradmark.compiler.frontends.jax import jaxprs
from gradmark.diagnostics import Diagnostic

_NO_DERIVATIVE = frozenset(
    """
    eig eigh svd qr geqrf householder_product schur hessenberg tridiagonal tridiagonal_solve
    scatter-max scatter-min igamma igammac regularized_incomplete_beta zeta
    reduce_precision optimization_barrier
    """.split()
)
# By primitive, the lowest order of derivative that Enzyme gets wrong.
_WRONG_FROM_ORDER = {"polygamma": 1, "digamma": 1, "lgamma": 2}
_CALLBACKS = ("pure_callback", "io_callback", "debug_callback", "debug_print")


@contextmanager
def located_at(equation: Any) -> Iterator[None]:
    """An equation's stack ends at the `jit` around it, so each enclosing one adds its own."""
    try:
        yield
    except UnsupportedError as error:
        if stack := equation.source_info.traceback:
            error.frames = [*error.frames, *((it.file_name, it.line_num) for it in stack.frames)]
        raise


def require_derivatives(equation: Any, order: int, is_reversed: bool) -> None:
    name = equation.primitive.name
    if name == "while" and is_reversed:  # Enzyme fails or aborts on all but a plain count
        raise UnsupportedError(Diagnostic("enzyme-reverses-while-loop"))
    if name in _NO_DERIVATIVE:
        raise UnsupportedError(Diagnostic("enzyme-has-no-derivative", operation=name))
    if name in _WRONG_FROM_ORDER and order >= _WRONG_FROM_ORDER[name]:
        raise UnsupportedError(Diagnostic("enzyme-has-wrong-derivative", operation=name))
    if name in ("custom_jvp_call", "custom_vjp_call") and order > _highest_order(equation):
        raise UnsupportedError(Diagnostic("enzyme-rule-order"))


def _highest_order(call: Any) -> int:
    """Second derivatives need a forward rule that is a true derivative, as JAX's own are."""
    file = call.params["call_jaxpr"].jaxpr.debug_info.func_filename
    is_in_jax = file and Path(file).is_relative_to(Path(jax.__file__).parent)
    return 2 if is_in_jax and call.primitive.name == "custom_jvp_call" else 1


def require_no_callback(jaxpr: Any) -> None:
    """A callback belongs to the module that JAX lowered it in, which XLA never gets."""
    for equation in jaxprs.equations(jaxpr):
        name, bodies = equation.primitive.name, jaxprs.inside(equation)
        if equation.primitive is derivative_p:
            bodies.append(equation.params["derivative"].function)
        with located_at(equation):
            if name in _CALLBACKS:
                raise UnsupportedError(Diagnostic("enzyme-callback", operation=name))
            for body in bodies:
                require_no_callback(body)
