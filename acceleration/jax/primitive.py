"""A program as one of JAX's primitives.

Each transformation chooses between the kernel and the original when it meets the primitive. A
`custom_jvp` could not: it is not told the size of a batch, the platform, or what goes unused.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
from jax._src import checkify  # it has no public way to add a rule
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval

from gradmark.acceleration.jax import tangents
from gradmark.acceleration.jax.engines import Flat
from gradmark.acceleration.jax.program import Batch, Program, Use
from gradmark.compiler.frontends.jax import jaxprs


def function_of(program: Program) -> Flat:
    """It gives the jaxpr's outputs, and is transformed as the jaxpr would be."""

    def accelerated(*arrays: Any) -> Any:
        return program_p.bind(*arrays, program=program, use=Use.VALUE)

    return jax.jit(accelerated)


def _original(*arrays: Any, program: Program, use: Use) -> Sequence[Any]:
    return program.original(use)(*arrays)


def _lowered_for_cpu(ctx: Any, *operands: Any, program: Program, use: Use) -> Any:
    """A gradient has had its trial by now. A value alone has its own only here, if it is needed."""
    module = ctx.module_context
    axes = module.axis_context
    is_partitioned = isinstance(axes, mlir.ShardingContext) and axes.num_devices > 1
    is_usable = not (is_partitioned or module.lowering_parameters.for_export)
    if is_usable and (use is not Use.VALUE or program.wins(use)):
        return mlir.lower_fun(program.compiled(use))(ctx, *operands)
    return mlir.lower_fun(program.original(use))(ctx, *operands)


def _differentiated(
    primals: Sequence[Any], given: Sequence[Any], *, program: Program, use: Use
) -> tuple[Sequence[Any], Sequence[Any]]:
    moving, original = tangents.moving_positions(given), program.original(use)
    if not moving:
        results = program_p.bind(*primals, program=program, use=use)
        return results, [*map(tangents.zero_for, results)]
    is_for_kernel = use is Use.VALUE and max(moving) < program.variables
    if not (is_for_kernel and program.wins(Use.SUMMED_GRADIENT)):
        return tangents.jvp(original, primals, given)
    results = program_p.bind(*primals, program=program, use=Use.GRADIENT)
    count = len(program.jaxpr.out_avals)
    (value, *auxiliary), gradients = results[:count], results[count:]
    terms = [_product(program, at, gradients[at], given[at], value) for at in moving]
    others = tangents.deferred_tangents(lambda *x: original(*x)[1:], auxiliary, primals, given)
    return results[:count], [reduce(jax.lax.add, terms), *others]


def _product(program: Program, variable: int, gradient: Any, tangent: Any, value: Any) -> Any:
    """The part of the value's tangent that is due to one variable."""
    tangent = jax.lax.expand_dims(tangent, program.shared_axes(variable))
    total = jax.lax.reduce_sum(jax.lax.mul(gradient, tangent), range(value.ndim, gradient.ndim))
    is_alike = (total.dtype, total.weak_type) == (value.dtype, value.weak_type)
    return total if is_alike else jax.lax.convert_element_type(total, value.dtype)


def _batched(
    operands: Sequence[Any], axes: Sequence[int | None], *, program: Program, use: Use
) -> tuple[Sequence[Any], Sequence[int | None]]:
    pairs = [*zip(operands, axes, strict=True)]
    arrays = [x if axis is None else jax.numpy.moveaxis(x, axis, 0) for x, axis in pairs]
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    batch = Batch(size, tuple(axis is not None for axis in axes))
    program = program.in_batch(batch)
    is_fixed = isinstance(size, int) and size > 0  # it is symbolic in jax.export
    if is_fixed and (use is Use.VALUE or program.wins(use)):
        results = program_p.bind(*arrays, program=program, use=use)
    else:
        results = program.original(use)(*arrays)
    results, found = [*results], list[int | None](0 for _ in results)
    for at in _unmapped_outputs(program.jaxpr, batch) if is_fixed else ():
        results[at], found[at] = results[at][0], None
    return results, found


def _unmapped_outputs(closed: Any, batch: Batch) -> list[int]:
    """Those that read no mapped input, for which `vmap` may be given `out_axes=None`."""
    jaxpr, _ = jaxprs.opened(closed)
    mapped = {id(x) for x, it in zip(jaxpr.invars, batch.is_mapped, strict=True) if it}
    for equation in jaxpr.eqns:
        if not mapped.isdisjoint(map(id, equation.invars)):
            mapped.update(map(id, equation.outvars))
    return [at for at, x in enumerate(jaxpr.outvars) if id(x) not in mapped]


def _without_unused(is_used: Sequence[bool], *others: Any) -> tuple[list[bool], Any]:
    """The forward pass of `checkpoint` uses no gradient, and so should not pay for one."""
    equation = others[-1]  # newer JAX puts another argument before it
    count = len(equation.params["program"].jaxpr.out_avals)
    if not any(is_used):
        return [False for _ in equation.invars], None
    if not any(is_used[count:]):
        options = equation.params | {"use": Use.VALUE}
        equation = equation.replace(outvars=equation.outvars[:count], params=options)
    return [True for _ in equation.invars], equation


def _checked(*given: Any, program: Program, use: Use) -> Any:
    """`checkify` looks for NaNs and stray indices in the original."""
    avals = program.input_avals
    *context, error, wanted = given[: -len(avals)]  # newer JAX has a context
    jaxpr = jax.make_jaxpr(partial(_original, program=program, use=use))(*avals)
    return checkify.checkify_jaxpr(*context, jaxpr, wanted, error, *given[-len(avals) :])


program_p = core.Primitive("gradmark_program")
program_p.multiple_results = True
program_p.def_impl(_original)  # it is reached only where `jit` is disabled
program_p.def_abstract_eval(lambda *_, program, use: program.result_avals(use))
mlir.register_lowering(program_p, mlir.lower_fun(_original))
mlir.register_lowering(program_p, _lowered_for_cpu, platform="cpu")
ad.primitive_jvps[program_p] = _differentiated
batching.primitive_batchers[program_p] = _batched
partial_eval.dce_rules[program_p] = _without_unused
checkify.error_checks[program_p] = _checked
