"""Each of JAX's primitives has JAX's value and gradient, at ordinary values and at the edges."""

import functools
import gc

import jax
import numpy as np
import pytest
from against_jax import Batch, assert_same, compiled, in_dtype, interpreted, is_float, varied
from jax.extend import core
from jax_cases import CASES, Floats, N
from test_jax_programs import LINEAR_ALGEBRA, PROGRAMS, inputs

from gradmark.compiler.frontends.jax import calls, jaxprs, primitives

DTYPES = ["float32", "float64"]
IN_ALL_WAYS = pytest.mark.parametrize(
    ("dtype", "run"),
    [
        *((dtype, interpreted) for dtype in DTYPES),
        *(pytest.param(dtype, compiled, marks=pytest.mark.slow) for dtype in DTYPES),
    ],
)
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.5, np.inf, -np.inf, np.nan]

# The arguments at which the versions of JAX differ among themselves. They are left out.
UNSETTLED = {
    "lgamma": lambda x: x == 0,
    "digamma": lambda x: (x == 0) | np.isinf(x),
    "polygamma": np.isinf,
    "atan2": np.isinf,
    "cumlogsumexp": lambda x: (abs(x) > 1e30) & (x != -np.inf),
    "select_n": lambda x: not is_float(x) and (x < 0) | (x > 2),
}
# Whether these overflow on the way depends on the order of their operations, which is not defined.
OVERFLOWING = {
    *"reduce_sum reduce_prod cumsum cumprod dot_general segment_sum".split(),
    *"polynomial fmuladd div atan2 log2".split(),
    *("cumsum backwards", "add rows", "subtract rows", "add windows"),
}


def ordinary(kind, position, rng):
    if isinstance(kind, Floats):
        return rng.uniform(kind.low, kind.high, kind.shape)
    return rng.integers(kind.low, kind.high + 1, kind.shape)


def among(floats):
    """Two long vectors hold every pair of these. Integers are at their range's ends, and beyond."""

    def draw(kind, position, rng):
        if kind.shape == N and isinstance(kind, Floats) and position < 2:
            return np.take(floats, np.arange(*N) // len(floats) ** position, mode="wrap")
        if isinstance(kind, Floats):
            return rng.choice(floats, kind.shape)
        if kind.dtype == "bool":
            return ordinary(kind, position, rng)
        limits, near = np.iinfo(kind.dtype), [-1, 0, 1]
        ends = [*np.add(kind.low, near), *near, *np.add(kind.high, near), limits.min, limits.max]
        return rng.choice(ends, kind.shape)

    return draw


def drawn(draw, dtype, seed=0):
    rng, found = np.random.default_rng(seed), {}
    for name, (_, kinds) in CASES.items():
        found[name] = []
        for position, kind in enumerate(kinds):
            x = np.asarray(draw(kind, position, rng)).astype(getattr(kind, "dtype", dtype))
            found[name].append(np.where(UNSETTLED[name](x), 2, x) if name in UNSETTLED else x)
    return found


@functools.cache
def batch_in(dtype):
    functions = {name: case.f for name, case in CASES.items()}
    return Batch(functions, drawn(ordinary, dtype), dtype)


def assert_as_jax(given, dtype, run, cotangent=varied, skipped=(), seen_as=np.asarray):
    found = batch_in(dtype).by_the_compiler(given, cotangent, run)
    wanted, faults = batch_in(dtype).by_jax(given, cotangent), []
    for name in CASES.keys() - skipped:
        ours, theirs = found[name], wanted[name]
        try:
            assert_same(ours.values, theirs.values, dtype, f"the value of {name}")
            gradients = ([*map(seen_as, each.gradients)] for each in (ours, theirs))
            assert_same(*gradients, dtype, f"the gradient of {name}")
        except AssertionError as fault:
            faults.append(str(fault))
    if faults:
        pytest.fail("\n".join(faults))


@IN_ALL_WAYS
def test_at_ordinary_values(dtype, run):
    assert_as_jax(drawn(ordinary, dtype), dtype, run)


@IN_ALL_WAYS
@pytest.mark.parametrize("seed", range(2))
def test_at_zeros_infinities_nans_and_indices_out_of_range(dtype, run, seed):
    assert_as_jax(drawn(among(EDGES), dtype, seed), dtype, run)


@IN_ALL_WAYS
def test_at_ties(dtype, run):
    assert_as_jax(drawn(among([0.0, 1.0, 1.5]), dtype), dtype, run)


@IN_ALL_WAYS
def test_at_the_ends_of_the_range(dtype, run):
    limits = np.finfo(dtype)
    ends = [limits.max, -limits.max, limits.tiny, -limits.tiny, 1.0, -2.5]
    assert_as_jax(drawn(among(ends), dtype), dtype, run, skipped=OVERFLOWING)


def test_an_infinite_cotangent_spoils_the_entries_that_it_spoils_in_jax():
    """It does so through a slope of zero, but not through a branch that is left out."""
    given = drawn(among([0.0, 1.0, -0.5]), "float64")
    infinite = functools.partial(np.full, fill_value=np.inf)
    assert_as_jax(given, "float64", interpreted, infinite, seen_as=np.isfinite)


def test_a_denormal_is_a_number_like_any_other_although_xla_takes_it_for_zero():
    """Those of float32 are ordinary in float64, where JAX gives what IEEE arithmetic does."""
    given = drawn(among([1e-40, -1e-40, 3e-39, 1.0]), "float32")
    names = "abs sign floor ceil sqrt log1p expm1 sin add max min lt eq sort argmax".split()
    batch = Batch({name: CASES[name].f for name in names}, given, "float32")
    wanted = batch_in("float64").by_jax(given, varied)
    for name, found in batch.by_the_compiler(given, varied, compiled).items():
        for ours, theirs in zip(found, wanted[name], strict=True):
            assert_same(ours, theirs, "float32", name, floor=1e-39)
    assert not batch_in("float32").by_jax(given, varied)["sqrt"].values[0][0]


def names_in(jaxpr):
    for equation in jaxprs.equations(jaxpr):
        yield equation.primitive.name
        is_expanded = equation.primitive.name == "call_hi_primitive"
        for inner in [calls.body_of(equation)] if is_expanded else jaxprs.inside(equation):
            yield from names_in(inner)


def test_every_primitive_that_is_taken_has_a_case(whole_heap):
    given = drawn(ordinary, "float64")
    examples = [(case.f, given[name]) for name, case in CASES.items()]
    examples += [(f, inputs(0)) for f in PROGRAMS.values()]
    examples += [(f, (np.eye(4), np.eye(4))) for f in LINEAR_ALGEBRA.values()]
    with in_dtype("float64"):
        tried = {name for f, arrays in examples for name in names_in(jax.make_jaxpr(f)(*arrays))}
    existing = {each.name for each in gc.get_objects() if issubclass(type(each), core.Primitive)}
    taken = {*primitives.RULES, *calls.PLAIN, *calls.WITH_A_RULE}
    if "closed_call" in existing:
        existing.discard("eval_jaxpr")  # which a jaxpr then holds under that name
    assert (taken & existing) - tried == {"dim_as_value"}  # only a symbolic length gives that
