"""Native JAX code, read from its jaxpr into the same tensors that `xp` makes."""

import functools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.extend

from gradmark.backends.adapter import UnsupportedError
from gradmark.backends.fused import functions, indexing, tensors
from gradmark.backends.fused.tensors import Tensor, as_tensor, iota, placed
from gradmark.backends.fused.xp import XP
from gradmark.problems.definition import Function

_SAME_NAME = """
    add abs sign exp exp2 expm1 log log1p sqrt square tanh floor ceil sin cos tan sinh cosh asin
    acos atan atan2 asinh acosh atanh erf erfc pow digamma stop_gradient
""".split()
_RENAMED = {
    "sub": "subtract",
    "mul": "multiply",
    "neg": "negative",
    "add_any": "add",
    "max": "maximum",
    "min": "minimum",
    "logistic": "expit",
    "lgamma": "gammaln",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
    "is_finite": "isfinite",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "not": "invert",
    **dict.fromkeys(["copy", "copy_p", "name", "real", "conj"], "positive"),
}
_REDUCTIONS = {"sum": "sum", "max": "max", "min": "min", "prod": "prod", "and": "all", "or": "any"}
# A custom rule is left out, and the function itself is differentiated.
_CALLS = """
    jit pjit closed_call core_call custom_jvp_call custom_vjp_call custom_vjp_call_jaxpr checkpoint
    remat remat2
""".split()


def trace(f: Function, arguments: Sequence[Tensor], dtypes: Sequence[Any]) -> list[Tensor]:
    """`f` takes the arrays, and returns a list of them."""
    specs = [
        jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(it))
        for x, it in zip(arguments, dtypes, strict=True)
    ]
    return _evaluate(jax.make_jaxpr(f)(*specs), arguments)


def _evaluate(closed: Any, arguments: Sequence[Any]) -> list[Tensor]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Tensor:
        if isinstance(variable, jax.extend.core.Literal):
            return as_tensor(variable.val)
        if jax.numpy.issubdtype(variable.aval.dtype, jax.dtypes.prng_key):
            tensors.refuse("random numbers")
        return as_tensor(values[variable])

    for equation in _needed(jaxpr):
        try:
            made = _translate(equation, [*map(read, equation.invars)])
        except UnsupportedError as error:
            stack = equation.source_info.traceback
            error.frames = [
                *error.frames,
                *((it.file_name, it.line_num) for it in (stack.frames if stack else ())),
            ]
            raise
        values |= zip(
            equation.outvars, made if equation.primitive.multiple_results else [made], strict=True
        )
    return [*map(read, jaxpr.outvars)]


def _needed(jaxpr: Any) -> list[Any]:
    wanted, needed = {*map(id, jaxpr.outvars)}, []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]


def _translate(equation: Any, args: list[Tensor]) -> Any:
    name, options = equation.primitive.name, equation.params
    if name in _CALLS:
        inner = next(options[key] for key in ("jaxpr", "call_jaxpr", "fun_jaxpr") if key in options)
        results = _evaluate(inner, args)
        return [*map(_flat_at_zero, results)] if name == "custom_jvp_call" else results
    if name == "cond" and args[0].op == "constant":
        return _evaluate(options["branches"][args[0].detail[0]], args[1:])
    if name in _SAME_NAME or name in _RENAMED:
        return getattr(XP, _RENAMED.get(name, name))(*args)
    if reduction := _REDUCTIONS.get(name.removeprefix("reduce_")):
        return getattr(XP, reduction)(*args, options["axes"])
    if name not in _RULES:
        tensors.refuse(f"JAX's {name}")
    return _RULES[name](*args, **options | {"out": equation.outvars[0].aval.shape})


def _flat_at_zero(y: Any) -> Any:
    """JAX's own rule for `relu` takes the slope 0 at its kink, where a maximum takes a half."""
    bound = y.args[1] if y.op == "maximum" else y
    bound = bound.args[0] if bound.op == "view" else bound
    is_relu = y.op == "maximum" and bound.op == "constant" and bound.detail == (0,)
    return XP.where(y.args[0] <= 0, 0, y.args[0]) if is_relu else y


def _platform(platforms: Any, **_: Any) -> Tensor:
    return as_tensor(next(at for at, it in enumerate(platforms) if it is None or "cpu" in it))


def _divide(a: Any, b: Any, **_: Any) -> Any:
    return a / b if a.kind == "float" else _truncated_quotient(a, b)


def _truncated_quotient(a: Any, b: Any) -> Any:
    return XP.trunc(a / b) if a.kind == "float" else XP.sign(a) * XP.sign(b) * (abs(a) // abs(b))


def _select(which: Any, *cases: Tensor, **_: Any) -> Any:
    result = cases[0]
    for at, case in enumerate(cases[1:], 1):
        result = XP.where(which if which.kind == "bool" else which == at, case, result)
    return result


def _round(x: Any, rounding_method: Any, **_: Any) -> Any:
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return XP.round(x)
    return XP.trunc(x + 0.5 * XP.sign(x))


def _dot(a: Tensor, b: Tensor, dimension_numbers: Any, **_: Any) -> Tensor:
    (summed, their_summed), (batch, their_batch) = dimension_numbers
    same = dict(zip([*their_summed, *their_batch], [*summed, *batch], strict=True))
    labels = [[*range(a.ndim)], [same.get(at, a.ndim + at) for at in range(b.ndim)]]
    kept = [*batch, *(it for own in labels for it in own if it not in same.values())]
    return indexing.contract([a, b], labels, kept)


def _gather(
    x: Tensor,
    starts: Tensor,
    dimension_numbers: Any,
    slice_sizes: Any,
    mode: Any,
    fill_value: Any,
    out: Any,
    **_: Any,
) -> Tensor:
    numbers = dimension_numbers
    rows = [at for at in range(len(out)) if at not in numbers.offset_dims]
    batch = dict(
        zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    )
    offsets, indices = iter(numbers.offset_dims), []
    for axis, length in enumerate(x.shape):
        parts = []
        if axis in numbers.start_index_map:
            start = starts[..., numbers.start_index_map.index(axis)]
            if mode == jax.lax.GatherScatterMode.CLIP:
                start = functions.clip(start, 0, length - slice_sizes[axis])
            parts.append(placed(start, out, rows))
        if axis in batch:
            parts.append(placed(iota(length), out, [rows[batch[axis]]]))
        elif axis not in numbers.collapsed_slice_dims:
            parts.append(placed(iota(slice_sizes[axis]), out, [next(offsets)]))
        indices.append(sum(parts[1:], parts[0]) if parts else tensors.broadcast_to(0, out))
    if fill_value is None or x.kind != "float" or fill_value != fill_value:  # nobody asked for it
        return tensors.gather(x, indices)
    within = [
        functions.clip(it, 0, length - 1) for it, length in zip(indices, x.shape, strict=True)
    ]
    is_within = functools.reduce(operator.and_, map(operator.eq, within, indices))
    return functions.where(is_within, tensors.gather(x, within), fill_value)


def _dynamic_slice(x: Tensor, *starts: Tensor, out: Any, **_: Any) -> Tensor:
    return tensors.gather(
        x, [start + placed(iota(out[at]), out, [at]) for at, start in enumerate(starts)]
    )


def _slice(x: Tensor, start_indices: Any, strides: Any, out: Any, **_: Any) -> Tensor:
    return tensors.view(
        x, out, [*zip(range(x.ndim), start_indices, strides or [1] * x.ndim, strict=True)]
    )


def _pad(x: Tensor, value: Tensor, padding_config: Any, **_: Any) -> Tensor:
    for axis, (before, after, between) in enumerate(padding_config):
        if between or min(before, after) < 0:
            tensors.refuse("JAX's pad, other than at the edges")
        edge = partial(tensors.broadcast_to, value)
        first, last = (edge((*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in (before, after))
        x = tensors.concatenate([first, x, last], axis)
    return x


def _split(x: Tensor, sizes: Any, axis: int, **_: Any) -> Any:
    return XP.split(x, [int(sum(sizes[:at])) for at in range(1, len(sizes))], axis)


def _reshape(x: Tensor, out: Any, dimensions: Any = None, **_: Any) -> Tensor:
    return (x if dimensions is None else indexing.transpose(x, dimensions)).reshape(out)


# Each also gets the equation's parameters, and its result's shape as `out`.
_RULES: dict[str, Callable[..., Any]] = {
    "div": _divide,
    "platform_index": _platform,
    "rem": lambda a, b, **_: a - b * _truncated_quotient(a, b),
    "rsqrt": lambda x, **_: 1 / XP.sqrt(x),
    "integer_pow": lambda x, y, **_: x**y,
    "round": _round,
    "select_n": _select,
    "clamp": lambda low, x, high, **_: functions.clip(x, low, high),
    "convert_element_type": lambda x, new_dtype, **_: XP.astype(x, new_dtype),
    "argmax": lambda x, axes, **_: XP.argmax(x, *axes),
    "argmin": lambda x, axes, **_: XP.argmin(x, *axes),
    "iota": lambda dtype, dimension, out, **_: XP.astype(
        placed(iota(out[dimension]), out, [dimension]), dtype
    ),
    "broadcast_in_dim": lambda x, broadcast_dimensions, out, **_: placed(
        x, out, broadcast_dimensions
    ),
    "reshape": _reshape,
    "squeeze": lambda x, out, **_: x.reshape(out),
    "transpose": lambda x, permutation, **_: indexing.transpose(x, permutation),
    "rev": lambda x, dimensions, **_: functions.flip(x, dimensions),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "concatenate": lambda *parts, dimension, **_: tensors.concatenate(parts, dimension),
    "stack": lambda *parts, axis, **_: XP.stack(parts, axis),
    "unstack": lambda x, axis, **_: tensors.unstack(x, axis),
    "split": _split,
    "pad": _pad,
    "dot_general": _dot,
}
