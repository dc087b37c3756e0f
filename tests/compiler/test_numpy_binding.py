"""A kernel as a function of NumPy's arrays: its inputs, its errors, its threads and its memory."""

import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from loop_programs import FLOAT64, INT64, Writer, check

from gradmark.compiler.loops.interpreter import interpret
from gradmark.compiler.runtime import launching
from gradmark.compiler.runtime.linking import free_kept_memory


def histogram():
    """Of x[i] ** 2 by i, with its mean. Its work always pays for threads."""
    w = Writer()
    x, i = w.input(np.zeros(1), ("n0",)), w.input(np.zeros(1, "int32"), ("n1",))
    bins, rows, share = w.scalar("n0"), w.scalar("n1"), w.scalar("1 / n1", FLOAT64)
    sums, mean = w.zeros(FLOAT64, "n0"), w.zeros(FLOAT64, 1)

    def part(start, stop, x, i, bins, share, sums, mean):
        with w.loop(start, stop, 8) as t:
            count = w.subtract(stop, t)
            picked = w.position(w.load(i, t, 8, count), bins)
            [value] = w.gather(x, 0, picked, 1, 1)
            square = w.multiply(value, value)
            w.scatter_add(sums, 0, picked, 1, count, square)
            w.add_to(mean, 0, w.multiply(w.total(w.first_lanes(square, count)), share), None)

    shared = x, i, bins, share
    function = w.function(part, 0, 0, *shared, sums, mean)
    w.in_parts(function, rows, 10**9, shared, ((sums, bins), (mean, 1)))
    return w


@pytest.fixture(scope="module")
def kernel():
    return histogram().kernel(requirements=["n0 > 2"])


def check_histogram(outputs, x, i):
    squares = np.asarray(x, float)[i] ** 2
    np.testing.assert_allclose(outputs[0], np.bincount(np.mod(i, len(x)), squares, len(x)))
    np.testing.assert_allclose(outputs[1], squares.mean())


def sample(bins, rows):
    rng = np.random.default_rng(rows)
    return rng.normal(size=bins), rng.integers(-bins, bins, rows, dtype="int32")


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_threads_share_the_rows(kernel, threads):
    for bins, rows in [(3, 1), (3, 5), (70, 1001), (300_001, 9000)]:
        x, i = sample(bins, rows)
        check_histogram(kernel(x, i, threads=threads), x, i)
    x, i = sample(9, 50)
    check_histogram(interpret(histogram().program(), x, i, threads=threads), x, i)


@pytest.mark.parametrize(
    ("work", "size", "parts"), [(10**9, 1, 3), (250_000, 1, 2), (1000, 1, 1), (10**6, 400_000, 2)]
)
def test_there_are_as_many_parts_as_the_work_pays_for(work, size, parts):
    w = Writer()
    calls = w.zeros(INT64, size)
    function = w.function(lambda start, stop, calls: w.add_to(calls, 0, 1, None), 0, 0, calls)
    w.in_parts(function, 100, work, (), ((calls, size),))
    assert w.kernel()(threads=3)[0][0] == parts


def test_several_threads_may_call_at_once(kernel):
    cases = [sample(50, 20_000 + at) for at in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda case: kernel(*case, threads=2), cases)]
    for outputs, case in zip(results, cases, strict=True):
        check_histogram(outputs, *case)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_threads_too(kernel):
    x, i = sample(50, 5000)
    expected = kernel(x, i, threads=2)[0]
    if not (child := os.fork()):
        os._exit(0 if (kernel(x, i, threads=2)[0] == expected).all() else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_call_releases_the_gil():
    w = Writer()
    flag, deadline = w.input(np.zeros(1, int)), w.add(w.clock(), 5 * 10**9)
    peek = w.function(lambda flag, out: w.copy(out, flag, 1), flag, seen := w.output(INT64, 1))

    def is_waiting():
        w.call(peek, flag, seen)
        return w.logical_and(w.equal(w.load(seen, 0, 0, None), 0), w.less(w.clock(), deadline))

    w.repeat(is_waiting, lambda: None)
    waiting, given = w.kernel(), np.ones(1, int)
    waiting(given)
    given[0] = 0
    threading.Timer(0.05, given.fill, [1]).start()
    assert waiting(given)[0] == 1


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("place", [0, 500, 1000])
@pytest.mark.parametrize("stray", [9, -10, 2**31 - 1, -(2**31)])
def test_a_stray_index_is_an_error(kernel, stray, place, threads):
    x, i = sample(9, 1001)
    i[place] = stray
    with pytest.raises(IndexError, match="out of range"):
        kernel(x, i, threads=threads)


@pytest.mark.parametrize("lanes", [0, 3])
def test_no_index_is_too_wide_to_be_checked(lanes):
    w = Writer()
    index = w.input(np.zeros(3, int))
    w.input(np.zeros(1), ("n0",))
    w.give(w.position(w.load(index, 0, lanes, None), w.scalar("n0")))
    position = w.kernel()
    assert position(np.full(3, -5), np.zeros(5))[0][0] == 0
    for stray, length in [(2**63 - 1, 5), (-(2**63), 5), (2**32, 5), (0, 0), (-1, 0)]:
        with pytest.raises(IndexError):
            position(np.full(3, stray), np.zeros(length))


def test_a_narrow_index_never_wraps_round_in_a_very_long_array():
    w = Writer()
    w.give(w.position(w.load(w.input(np.zeros(4, "int32")), 0, 4, None), w.scalar(2**32)))
    position = w.kernel()
    assert position(np.full(4, 2**31 - 1, "int32"))[0][0] == 2**31 - 1
    with pytest.raises(ValueError, match="must be of int64"):
        position(np.full(4, -1, "int32"))


def test_inputs_are_converted(kernel):
    x, i = sample(9, 40)
    for given in [
        (x.astype("float32"), i.astype("int8")),
        (x[::-1], i),
        (x, i[::3]),
        (x.astype(">f8"), i),
        (x.astype(">f8"), i.astype(">i8")),
        (x.tolist(), abs(i).clip(0, 8).astype("uint64")),
    ]:
        kernel(np.array(given[0], float), given[1].astype("int32"))  # of the very same shapes
        check_histogram(kernel(*given), given[0], given[1].astype(int))


@pytest.mark.parametrize(
    ("x", "i", "error", "words"),
    [
        (np.ones(3), np.zeros(2), TypeError, "float64, where the loss was traced with integers"),
        (np.ones(3), np.array([2**63], "uint64"), ValueError, "over 63 bits"),
        (np.ones(3), np.array([2**32]), ValueError, "do not fit in int32"),
        (np.ones((3, 1)), np.int32([0]), ValueError, r"input_0 has the shape \(3, 1\)"),
        (np.ones(3), np.array(0, "int32"), ValueError, r"input_1 has the shape \(\)"),
        (np.ones(2), np.int32([0]), ValueError, r"needs n0 > 2, where n0 is input_0.shape\[0\]"),
    ],
)
def test_other_inputs_are_refused(kernel, x, i, error, words):
    kernel(np.ones(3), np.zeros(1, "int32"))
    with pytest.raises(error, match=words):
        kernel(x, i)


def test_inputs_like_the_last_are_not_converted(kernel, monkeypatch):
    kernel(*sample(9, 40))
    monkeypatch.delattr(launching, "_converted")
    x, i = pickle.loads(pickle.dumps(sample(9, 40)))  # their dtypes are other objects
    check_histogram(kernel(2 * x, i), 2 * x, i)


def test_each_requirement_on_values_has_its_own_message():
    w = Writer()
    x = w.load(w.input(np.zeros(1)), 0, 0, None)
    w.require(w.less(x, np.float64(1)), "too large")
    w.call(w.function(lambda x: w.require(w.less(np.float64(-1), x), "too small"), x), x)
    for run in (w.kernel(), lambda x: interpret(w.program(), x)):
        assert run(np.zeros(1)) == []
        for given, words in [(2.0, "too large"), (-2.0, "too small")]:
            with pytest.raises(ValueError, match=words):
                run(np.array([given]))


def test_a_formula_may_divide_by_no_rows():
    w = Writer()
    w.input(np.zeros(1), ("n0",))
    w.give(w.scalar("1 / n0", FLOAT64))
    w.give(w.scalar("math.log(n0)", np.dtype("float32")))
    assert w.kernel()(np.zeros(0)) == [np.inf, -np.inf]


def test_memory_is_seen_by_a_profiler_and_freed_on_every_exit():
    w = Writer()
    given, out = w.input(np.zeros(3, int)), w.output(FLOAT64, 1)

    def part(start, stop, given, out):
        with w.loop(start, stop) as t:
            for size in (10**6, w.load(given, t, 0, None)):
                spare = w.allocate(FLOAT64, size)
                w.store(spare, w.position(1, size), np.float64(1), None)
                w.add_to(out, 0, w.load(spare, 1, 0, None), None)

    w.fill(out, 1, np.float64(0))
    w.in_parts(w.function(part, 0, 0, given, out), 3, 10**9, (given,), ((out, 1),))
    allocating = w.kernel()
    assert allocating(np.full(3, 2), threads=2)[0] == 6
    free_kept_memory()
    tracemalloc.start()
    try:
        for threads in (1, 2):
            for size, error in [(1, IndexError), (2**56, MemoryError), (2**62, MemoryError)]:
                with pytest.raises(error):
                    allocating(np.array([2, 2, size]), threads=threads)
        free_kept_memory()
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert left < 10**5 < 8 * 10**6 < peak


def test_many_small_arrays_do_not_overflow_a_small_stack():
    w = Writer()
    spares = [w.allocate(FLOAT64, 4000) for _ in range(40)]
    for at, spare in enumerate(spares):
        w.fill(spare, 4000, np.float64(at))
    for spare in spares:
        w.give(w.load(spare, w.scalar(3999), 0, None))
    many = w.kernel()
    many()
    earlier = threading.stack_size(256 * 1024)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(many).result() == [*range(40)]
    finally:
        threading.stack_size(earlier)


def test_a_matrix_too_large_for_blas_is_an_error():
    w = Writer()
    a = w.input(np.zeros(1))
    w.matrix_product(w.output(FLOAT64, 1), a, a, 1, 1, w.scalar(2**32 + 1), 1, False, False)
    with pytest.raises(ValueError, match="BLAS"):
        w.kernel()(np.zeros(1))


LOADING = """
import ctypes, sys
from gradmark.compiler.runtime.linking import NativeFunction
function = NativeFunction(sys.stdin.buffer.read())
a, out = ctypes.c_double(9), ctypes.c_double(0)
entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
arrays = (ctypes.c_void_p * 2)(ctypes.addressof(a), ctypes.addressof(out))
print(entry(function.address)(arrays, None, 1), out.value)
"""


def test_another_process_can_run_the_object_code():
    w = Writer()
    spare = w.allocate(FLOAT64, 10**5)
    w.cholesky(spare, w.input(np.array([9.0])), 1, 1)
    w.copy(w.output(FLOAT64, 1), spare, 1)
    check(w, [3], kernel=(made := w.kernel()))
    printed = subprocess.check_output([sys.executable, "-c", LOADING], input=made.object_code)
    assert printed.split() == [b"0", b"3.0"]
