"""A kernel's large arrays are kept between calls, within a limit, and never shared by two calls."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from loop_programs import FLOAT64, Writer

from gradmark.compiler.runtime.heap import BLOCKS_PER_SHELF, MAX_KEPT_BYTES
from gradmark.compiler.runtime.linking import free_kept_memory

MIB = 2**20


def holding(arrays):
    """A kernel of (length, filled). It numbers the start of so many arrays, and adds those up."""
    w = Writer()
    given, out = w.input(np.zeros(2, int)), w.output(FLOAT64, 1)
    length, filled = (w.load(given, at, 0, None) for at in range(2))
    spares = [w.allocate(FLOAT64, length) for _ in range(arrays)]
    for at, spare in enumerate(spares):
        w.fill(spare, filled, w.add(w.convert(filled, FLOAT64), np.float64(at)))
    w.fill(out, 1, np.float64(0))
    with w.loop(0, filled) as t:
        for spare in spares:
            w.add_to(out, 0, w.load(spare, t, 0, None), None)
    kernel = w.kernel()

    def check(length, filled):
        [[total]] = kernel(np.array([length, filled]), threads=1)
        assert total == filled * sum(filled + at for at in range(arrays))

    check(1, 1)
    return check


@pytest.fixture(scope="module")
def three_arrays():
    return holding(3)


@pytest.fixture
def traced(three_arrays):
    free_kept_memory()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    free_kept_memory()


def test_a_later_call_takes_no_new_memory(three_arrays, traced):
    three_arrays(MIB // 8, 1000)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.reset_peak()
    three_arrays(MIB // 8 - 500, 1000)
    assert 3 * MIB < kept <= tracemalloc.get_traced_memory()[1] < kept + MIB // 2
    free_kept_memory()
    assert tracemalloc.get_traced_memory()[0] < MIB // 2


def test_what_is_kept_has_a_limit_and_makes_way_for_newer_arrays(three_arrays, traced):
    for size in (16, 32, 64, 128, 300, 64):
        three_arrays(size * MIB // 8, 10)
        assert tracemalloc.get_traced_memory()[0] < MAX_KEPT_BYTES + MIB
    three_arrays(64 * MIB // 8, 10)
    assert tracemalloc.get_traced_memory()[0] == pytest.approx(3 * 64 * MIB, abs=MIB)


def test_more_arrays_than_a_shelf_holds_are_freed(traced):
    tracemalloc.stop()
    many = holding(BLOCKS_PER_SHELF + 6)
    tracemalloc.start()
    for _ in range(3):
        many(MIB // 8, 100)
    assert tracemalloc.get_traced_memory()[0] == pytest.approx(BLOCKS_PER_SHELF * MIB, abs=MIB)


def test_calls_from_several_threads_get_arrays_of_their_own(three_arrays):
    def work(length):
        for _ in range(100):
            three_arrays(length, length)
        free_kept_memory()

    with ThreadPoolExecutor(4) as pool:
        assert len([*pool.map(work, range(8185, 8201))]) == 16


STEADY = """
import tracemalloc
from test_kept_memory import holding
check = holding(1)
tracemalloc.start()
check(10**6, 10)
left, peak = tracemalloc.get_traced_memory()
assert left < 10**5 and 8_000_000 < peak < 8_100_000, (left, peak)
"""


def test_nothing_is_kept_where_malloc_has_been_told_when_to_trim():
    path = os.pathsep.join(sys.path)
    settings = os.environ | {"MALLOC_TRIM_THRESHOLD_": str(2**30), "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", STEADY], env=settings, check=True)
