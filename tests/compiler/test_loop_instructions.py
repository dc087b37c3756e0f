"""Each instruction, interpreted and as machine code, against NumPy.

The numbers are small integers where they are summed, so that the order of a sum does not matter.
"""

import time

import numpy as np
import pytest
import scipy.linalg
from loop_programs import FLOAT32, FLOAT64, INT64, Writer, check

from gradmark.compiler.runtime import memory

DTYPES = ["float32", "float64", "int64", "int32", "uint8", "int16", "bool"]


def numbers(dtype, *shape, seed=0):
    least, most = {"b": (0, 2), "u": (0, 200)}.get(np.dtype(dtype).kind, (-9, 9))
    return np.random.default_rng(seed).integers(least, most, shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "has_masks"), [*((each, True) for each in DTYPES), ("float32", False)]
)
def test_a_tail_repeats_its_first_lane_and_is_not_written(dtype, has_masks, monkeypatch):
    monkeypatch.setattr(memory, "IS_X86", memory.IS_X86 and has_masks)
    w, expected = Writer(), []
    for lanes, length in [(1, 2), (3, 7), (8, 16), (13, 14), (32, 63)]:
        x = numbers(dtype, length)
        given, stop, copied = w.input(x), w.scalar(length), w.zeros(dtype, length)
        padded = [x[t : t + lanes] for t in range(0, length, lanes)]
        padded = np.concatenate([[*it, *[it[0]] * (lanes - len(it))] for it in padded])
        whole = w.output(dtype, len(padded))
        with w.loop(0, stop, lanes) as t:
            count = w.subtract(stop, t)
            vector = w.load(given, t, lanes, count)
            w.store(whole, t, vector, None)
            w.store(copied, t, vector, count)
            if dtype != "bool":
                w.add_to(copied, t, vector, count)
        w.give(w.load(given, length - 1, 0, None))
        w.give(w.load(given, length - 1, lanes, 1))
        expected += [x + x, padded, x[-1], [x[-1]] * lanes]
    check(w, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_across_the_lanes(dtype):
    w, expected = Writer(), []
    for lanes in (1, 3, 8, 12, 33):
        x = numbers(dtype, lanes) - 10
        vector, real = w.load(w.input(x), 0, lanes, None), np.arange(lanes) < 2
        for value in (w.total(vector), w.largest(vector), w.smallest(w.negative(vector))):
            w.give(value)
        w.give(w.first_lanes(vector, w.scalar(2)))
        w.give(w.first_lanes(vector, w.scalar(2**32)))
        w.give(w.lane_numbers(5, lanes, w.scalar(2)))
        w.give(w.spread(x[0], lanes))
        w.give(w.convert(vector, FLOAT32))
        expected += [x.sum(), x.max(), -x.max(), x * real, x, 5 + np.arange(lanes) * real]
        expected += [[x[0]] * lanes, x]
        if lanes % 4 == 0:
            w.give(w.fold(vector, lanes // 4))
            expected.append(x.reshape(4, -1).sum(0))
    check(w, expected)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_integers_of_any_size_become_the_nearest_floats(dtype):
    w, expected = Writer(), []
    for edge in (2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**63 - 1, -(2**63), 2**60 + 2**36 + 1):
        x = np.array([-3, 2**24 + 1, edge, 0])
        w.give(w.convert(w.load(w.input(x), 0, 4, None), dtype))
        expected.append(x.astype(dtype))
    check(w, expected)


def test_nans_infinities_and_signed_zeros_are_kept():
    w = Writer()
    odd = w.load(w.input(np.array([1, np.inf, np.nan])), 0, 3, None)
    zeros = w.load(w.input(np.full(3, -0.0)), 0, 3, None)
    one, zero = np.float64(1), np.float64(0)
    for value in (w.largest(odd), w.smallest(odd), w.multiply(odd, zero), w.subtract(odd, odd)):
        w.give(value)
    w.give(w.first_lanes(odd, w.scalar(1)))
    w.give(w.divide(one, w.total(zeros)))
    w.give(w.divide(one, w.add(zeros, zero)))
    filled = w.allocate(FLOAT64, 3)
    w.fill(filled, 3, np.float64(-0.0))
    w.give(w.divide(one, w.load(filled, 2, 0, None)))
    lost = [0, np.nan, np.nan]
    check(w, [np.nan, np.nan, lost, lost, [1, 0, 0], -np.inf, [np.inf] * 3, -np.inf])


def test_a_product_is_rounded_by_itself_unless_it_may_contract():
    w = Writer()
    x = w.load(w.input(np.array([1 + 2.0**-30])), 0, 0, None)
    w.give(w.subtract(w.multiply(x, x), np.float64(1 + 2.0**-29)))
    check(w, [0.0])
    assert "fmul contract" in str(w.kernel(may_contract=True).module())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8", "bool"])
def test_gathering_rows(dtype):
    w, expected = Writer(), []
    for lanes, width in [(1, 1), (3, 2), (32, 1), (16, 2), (13, 3), (8, 4), (20, 7), (8, 18)]:
        table, index = numbers(dtype, 9, width + 1), numbers("int64", lanes, seed=lanes)
        index[-1] = -1
        rows = w.position(w.load(w.input(index), 0, lanes, None), w.scalar(9))
        given, block = w.input(table), w.zeros(dtype, 1 + width * lanes)
        w.transpose(given, 1, rows, w.scalar(width + 1), width, block, 1)
        expected.append([0, *table[index, 1:].T.ravel()])
        if width <= 4:
            for column in w.gather(given, 1, w.subtract(8, rows), width + 1, width):
                w.give(column)
            expected += [*table[::-1][index, 1:].T]
    check(w, expected)


INDICES = {
    "random": lambda n: numbers("int32", n),
    "in runs": lambda n: np.sort(numbers("int64", n) % 3 + 6),
    "in runs from the end": lambda n: np.arange(n) // 11 - 9,
    "all equal": lambda n: np.full(n, 8),
    "equal at the ends": lambda n: np.where(np.arange(n) % 4 == 1, 0, 8),
}


@pytest.mark.parametrize(
    ("dtype", "index_dtype"), [("float32", "int32"), ("float64", "int64"), ("int64", "int8")]
)
def test_scattering_rows(dtype, index_dtype):
    w, length = Writer(), 75
    for lanes, width in [(1, 1), (32, 1), (16, 2), (13, 3), (8, 4), (5, 1), (4, 6)]:
        given, indices = (
            w.input(numbers(dtype, width, length)),
            w.input(np.zeros(length, index_dtype)),
        )
        tables = [w.zeros(dtype, 9 * (width + 1)) for _ in range(3)]
        with w.loop(0, length, lanes) as t:
            count = w.subtract(length, t)
            rows = w.position(w.load(indices, t, lanes, count), 9)
            columns = [w.load(given, w.add(t, at * length), lanes, count) for at in range(width)]
            w.scatter(tables[0], 1, rows, width + 1, count, *columns)
            w.scatter_add(tables[1], 1, rows, width + 1, count, *columns)
            w.scatter_add(tables[2], 1, rows, width + 1, count, *w.gather(given, 0, rows, 1, width))
    kernel = w.kernel()
    for make in INDICES.values():
        index, expected = make(length).astype(index_dtype), []
        w.arrays[1::2] = [index] * len(w.arrays[1::2])
        for x in w.arrays[::2]:
            last, sums, gathered = np.zeros((3, 9, len(x) + 1), dtype)
            last[index, 1:] = x.T
            np.add.at(sums[:, 1:], index, x.T)
            np.add.at(gathered[:, 1:], index, x[0][index[:, None] % 9 + np.arange(len(x))])
            expected += [last, sums, gathered]
        check(w, expected, kernel=kernel)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_consecutive_rows(dtype):
    w, expected = Writer(), []
    for lanes, width, stride, length in [(8, 3, 3, 21), (16, 2, 2, 33), (5, 2, 3, 7), (8, 9, 9, 8)]:
        x = numbers(dtype, length, stride)
        given, stop, out = w.input(x), w.scalar(length), w.zeros(dtype, x.size)
        last = w.output(dtype, lanes)
        with w.loop(0, stop, lanes) as t:
            count = w.subtract(stop, t)
            rows = w.lane_numbers(t, lanes, count)
            columns = w.gather(given, 0, rows, stride, width)
            w.scatter(out, 0, rows, stride, count, *columns)
            w.scatter_add(out, 0, rows, stride, count, *columns)
            w.store(last, 0, columns[-1], None)
        tail = x[(length - 1) // lanes * lanes :, width - 1]
        expected += [2 * x * (np.arange(stride) < width), [*tail, *tail[[0] * (lanes - len(tail))]]]
    check(w, expected)


def test_positions_keep_what_their_array_held():
    w = Writer()
    indices = w.allocate(INT64, 8)
    w.copy(indices, w.input(np.arange(8)), 8)
    rows = w.position(w.load(indices, 0, 8, None), 8)
    w.fill(indices, 8, 2**40)
    w.give(*w.gather(w.input(np.arange(8.0)), 0, rows, 1, 1))
    check(w, [np.arange(8)])


def test_filling_copying_and_allocating():
    w, expected = Writer(), []
    for source, target, size in [
        ("float32", "float64", 13),
        ("float64", "float64", 5000),
        ("int16", "int64", 19),
        ("bool", "bool", 3),
        ("float64", "float32", 0),
    ]:
        x = numbers(source, size)
        for count in (size, w.scalar(size)):
            spare, copied = w.allocate(x.dtype, count), w.output(target, size)
            w.copy(spare, w.input(x), count)
            w.copy(copied, spare, count)
            w.fill(w.output(target, size), count, np.dtype(target).type(1))
            expected += [x, np.ones(size)]
    check(w, expected)


def test_an_array_in_a_loop_grows():
    w = Writer()
    sums = w.variable(np.float64(0))
    with w.loop(0, 3000, 500) as size:
        spare = w.allocate(FLOAT64, size)
        w.fill(spare, size, np.float64(2))
        with w.loop(0, size, 50) as t:
            w.assign(sums, w.add(w.read(sums), w.load(spare, t, 0, None)))
    w.give(w.read(sums))
    check(w, [2 * sum(range(0, 3000, 500)) / 50])


def test_loops_and_calls():
    w = Writer()
    number, steps = w.variable(w.scalar(27)), w.variable(0)

    def collatz():
        n = w.read(number)
        is_even = w.equal(w.masked(n, 1), 0)
        w.assign(number, w.where(is_even, w.quotient(n, 2), w.add(w.multiply(n, 3), 1)))
        w.assign(steps, w.add(w.read(steps), 1))

    w.repeat(lambda: w.not_equal(w.read(number), 1), collatz)
    with w.loop(w.scalar(5), 5):
        w.assign(steps, -1)
    out, vector = w.output(INT64, 4), w.lane_numbers(w.read(steps), 3, None)
    put = w.function(lambda array, at, x: w.store(array, at, x, None), out, 0, vector)
    w.call(put, out, 0, vector)
    w.call(put, out, 1, vector)
    check(w, [[111, 111, 112, 113]])


def test_the_clock_counts_nanoseconds():
    w = Writer()
    w.give(w.clock())
    kernel = w.kernel()
    before = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    assert before <= kernel()[0] <= time.clock_gettime_ns(time.CLOCK_MONOTONIC)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matrix_products(dtype):
    w, expected = Writer(), []
    sizes = [(2, 3, 5, 4), (2, 1, 5, 4), (2, 3, 5, 1), (1, 3, 0, 4), (1, 0, 2, 4), (0, 2, 2, 2)]
    for batch, m, k, n in sizes:
        a, b = numbers(dtype, batch, m, k), numbers(dtype, batch, k, n, seed=1)
        for flags in [(False, False), (True, False), (False, True), (True, True)]:
            stored = [it.mT.copy() if flag else it for it, flag in zip((a, b), flags, strict=True)]
            out = w.output(dtype, batch, m, n)
            w.matrix_product(out, *map(w.input, stored), batch, w.scalar(m), k, n, *flags)
            expected.append(a @ b)
    check(w, expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_solves_and_factorisations(dtype):
    w, expected = Writer(), []
    general = np.random.default_rng(0).normal(size=(2, 19, 19)).astype(dtype)
    a, b = general / 9 + np.eye(19, dtype=dtype), numbers(dtype, 2, 19, 3)
    for flags in np.ndindex(2, 2, 2):
        is_lower, is_unit, is_transposed = flags = [*map(bool, flags)]
        w.triangular_solve(w.output(dtype, *b.shape), w.input(a), w.input(b), 2, 19, 3, *flags)
        matrix = np.tril(a) if is_lower else np.triu(a)
        matrix = np.where(np.eye(19), 1, matrix) if is_unit else matrix
        expected.append(np.linalg.solve(matrix.mT if is_transposed else matrix, b))
    square = a[0] @ a[0].T
    with_nan = square.copy()
    with_nan[5, 2] = np.nan
    stack = np.stack([-square, np.tril(square) + np.triu(a[0], 1), with_nan])
    w.cholesky(w.output(dtype, 3, 19, 19), w.input(stack), 3, 19)
    failed = np.tril(square * np.nan)
    expected.append([failed, np.linalg.cholesky(square), failed])
    w.lu(w.output(dtype, 2, 20, 19), w.input(general), 2, w.scalar(19))
    factors = [scipy.linalg.lu(each, p_indices=True) for each in general]
    expected.append([[*(np.tril(low, -1) + up), np.argsort(order)] for order, low, up in factors])
    nothing = w.input(np.zeros(0, dtype))
    w.cholesky(w.output(dtype, 0), nothing, 2, 0)
    w.lu(w.output(dtype, 0), nothing, 2, 0)
    w.triangular_solve(w.output(dtype, 0), nothing, nothing, 2, 0, 3, True, False, False)
    check(w, [*expected, [], [], []], tolerance=1000 * np.finfo(dtype).eps)
