"""Native JAX code, read from its jaxpr into the same tensors that `xp` makes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

from gradmark.backends.jax import jaxprs
from gradmark.compiler.arrays import rules, tensors
from gradmark.compiler.arrays.tensors import Tensor, as_tensor
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.frontends.jax import loops, primitives
from gradmark.problems.definition import Function

_CALLS = "jit pjit closed_call core_call eval_jaxpr checkpoint remat remat2".split()
_RULED_CALLS = ["custom_jvp_call", "custom_vjp_call"]


def trace(f: Function, arguments: Sequence[Tensor]) -> list[Tensor]:
    """`f` takes the arrays, and returns a list of them."""
    return Reader().trace(f, [x.shape for x in arguments], arguments)


class Reader:
    def __init__(self, length_of: Callable[[Any], Any] = int) -> None:
        """`length_of` gives a tensor's length for each of JAX's symbolic dimensions."""
        self._length_of = length_of

    def trace(
        self, f: Function, shapes: Sequence[Sequence[Any]], arguments: Sequence[Tensor]
    ) -> list[Tensor]:
        specs = [
            jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(x.dtype))
            for shape, x in zip(shapes, arguments, strict=True)
        ]
        return self._evaluate(jax.make_jaxpr(f)(*specs), arguments)

    def _evaluate(self, jaxpr: Any, arguments: Sequence[Any]) -> list[Tensor]:
        jaxpr, constants = jaxprs.opened(jaxpr)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> Tensor:
            if jax.numpy.issubdtype(variable.aval.dtype, jax.dtypes.prng_key):
                tensors.refuse("random numbers")
            value = variable.val if isinstance(variable, core.Literal) else values[variable]
            return tensors.cast(value, variable.aval.dtype)

        for equation in _needed(jaxpr):
            try:
                made = self._translate(equation, [*map(read, equation.invars)])
            except UnsupportedError as error:
                stack = equation.source_info.traceback
                error.frames = [
                    *error.frames,
                    *((it.file_name, it.line_num) for it in (stack.frames if stack else ())),
                ]
                raise
            results = made if equation.primitive.multiple_results else [made]
            values |= zip(equation.outvars, results, strict=True)
        return [*map(read, jaxpr.outvars)]

    def _translate(self, equation: Any, args: list[Tensor]) -> Any:
        name, options = equation.primitive.name, equation.params
        if name in _RULED_CALLS and any(x.moves for x in args):
            return self._with_rule(equation, args)
        if name in _CALLS or name in _RULED_CALLS:
            return self._evaluate(options["jaxpr" if "jaxpr" in options else "call_jaxpr"], args)
        if name == "scan":
            return loops.scan(self._evaluate, equation, args, self._with_lengths(options["length"]))
        if name == "while":
            return loops.while_loop(self._evaluate, equation, args)
        if name == "cond":
            return loops.cond(self._evaluate, equation, args)
        result = equation.outvars[0].aval
        options = options | {"out": result.shape, "out_dtype": result.dtype}
        options = {key: self._with_lengths(value) for key, value in options.items()}
        return primitives.translate(name, args, options)

    def _with_lengths(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._with_lengths, value))
        return self._length_of(value) if jax.export.is_symbolic_dim(value) else value

    def _with_rule(self, equation: Any, args: list[Tensor]) -> list[Tensor]:
        """JAX traces the rule, as it would for a gradient of the arguments that move."""
        body, _ = jaxprs.opened(equation.params["call_jaxpr"])
        name, is_forward = body.debug_info.func_name, equation.primitive.name == "custom_jvp_call"
        moving = [at for at, x in enumerate(args) if x.moves]
        results = [each.aval for each in equation.outvars]
        floats = [at for at, each in enumerate(results) if _is_float(each)]
        call = _function_of(equation)

        def with_derivatives(*arrays: Any) -> list[Any]:
            primals, seeds = arrays[: len(args)], arrays[len(args) :]

            def of_moving(*moved: Any) -> tuple[list[Any], list[Any]]:
                replaced = dict(zip(moving, moved, strict=True))
                values = call(*(replaced.get(at, each) for at, each in enumerate(primals)))
                return [values[at] for at in floats], values

            point = tuple(primals[at] for at in moving)
            if is_forward:
                _, tangents, values = jax.jvp(of_moving, point, seeds, has_aux=True)
                return [*values, *tangents]
            _, pull_back, values = jax.vjp(of_moving, *point, has_aux=True)
            return [*values, *pull_back([*seeds])]

        given = [each.aval for each in equation.invars]
        seeds = [given[at] for at in moving] if is_forward else [results[at] for at in floats]
        placeholders = [rules.placeholder(self._with_lengths(it.shape), it.dtype) for it in seeds]
        specs = [
            jax.ShapeDtypeStruct(it.shape, it.dtype, weak_type=it.weak_type)
            for it in (*given, *seeds)
        ]
        try:
            traced = jax.make_jaxpr(with_derivatives)(*specs)
            found = self._evaluate(traced, [*map(rules.held, args), *placeholders])
        except UnsupportedError as error:
            cause = str(error).removeprefix(tensors.REFUSAL).removesuffix(tensors.REMEDY)
            rules.refuse(name, f"as it has {cause}")
        values, derivatives = found[: len(results)], found[len(results) :]
        owners, plain = [args[at] for at in moving], [values[at] for at in floats]
        if is_forward:
            tangents = dict(zip(placeholders, owners, strict=True))
            made = rules.from_tangents(name, plain, derivatives, tangents)
        else:
            pulled = [*zip(derivatives, owners, strict=True)]
            made = rules.from_cotangents(name, plain, placeholders, pulled)
        ruled = dict(zip(floats, made, strict=True))
        return [ruled.get(at, as_tensor(value)) for at, value in enumerate(values)]


def _is_float(aval: Any) -> bool:
    return bool(jax.numpy.issubdtype(aval.dtype, jax.numpy.floating))


def _function_of(equation: Any) -> Function:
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


def _needed(jaxpr: Any) -> list[Any]:
    wanted, needed = {*map(id, jaxpr.outvars)}, []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]
