"""The vector mathematics as machine code, against NumPy in a wider float, SciPy and mpmath."""

import itertools
import operator
from functools import cache

import mpmath
import numpy as np
import pytest
import scipy.special

from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.runtime import building, linking, memory
from gradmark.compiler.runtime.launching import Kernel, Port
from gradmark.compiler.runtime.mathematics.accuracy import MAX_ULPS
from gradmark.compiler.runtime.mathematics.lookup import FUNCTIONS
from gradmark.compiler.runtime.values import Value

DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])
BINARY = ("arctan2", "fmod", "power")
LANES = 11  # more than a register, and no whole number of them
PRECISE = {
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "erf_inv": mpmath.erfinv,
    "gammaln": lambda x: mpmath.loggamma(x).real,
    "digamma": mpmath.digamma,
    "trigamma": lambda x: (
        mpmath.psi(1, x) if x > 0 else (mpmath.pi / mpmath.sinpi(x)) ** 2 - mpmath.psi(1, 1 - x)
    ),
}


@pytest.fixture(autouse=True)
def no_warnings_of_overflow():
    with np.errstate(all="ignore"):
        yield


def kernel_of(function, dtype, lanes, arity=1):
    def main(*arguments):
        *inputs, output, length = arguments
        for at in building.loop(0, length, lanes or 1):
            count = length - at if lanes else None
            operands = [memory.load(each, at, lanes, count) for each in inputs]
            memory.store(output, at, function(*operands), count)

    port, length = Port("x", dtype, ("n0",)), ("int64", "n0")
    return Kernel(main, [port] * arity, [], [port], [length], [], [], may_contract=True)


@cache
def compiled(name, dtype, lanes):
    return kernel_of(FUNCTIONS[name], dtype, lanes, 2 if name in BINARY else 1)


def computed(name, *arguments, lanes=LANES):
    return compiled(name, arguments[0].dtype.name, lanes)(*arguments)[0]


def edges(dtype):
    limits = np.finfo(dtype)
    overflow, underflow = np.log(limits.max), np.log(limits.smallest_subnormal)
    sizes = [0, 0.5, 1, 2, 3, 8, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    sizes += [overflow - 0.01, overflow + 0.01, overflow + 0.69, overflow + 0.7, underflow - 0.6]
    sizes += [1 - limits.epsneg, 1 + limits.eps, 2.0**limits.nmant + 1]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def sample(dtype, count, rng):
    """Any bits at all, and more where a function changes its form or nears a root or a pole."""
    limits, signs = np.finfo(dtype), rng.choice([-1, 1], count)
    parts = [
        np.frombuffer(rng.bytes(count * limits.bits // 8), dtype),
        *(rng.uniform(-size, size, count) for size in (0.6, 2, 10, 30, 1.5 * limits.maxexp)),
        signs * np.exp(rng.uniform(-45, 45, count)),
        rng.integers(-3, 4, count) + signs * np.exp(rng.uniform(np.log(limits.eps), 0, count)),
        rng.integers(0, 2**18, count) * (np.pi / 2),
        signs * limits.tiny * rng.uniform(0, 1.2, count) ** 8,
    ]
    return np.concatenate(parts).astype(dtype)


def arguments_for(name, dtype):
    rng = np.random.default_rng(0)
    count = 60 if name in PRECISE and dtype == "float64" else 2000
    x = sample(dtype, count, rng)
    if name not in BINARY:
        return [np.concatenate([x, edges(dtype)])]
    if name == "power":  # results of every size, and a little beyond
        matched = rng.uniform(-0.8, 0.72, len(x)) * np.finfo(dtype).maxexp / np.log(abs(x))
        matched[::3] = np.rint(matched[::3])
    else:
        matched = x * rng.uniform(-2, 2, len(x)) ** 5
    pairs = [[x, rng.permutation(x)], [x, matched], np.meshgrid(edges(dtype), edges(dtype))]
    return [np.concatenate(side, axis=None).astype(dtype) for side in zip(*pairs, strict=True)]


def true_values(name, arguments):
    x = arguments[0]
    is_double = x.dtype == np.float64
    if is_double and np.finfo(np.longdouble).nmant < 60:
        pytest.skip("this machine has no float wider than float64")
    if name not in PRECISE:
        wide = [each.astype(np.longdouble if is_double else float) for each in arguments]
        return OPERATIONS[name].evaluate(*wide)
    values = OPERATIONS[name].evaluate(x.astype(float)).astype(np.longdouble)
    is_refined = np.isfinite(x) & np.isfinite(values) & (x != 0) & is_double
    if name.startswith("erf"):
        is_refined &= abs(x) < 30
    if name == "erf_inv":
        values = np.copysign(values, x)  # SciPy loses the sign of a zero
    if name == "gammaln":  # SciPy differs from C at -inf, and overflows at a subnormal
        values[x == -np.inf] = np.inf
        is_refined |= (x != 0) & (abs(x) < 1e-300)
    with mpmath.workdps(25):
        for at in np.flatnonzero(is_refined):
            values[at] = np.longdouble(str(PRECISE[name](mpmath.mpf(float(x[at])))))
    return values


def assert_within_its_ulps(name, arguments, found):
    x, limits = arguments[0], np.finfo(found.dtype)
    true = true_values(name, arguments)
    is_exact = ~np.isfinite(true.astype(found.dtype)) | (true == 0)
    assert_same_bits(found[is_exact], true[is_exact].astype(found.dtype))
    size = abs(true)
    if name in ("gammaln", "digamma"):
        reflected = abs(getattr(scipy.special, name)(1 - x.astype(float)))
        size = np.where(x < 0, np.maximum(size, np.maximum(reflected, 1)), size)
    ulp = np.maximum(np.ldexp(0.5, np.frexp(size)[1] - limits.nmant), limits.smallest_subnormal)
    errors = np.where(is_exact, 0, abs(found - true) / ulp)
    worst = errors.argmax()  # a NaN, if there is one
    assert errors[worst] <= MAX_ULPS[name], (name, [each[worst] for each in arguments])


def assert_same_bits(found, wanted):
    np.testing.assert_array_equal(found, wanted)
    is_number = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(wanted[is_number]))


def test_every_operation_has_a_function_and_every_long_one_a_bound():
    assert {*FUNCTIONS} == {*OPERATIONS} - {"position"}
    long = {name for name, each in OPERATIONS.items() if each.cost > 4 and each.takes == "float"}
    assert long == {*MAX_ULPS}


@DTYPES
@pytest.mark.parametrize("name", MAX_ULPS)
def test_a_function_is_within_its_ulps_and_the_same_for_one_number(name, dtype):
    arguments = arguments_for(name, dtype)
    found = computed(name, *arguments)
    assert_within_its_ulps(name, arguments, found)
    assert_same_bits(computed(name, *arguments, lanes=0), found)


@pytest.mark.slow
@pytest.mark.skipif(not memory.IS_X86, reason="it names an x86 processor")
@DTYPES
def test_the_bounds_hold_without_a_fused_multiply_add(dtype, monkeypatch):
    monkeypatch.setattr(linking, "processor", lambda: ("x86-64", ""))
    for name in MAX_ULPS:
        arguments = arguments_for(name, dtype)
        [found] = kernel_of(FUNCTIONS[name], dtype, 4, len(arguments))(*arguments)
        assert_within_its_ulps(name, arguments, found)


@DTYPES
def test_round_results_are_exact(dtype):
    def check(name, arguments, wanted):
        found = computed(name, *np.array(np.broadcast_arrays(*arguments), dtype))
        np.testing.assert_array_equal(found, np.asarray(wanted, dtype), err_msg=name)

    limits = np.finfo(dtype)
    twos, tens = np.arange(limits.minexp - limits.nmant, limits.maxexp), np.arange(11)
    check("exp2", [twos], np.ldexp(1.0, twos))
    check("log2", [np.ldexp(1.0, twos)], twos)
    check("power", [2, twos], np.ldexp(1.0, twos))
    check("log10", [10**tens], tens)
    bases, exponents = np.array([*itertools.product(range(-15, 16), range(7))]).T
    check("power", [bases, exponents], bases**exponents)
    check("power", [bases**2, 0.5], abs(bases))
    for name, wanted in {"exp": 1, "cos": 1, "cosh": 1, "erfc": 1, "expit": 0.5}.items():
        check(name, [[0]], [wanted])
    for name in ("tanh", "erf", "expit"):
        check(name, [[40, np.inf]], [1, 1])
    check("gammaln", [[1, 2]], [0, 0])


@DTYPES
@pytest.mark.parametrize("name", ["tanh", "erf", "expit", "sin", "cos"])
def test_a_bounded_function_never_passes_one(name, dtype):
    assert abs(computed(name, np.linspace(0, 40, 200_001, dtype=dtype))).max() <= 1


def test_many_calls_share_one_function_and_round_as_an_inlined_one():
    def last_of_many(x):
        return [FUNCTIONS["tanh"](x * 1.0) for _ in range(200)][-1]

    kernel, [x] = kernel_of(last_of_many, "float32", 32), arguments_for("tanh", "float32")
    assert "tanh.v32f32:" in linking.assembly_of(kernel.module())
    assert "tanh." not in linking.assembly_of(compiled("tanh", "float32", LANES).module())
    assert_same_bits(kernel(x)[0], computed("tanh", x))


def test_a_sum_is_not_fused_with_a_functions_last_product():
    x = np.linspace(-0.9, 0.9, 100)
    [found] = kernel_of(lambda x: FUNCTIONS["erf_inv"](x) - x, "float64", 4)(x)
    assert_same_bits(found, computed("erf_inv", x) - x)


@pytest.mark.parametrize("lanes", [0, 3])
def test_a_quotient_rounds_down_whether_or_not_its_divisor_is_known(lanes):
    a = np.array([0, 1, -1, 6, -6, 7, -7, 8, -8, -9, 2**63 - 1, -(2**63)])
    by_any = kernel_of(FUNCTIONS["quotient"], "int64", lanes, 2)
    for divisor in (1, 8, 7, 2**62, 0, -1, -8):
        [by_known] = kernel_of(lambda x, b=divisor: FUNCTIONS["quotient"](x, b), "int64", lanes)(a)
        np.testing.assert_array_equal(by_known, a // divisor)
        np.testing.assert_array_equal(by_any(a, np.full_like(a, divisor))[0], a // divisor)


def test_a_value_converts_and_compares_by_its_dtype():
    def described(x):
        small, unsigned = x.to(np.int8), x.to(np.uint8)
        digits = [small < 0, unsigned > 127, (unsigned >> 7) == 1, (small * 0.5) < -0.25, ~(x >= 0)]
        return sum(each.to(np.int64) << at for at, each in enumerate(digits))

    [found] = kernel_of(described, "int64", 3)(np.array([5, 200, -1, -256]))
    assert found.tolist() == [0, 0b01111, 0b11111, 0b10000]


def test_python_cannot_branch_on_a_value():
    with pytest.raises(TypeError, match="where"):
        operator.truth(Value.constant(None, True, bool))
