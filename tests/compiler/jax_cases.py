"""A function for each of JAX's primitives, with the kinds of array that it is given."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import ad_checkpoint, custom_batching, lax
from jax.extend.core.primitives import closed_call_p


class Floats(NamedTuple):
    shape: tuple
    low: float = -2.0  # of the ordinary values
    high: float = 2.0


class Integers(NamedTuple):
    shape: tuple
    low: int = -9  # of the ordinary values; the edge values reach a little beyond, and far beyond
    high: int = 9
    dtype: str = "int32"


class Case(NamedTuple):
    f: Callable
    kinds: tuple


def case(f, *kinds):
    return Case(f, kinds)


N = (200,)  # enough for every pair of edge values
ANY, POSITIVE, UNIT = Floats(N), Floats(N, 0.2, 4), Floats(N, -0.9, 0.9)
WHOLE, FLAGS = Integers(N), Integers(N, 0, 1, "bool")
VECTOR, MATRIX, CUBE = Floats((7,)), Floats((7, 5)), Floats((3, 7, 5))
INDEX, INDICES, COLUMNS = Integers((), 0, 4), Integers((9,), -7, 6), Integers((9,), -5, 4)


def each(names, *kinds):
    """Of those that this version of JAX has."""
    found = {name: getattr(lax, name, None) or getattr(jnp, name, None) for name in names.split()}
    return {name: case(f, *kinds) for name, f in found.items() if f}


def bits_of(x):
    return lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")


def without_nan(x):
    """The sign and the payload of a NaN are not defined."""
    return jnp.where(x == x, x, 1.0)


ELEMENT_WISE = {
    **each("neg sign abs floor ceil round is_finite square stop_gradient", ANY),
    **each("exp exp2 expm1 tanh logistic sinh cosh asinh atan erf erfc cbrt", ANY),
    **each("sin cos tan", UNIT),
    **each("exp2m1 one_minus_square sinpi cospi", ANY),
    **each("log log2 log1p log2p1 sqrt rsqrt lgamma digamma", POSITIVE),
    **each("asin acos atanh erf_inv", UNIT),
    "polygamma": case(lambda x: jax.scipy.special.polygamma(1, lax.stop_gradient(x)), POSITIVE),
    **each("acosh", Floats(N, 1.1, 4)),
    **each("add sub mul div rem max min atan2 lt le gt ge eq ne", ANY, ANY),
    **each("pow", POSITIVE, ANY),
    **each("clamp fma fmuladd", ANY, ANY, ANY),
    **{f"integer_pow {n}": case(partial(lax.integer_pow, y=n), ANY) for n in (-3, -1, 0, 1, 2, 5)},
    **{
        f"pow {y}": case(lambda x, y=y: lax.pow(x, jnp.asarray(y, x.dtype)), POSITIVE)
        for y in (-2.0, -0.5, 0.0, 0.5, 1.0, 1.3, 2.5, 3.0)
    },
    "pow of integers": case(lax.pow, ANY, Integers(N, -3, 3, "int8")),
    "round to even": case(jnp.round, ANY),
    "max with a number": case(lambda x: jnp.maximum(x, 0.0), ANY),
    "mul by a mask": case(lambda mask, x: mask * x, FLAGS, ANY),
    "select": case(lax.select, FLAGS, ANY, ANY),
    "select of a root": case(lambda x: jnp.where(x > 0, jnp.sqrt(x), 2 * x), ANY),
    "select_n": case(lambda i, x, y: lax.select_n(i, x, y, -x), Integers(N, 0, 2), ANY, ANY),
    "add_any": case(jax.grad(lambda x: jnp.sum(2 * x + 3 * x) + jnp.sum(x * x)), UNIT),
    "to integers": case(lambda x: [x.astype(it) for it in ("int8", "uint8", "int32", bool)], ANY),
    "to float32": case(lambda x: x.astype("float32"), ANY),
    "from integers": case(lambda i: [i.astype(it) for it in (float, "int8", "uint16")], WHOLE),
    "to bits": case(lambda x: bits_of(without_nan(x)) >> 20, ANY),
    "from bits": case(lambda x: lax.bitcast_convert_type(bits_of(x) & -256, x.dtype), ANY),
    "nextafter": case(lambda *xy: lax.nextafter(*map(lax.stop_gradient, xy)), ANY, ANY),
    "reduce_precision": case(lambda x: lax.reduce_precision(x, 11, 52), ANY),
    "searchsorted": case(
        lambda x: [
            jnp.searchsorted(jnp.array([-1.0, 0.0, 0.0, 1.0]), x, side, method="compare_all")
            for side in ("left", "right")
        ],
        ANY,
    ),
}
if hasattr(lax, "polynomial"):
    ELEMENT_WISE["polynomial"] = case(lambda x, c: lax.polynomial(x, [c, c, 2 * c]), UNIT, UNIT)

_ON_INTEGERS = "add sub mul div rem max min lt bitwise_and bitwise_or bitwise_xor"
_SHIFTS = "shift_left shift_right_arithmetic shift_right_logical"
INTEGERS = {
    f"{name} {dtype}": found
    for dtype, low in [("int32", -9), ("uint8", 0)]
    for name, found in {
        **each(_ON_INTEGERS, *[Integers(N, low, 9, dtype)] * 2),
        **each(_SHIFTS, Integers(N, low, 99, dtype), Integers(N, 0, 32, dtype)),
        **each("neg sign bitwise_not", Integers(N, low, 9, dtype)),
    }.items()
}
INTEGERS |= {
    f"{name} bool": found
    for name, found in (
        each("bitwise_and bitwise_or bitwise_xor", FLAGS, FLAGS) | each("bitwise_not", FLAGS)
    ).items()
}
INTEGERS["shifts of the widest"] = case(
    lambda i, n: [
        getattr(lax, name)(i.astype(int), n.astype(int)) % 1021 for name in _SHIFTS.split()
    ],
    WHOLE,
    Integers(N, 0, 64),
)

_HERE = jax.sharding.SingleDeviceSharding(jax.devices()[0])
LAYOUT = {
    "copy": case(jnp.copy, MATRIX),
    "custom_vmap": case(custom_batching.sequential_vmap(jnp.negative), INDICES),
    "name": case(lambda x: ad_checkpoint.checkpoint_name(x, "x"), MATRIX),
    "device_put": case(jax.device_put, MATRIX),
    "sharding_constraint": case(lambda x: lax.with_sharding_constraint(x, _HERE), MATRIX),
    "optimization_barrier": case(lambda *xy: lax.optimization_barrier(xy), MATRIX, VECTOR),
    "iota": case(lambda x: x * lax.broadcasted_iota(x.dtype, x.shape, 1), MATRIX),
    "empty": case(lambda x: lax.empty(x.shape, x.dtype).at[:].set(x), MATRIX),
    "platform_index": case(lambda x: lax.platform_dependent(x, cpu=jnp.negative, tpu=abs), MATRIX),
    "broadcast_in_dim": case(lambda x: lax.broadcast_in_dim(x, (2, 7, 3), (1,)), VECTOR),
    "reshape": case(lambda x: lax.reshape(x, (21, 5), (2, 0, 1)), CUBE),
    "squeeze": case(lambda x: x[:, None].squeeze(1), MATRIX),
    "transpose": case(lambda x: x.transpose(1, 2, 0), CUBE),
    "rev": case(lambda x: lax.rev(x, (0, 2)), CUBE),
    "slice": case(lambda x: lax.slice(x, (1, 0), (7, 4), (2, 3)), MATRIX),
    "split": case(lambda x: jnp.split(x, [2, 2, 6]), MATRIX),
    "concatenate": case(lambda x, y: jnp.concatenate([x, y[:, None], x], 1), MATRIX, VECTOR),
    "stack": case(lambda x, y: jnp.stack([x, y], 1), MATRIX, MATRIX),
    "unstack": case(lambda x: jnp.unstack(x, axis=1), MATRIX),
    "tile": case(lambda x: jnp.tile(x, (2, 3)), MATRIX),
    "pad": case(lambda x, y: lax.pad(x, y, [(1, 2, 0), (0, 1, 0)]), MATRIX, Floats(())),
    "pad between": case(lambda x: lax.pad(x, x.dtype.type(3), [(-2, 1, 2), (2, -6, 1)]), MATRIX),
}
if closed_call_p.name == "eval_jaxpr":  # older versions make their own in the gradient of a loop
    LAYOUT["eval_jaxpr"] = case(
        lambda x: closed_call_p.bind(x, call_jaxpr=jax.make_jaxpr(jnp.negative)(x)), VECTOR
    )

_ROWS, _FLAGS = Floats((30, 3)), Integers((30, 3), 0, 1, "bool")
REDUCTIONS = {
    **{
        f"reduce_{name}": case(partial(getattr(jnp, name), axis=1), _ROWS)
        for name in ("sum", "prod", "max", "min")
    },
    **{name: case(partial(getattr(jnp, name), axis=1), _ROWS) for name in ("argmax", "argmin")},
    "max of two axes": case(lambda x: x.max((0, 2)), CUBE),
    "of flags": case(lambda x: [x.any(1), x.all(1), jnp.bitwise_xor.reduce(x, 1)], _FLAGS),
    "of integers": case(lambda i: [i.sum(1) % 99, i.max(1), i.cumsum(1) % 99], Integers((30, 3))),
    **{name: case(partial(getattr(lax, name), axis=1), _ROWS) for name in ("cumsum", "cumprod")},
    "cumsum backwards": case(partial(lax.cumsum, axis=0, reverse=True), Floats((20, 2))),
    "cummax": case(partial(lax.cummax, axis=0), Floats((11, 4))),
    "cummin": case(partial(lax.cummin, axis=1, reverse=True), Floats((20, 6))),
    "cumlogsumexp": case(partial(lax.cumlogsumexp, axis=1), _ROWS),
    "sort": case(partial(jnp.sort, axis=0), MATRIX),
    "sort by two keys": case(
        lambda *xs: lax.sort(xs, num_keys=2), Integers((7, 5), 0, 1), MATRIX, MATRIX
    ),
    "top_k": case(lambda x: lax.top_k(x, 3), MATRIX),
    "dot_general": case(partial(jnp.einsum, "bij,kbj->bki"), Floats((3, 4, 2)), Floats((5, 3, 2))),
}


def at(how, key, **options):
    return lambda x, y, *indices: getattr(x.at[key(*indices)], how)(y, **options)


def rows(i):
    return i


_WINDOWS = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
_STARTS, _UPDATES = Integers((4, 2), 0, 3), Floats((9, 5))
SLICING = {
    "dynamic_slice": case(
        lambda x, i, j: lax.dynamic_slice(x, (i, j), (3, 1)), MATRIX, INDEX, INDEX
    ),
    "dynamic_update_slice": case(
        lambda x, y, i, j: lax.dynamic_update_slice(x, y, (i, j)),
        *(MATRIX, Floats((3, 1)), INDEX, INDEX),
    ),
    "gather": case(lambda x, i: x[i], MATRIX, INDICES),
    "gather by narrow indices": case(lambda x, i: x[i], VECTOR, Integers((9,), -7, 6, "int8")),
    "gather by two indices": case(lambda x, i, j: x[:, i, j], CUBE, INDICES, COLUMNS),
    "gather by constants": case(lambda x: x[np.array([6, -1, 7, 0, -9])], MATRIX),
    "gather and clip": case(lambda x, i: x.at[i].get(mode="clip"), MATRIX, INDICES),
    "gather and fill": case(lambda x, i: jnp.take(x, i, 1, fill_value=-3), MATRIX, COLUMNS),
    "gather along": case(partial(jnp.take_along_axis, axis=1), MATRIX, Integers((7, 2), -5, 4)),
    "gather windows": case(
        jax.vmap(lambda x, i: lax.dynamic_slice(x, (i, i // 2), (3, 2))), CUBE, Integers((3,), 0, 4)
    ),
    **{
        f"{how} {name}": case(at(how, rows, **options), MATRIX, *kinds)
        for how in ("set", "add", "subtract")
        for name, kinds, options in [
            ("one row", (Floats((5,)), INDEX), {}),
            ("rows", (_UPDATES, INDICES), {}),
        ]
    },
    "set and clip": case(at("set", rows, mode="clip"), MATRIX, _UPDATES, INDICES),
    "add one row and clip": case(at("add", rows, mode="clip"), MATRIX, Floats((5,)), INDEX),
    "set columns": case(at("set", lambda j: np.s_[:, j]), MATRIX, Floats((7, 9)), COLUMNS),
    "set constant places": case(
        lambda x, y: x.at[0, 2].set(y).at[2:4].set(1.0), MATRIX, Floats(())
    ),
    "set in a batch": case(jax.vmap(at("set", rows)), MATRIX, Floats((7,)), Integers((7,), -5, 4)),
    "add windows": case(
        lambda x, y, i: lax.scatter_add(x, i, y, _WINDOWS), MATRIX, Floats((4, 3, 2)), _STARTS
    ),
    "segment_sum": case(partial(jax.ops.segment_sum, num_segments=7), _UPDATES, INDICES),
    "multiply one row": case(at("multiply", rows), MATRIX, Floats((5,)), INDEX),
    "multiply rows": case(lambda x, i: x.at[i].multiply(1.5), MATRIX, INDICES),
    "max rows": case(at("max", rows), MATRIX, _UPDATES, INDICES),
    "min one row": case(at("min", rows), MATRIX, Floats((5,)), INDEX),
}

_GROUPS = ELEMENT_WISE, INTEGERS, LAYOUT, REDUCTIONS, SLICING
CASES = {name: it for group in _GROUPS for name, it in group.items()}
assert len(CASES) == sum(map(len, _GROUPS)), "two cases have one name"
