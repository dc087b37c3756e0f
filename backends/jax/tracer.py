"""Looks inside a JAX function, by way of its jaxpr."""

from collections.abc import Iterator
from functools import partial
from typing import Any, final

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from gradmark.backends.parts.tracer import Precision, Tracer
from gradmark.backends.tracing import Locate, WatchedOperation, Watcher
from gradmark.backends.types import Arrays, Objective
from gradmark.compiler.frontends.jax import jaxprs
from gradmark.problems.definition import Function
from gradmark.problems.dtypes import HALF


@final
class JaxTracer(Tracer):
    def trace(self, f: Function, *arguments: Any) -> None:
        jax.clear_caches()
        try:
            jax.eval_shape(f, *arguments)
        except jax.errors.JAXTypeError:  # it needs concrete values
            f(*arguments)

    def watch(
        self, objective: Objective, arguments: tuple[Arrays, Arrays], see: Watcher, locate: Locate
    ) -> None:
        _watch(objective, *arguments, see, locate)

    def precision_of(self, f: Function, *arguments: Any) -> Precision:
        try:
            jaxpr = jax.make_jaxpr(f)(*arguments).jaxpr
        except jax.errors.JAXTypeError:  # it needs concrete values
            return Precision()
        return Precision(frozenset(dtypes_in(jaxpr)).intersection(HALF))


def _watch(
    objective: Objective, variables: Arrays, constants: Arrays, see: Watcher, locate: Locate
) -> None:
    """Reverse mode, one primitive at a time."""
    with jax.disable_jit():
        closed = jax.make_jaxpr(objective)(variables, constants)
    jaxpr = closed.jaxpr
    names, given = [*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *variables, *constants]
    values = dict(zip(names, given, strict=True))
    moving, tape = set(jaxpr.invars[: len(variables)]), []
    for equation in jaxpr.eqns:
        reads = [each for each in equation.invars if isinstance(each, jax.extend.core.Var)]
        reads = list(dict.fromkeys(reads))
        alone = jaxpr.replace(constvars=[], invars=reads, outvars=equation.outvars, eqns=[equation])
        moved = {at: values[each] for at, each in enumerate(reads) if each in moving}
        made, pull_back = jax.vjp(
            partial(_evaluate, alone, [values[each] for each in reads]), moved
        )
        values |= zip(equation.outvars, made, strict=True)
        if moved:
            moving |= {v for v in equation.outvars if jnp.issubdtype(v.aval.dtype, jnp.inexact)}
            stack = equation.source_info.traceback
            frame = locate((each.file_name, each.line_num) for each in stack.frames if stack)
            is_call = equation.primitive is jax.extend.core.primitives.jit_p
            name = equation.params["name"] if is_call else equation.primitive.name
            watched = partial(WatchedOperation, name, frame=frame)
            literals = [each.val for each in equation.invars if each not in reads]
            see(watched("forward", given=[*(values[each] for each in reads), *literals], made=made))
            tape.append((watched, reads, equation.outvars, pull_back))

    cotangents = {jaxpr.outvars[0]: jnp.ones_like(values[jaxpr.outvars[0]])}
    for watched, reads, writes, pull_back in reversed(tape):
        if any(each in cotangents for each in writes):
            given = [cotangents.get(each, _zero_cotangent(values[each])) for each in writes]
            [pulled] = pull_back(given)
            see(watched("backward", given=given, made=list(pulled.values())))
            for at, cotangent in pulled.items():
                cotangents[reads[at]] = cotangents.get(reads[at], 0) + cotangent


def _evaluate(jaxpr: Any, values: list[Any], moved: dict[int, Any]) -> Any:
    return jax.core.eval_jaxpr(jaxpr, [], *(moved.get(at, each) for at, each in enumerate(values)))


def _zero_cotangent(value: Any) -> Any:
    if jnp.issubdtype(value.dtype, jnp.inexact):
        return jnp.zeros_like(value)
    return np.zeros(value.shape, jax.dtypes.float0)


def dtypes_in(jaxpr: Any) -> Iterator[str]:
    """Of all that it computes."""
    for equation in jaxprs.equations(jaxpr):
        yield from (str(getattr(each.aval, "dtype", "")) for each in equation.outvars)
        for inner in jaxprs.inside(equation):
            yield from dtypes_in(inner)
