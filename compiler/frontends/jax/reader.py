"""Native JAX code, read from its jaxpr into the same tensors that `xp` makes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import export
from jax.extend import core

from gradmark.compiler.arrays import lines, refusals, tensors
from gradmark.compiler.arrays.calls import is_keeping
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.frontends.jax import calls, custom_rules, equinox, jaxprs, loops, primitives
from gradmark.compiler.frontends.jax.calls import Function
from gradmark.compiler.frontends.jax.kept import equations as kept_equations
from gradmark.compiler.frontends.jax.kept import rules as kept_rules


@dataclass(frozen=True)
class Pretraced:
    """A function that gives its own jaxpr for any shapes, and none of whose effects may be lost."""

    jaxpr_at: Callable[[Sequence[tuple[int, ...]]], Any]

    def __call__(self, *arrays: Any) -> Any:
        return core.jaxpr_as_fun(self.jaxpr_at([x.shape for x in arrays]))(*arrays)


def trace(f: Function, arguments: Sequence[Tensor]) -> list[Tensor]:
    """`f` takes the arrays, and returns a list of them."""
    shapes: list[Any] = [x.shape for x in arguments]
    if isinstance(f, Pretraced):
        return Reader(drops_effects=False).evaluate(calls.pruned(f.jaxpr_at(shapes)), arguments)
    return Reader().trace(f, shapes, arguments)


def refuse_effects(jaxpr: Any) -> None:
    """Such as a print, a check, or a write to a reference."""
    if not jaxpr.effects:
        return
    for equation in jaxprs.equations(jaxpr):
        if equation.effects:
            with _refusing_at(equation):
                for inner in jaxprs.inside(equation):
                    refuse_effects(inner)
                refusals.refuse(f"JAX's {equation.primitive.name}, which has an effect")


class Reader:
    def __init__(self, length_of: Callable[[Any], Any] = int, drops_effects: bool = True) -> None:
        """`length_of` gives a tensor's length for each of JAX's symbolic dimensions."""
        self._length_of, self._drops_effects = length_of, drops_effects

    def trace(
        self, f: Function, shapes: Sequence[Sequence[Any]], arguments: Sequence[Tensor]
    ) -> list[Tensor]:
        specs = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(x.dtype))
            for shape, x in zip(shapes, arguments, strict=True)
        ]
        return self.evaluate(calls.traced(f, specs), arguments)

    def evaluate(self, jaxpr: Any, arguments: Sequence[Tensor]) -> list[Tensor]:
        return self._evaluate(jaxpr, arguments, kept_rules.HIGHEST_ORDER if is_keeping() else 1)

    def _evaluate(self, jaxpr: Any, arguments: Sequence[Any], order: int) -> list[Tensor]:
        """It is differentiated up to that order. A rule is differentiated one time fewer."""
        jaxpr, constants = jaxprs.opened(jaxpr)
        if not self._drops_effects:
            refuse_effects(jaxpr)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> Tensor:
            dtype = variable.aval.dtype
            if not isinstance(dtype, np.dtype):
                is_key = jax.numpy.issubdtype(dtype, jax.dtypes.prng_key)
                refusals.refuse("random numbers" if is_key else f"{dtype} numbers")
            if isinstance(variable, core.Literal):
                return tensors.cast(variable.val, dtype)
            values[variable] = x = tensors.cast(values[variable], dtype)
            return x

        outer_line = lines.current()
        for equation in calls.needed_equations(jaxpr):
            with _refusing_at(equation), lines.at(users_line(equation) or outer_line):
                args = [*map(read, equation.invars)]
                results = self._translate(equation, args, order)
            values |= zip(equation.outvars, results, strict=True)
        return [*map(read, jaxpr.outvars)]

    def _translate(self, equation: Any, args: list[Tensor], order: int) -> list[Tensor]:
        name = equation.primitive.name
        is_differentiated = order > 0 and any(x.moves for x in args)
        evaluate = partial(self._evaluate, order=order if is_differentiated else 0)
        if is_keeping():
            whole = kept_equations.results(evaluate, equation, args, is_differentiated)
            if whole is not None:
                return whole
        if is_differentiated and _has_a_rule(equation):
            return self._with_rule(equation, args, order)
        if name in primitives.RULES:
            return self._primitive(equation, args)
        if name == "scan":
            length = self._with_lengths(equation.params["length"])
            return loops.scan(evaluate, equation, args, length)
        if name == "while":
            return loops.while_loop(evaluate, equation, args)
        if name == "cond":
            return loops.cond(evaluate, equation, args)
        if name == "custom_linear_solve":
            return custom_rules.linear_solve(evaluate, equation, args)
        body = calls.body_of(equation)
        if body is None:
            refusals.refuse("random numbers" if name.startswith("random_") else f"JAX's {name}")
        if is_differentiated and name not in (*calls.PLAIN, *calls.WITH_A_RULE):
            # A library's primitive has its own derivative.
            return self._with_rule(equation, args, order)
        return evaluate(body, args)

    def _primitive(self, equation: Any, args: list[Tensor]) -> list[Tensor]:
        result = equation.outvars[0].aval
        options = equation.params | {"out": result.shape, "out_dtype": result.dtype}
        options = {key: self._with_lengths(value) for key, value in options.items()}
        made = primitives.RULES[equation.primitive.name](*args, **options)
        return [*made] if equation.primitive.multiple_results else [made]

    def _with_rule(self, equation: Any, args: list[Tensor], order: int) -> list[Tensor]:
        if is_keeping():
            return kept_rules.with_rule(self._evaluate, equation, args, order)
        evaluate = partial(self._evaluate, order=0)
        if equation.primitive.name != "custom_vjp_call":
            return custom_rules.with_forward_rule(evaluate, equation, args)
        shapes = [self._with_lengths(each.aval.shape) for each in equation.outvars]
        return custom_rules.with_reverse_rule(evaluate, equation, args, shapes)

    def _with_lengths(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._with_lengths, value))
        return self._length_of(value) if export.is_symbolic_dim(value) else value


def _has_a_rule(equation: Any) -> bool:
    name = equation.primitive.name
    if name == "custom_vjp_call":
        return not equinox.is_checkpointed_loop(equation)
    if name == "custom_linear_solve":
        return is_keeping()
    return name == "custom_jvp_call" or name in primitives.BY_JAXS_RULE


@contextmanager
def _refusing_at(equation: Any) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        stack = equation.source_info.traceback
        error.frames = [
            *error.frames,
            *((it.file_name, it.line_num) for it in (stack.frames if stack else ())),
        ]
        raise


def users_line(equation: Any) -> lines.Line | None:
    """Within the function of its jaxpr, which JAX may have traced for another line and kept."""
    stack = equation.source_info.traceback
    for code, offset in zip(*stack.raw_frames(), strict=True) if stack else ():
        if lines.is_users_file(code.co_filename):
            return code.co_filename, stack.code_addr2line(code, offset)
        if code.co_name.startswith("trace_to_jaxpr"):
            break
    return None
