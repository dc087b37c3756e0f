"""Enzyme's own operations as JAX primitives: a derivative, and a value that has none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import batching, mlir, xla
from jaxlib.mlir.dialects import stablehlo

from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function
from gradmark.problems.types import Array


@dataclass(frozen=True)
class Derivative:
    """What Enzyme is asked for.

    Its operands are the function's arguments, and then the seeds. Its results are the function's
    own, and then the derivatives.
    """

    function: Any  # a closed jaxpr
    variables: int  # so many of the first arguments are variables
    outputs: int  # so many of the first results are differentiated, and the rest are aux
    is_reverse: bool
    is_inner: bool = False  # it is differentiated in turn, and was prepared with the outer one

    def split(self, operands: Sequence[Any]) -> tuple[Sequence[Any], ...]:
        """The variables, the constants and the seeds."""
        count = len(self.function.in_avals)
        return operands[: self.variables], operands[self.variables : count], operands[count:]


derivative_p = core.Primitive("enzyme_derivative")  # `pipeline` lowers it
# These two stand only in a module that Enzyme is about to be given.
request_p = core.Primitive("enzyme_request")
ignore_p = core.Primitive("enzyme_ignore_derivatives")
_LASTING_STOP = "gradmark_stop_gradient"


def trace(f: Function, variables: Arrays) -> tuple[Any, list[Array], Any]:
    """A jaxpr of the variables and of the arrays that `f` captures; those; its result's shapes."""
    closed, shapes = jax.make_jaxpr(f, return_shape=True)(variables)
    inner = closed.jaxpr
    jaxpr = inner.replace(
        constvars=[],
        invars=[*inner.invars, *inner.constvars],
        debug_info=inner.debug_info.with_unknown_names(),
    )
    return core.ClosedJaxpr(jaxpr, []), list(closed.consts), shapes


def _results(*_: Any, derivative: Derivative) -> list[Any]:
    function = derivative.function
    if derivative.is_reverse:
        return [*function.out_avals, *function.in_avals[: derivative.variables]]
    return [*function.out_avals, *function.out_avals]


def _batch(
    operands: Arrays, axes: Sequence[int | None], *, derivative: Derivative
) -> tuple[Arrays, list[int]]:
    """The derivative of the mapped function. Each row has its own copy of the variables."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)

    def in_rows(operand: Array, axis: int | None) -> Array:
        if axis is None:
            return jnp.broadcast_to(operand, (size, *jnp.shape(operand)))
        return jnp.moveaxis(operand, axis, 0)

    variables, constants, seeds = derivative.split(pairs)
    in_axes = (*(0 for _ in variables), *(axis for _, axis in constants))
    mapped = jax.vmap(core.jaxpr_as_fun(derivative.function), in_axes)
    moved = tuple(in_rows(*it) for it in variables)
    function, captured, _ = trace(lambda x: mapped(*x, *(it for it, _ in constants)), moved)
    results = derivative_p.bind(
        *moved,
        *captured,
        *(in_rows(*it) for it in seeds),
        derivative=replace(derivative, function=function),
    )
    return results, [0 for _ in results]


def _lower_request(context: Any, *operands: Any, derivative: Derivative) -> Sequence[Any]:
    module, function = context.module_context, derivative.function
    lowered: Any = mlir.lower_jaxpr_to_fun(
        module, "differentiated", function, (), num_const_args=0, in_avals=function.in_avals
    )
    mlir.ir.Context.current.allow_unregistered_dialects = True
    activity = "active" if derivative.is_reverse else "dup"
    attributes = {
        "fn": mlir.ir.FlatSymbolRefAttr.get(lowered.name.value),
        "activity": _activities(activity, derivative.variables, len(function.in_avals)),
        "ret_activity": _activities(activity, derivative.outputs, len(function.out_avals)),
    }
    types = [mlir.aval_to_ir_type(module, it) for it in context.avals_out]
    if derivative.is_reverse:
        return list(
            mlir.ir.Operation.create("enzyme.autodiff", types, operands, attributes).results
        )
    # In forward mode, each value is followed by its tangent.
    variables, constants, tangents = derivative.split(operands)
    paired = [*_in_pairs(variables, tangents), *constants]
    types = _in_pairs(types[: derivative.outputs], types[derivative.outputs :])
    results = list(mlir.ir.Operation.create("enzyme.fwddiff", types, paired, attributes).results)
    return [*results[::2], *results[1::2]]


def _activities(activity: str, active: int, count: int) -> Any:
    names = [activity if at < active else "const" for at in range(count)]
    listed = ", ".join(f"#enzyme.activity<enzyme_{name}>" for name in names)
    return mlir.ir.Attribute.parse(f"[{listed}]")


def _in_pairs(values: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
    return [each for pair in zip(values, tangents, strict=True) for each in pair]


def _lower_ignore(context: Any, operand: Any, *, is_lasting: bool) -> list[Any]:
    """Enzyme's mark is gone after one derivative, so an opaque call keeps its place."""
    ignored = _ignored(operand)
    if not is_lasting:
        return [ignored]
    return list(stablehlo.CustomCallOp([operand.type], [ignored], _LASTING_STOP).results)


def _ignored(value: Any) -> Any:
    mlir.ir.Context.current.allow_unregistered_dialects = True
    return mlir.ir.Operation.create("enzyme.ignore_derivatives", [value.type], [value]).result


def renew_stops(module: Any, is_inner: bool) -> None:
    """In a module that Enzyme has returned: mark them for the next derivative, or take them out."""
    found = []

    def visit(operation: Any) -> Any:
        is_call = operation.name == "stablehlo.custom_call"
        if is_call and operation.opview.call_target_name.value == _LASTING_STOP:
            found.append(operation)
        return mlir.ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for stop in found:
        if is_inner:
            with mlir.ir.InsertionPoint(stop), stop.location:
                stop.operands[0] = _ignored(stop.operands[0])
        else:
            stop.result.replace_all_uses_with(stop.operands[0])
            stop.erase()


derivative_p.multiple_results = request_p.multiple_results = True
derivative_p.def_abstract_eval(_results)
derivative_p.def_impl(partial(xla.apply_primitive, derivative_p))
batching.primitive_batchers[derivative_p] = _batch
request_p.def_abstract_eval(_results)
mlir.register_lowering(request_p, _lower_request)
ignore_p.def_abstract_eval(lambda operand, is_lasting: operand)
mlir.register_lowering(ignore_p, _lower_ignore)
