"""The tuned rules stay general; the CUDA ones are right; and the roofline is what it says."""

import os

import numpy as np
import pytest
from support import SQUARES, in_a_fresh_process, make_cell
from test_problems import contraction_by_the_book, embedding_by_the_book, trimap_by_the_book

from gradmark.problems.contraction import contraction
from gradmark.problems.embedding import embedding
from gradmark.problems.trimap import trimap
from gradmark.processes.cores import usable_cores


def triplets(count, dim, dtype, in_runs):
    rng = np.random.default_rng(count)
    i, j, k = rng.integers(40, size=(3, count))
    if in_runs:
        i, j = np.sort(i), np.repeat(j, 3)[:count]
    Y, w = rng.normal(size=(40, dim)).astype(dtype), rng.random(count).astype(dtype)
    return {"Y": Y, "i": i, "j": j, "k": k, "w": w}


def assert_agrees(got, want, dtype):
    tolerance = 1e-12 if dtype == "float64" else 2e-5
    assert got[1].dtype == dtype
    assert np.ravel(got[0])[0] == pytest.approx(want[0], rel=tolerance)
    np.testing.assert_allclose(got[1], want[1], atol=tolerance * np.abs(want[1]).max())


@pytest.mark.parametrize(("dim", "dtype"), [(1, "float64"), (3, "float32")])
def test_trimaps_rule_takes_any_number_of_triplets_in_any_order(dim, dtype):
    for count in (1, 255, 257, 700):
        for in_runs in (False, True):
            given = triplets(count, dim, dtype, in_runs)
            got = trimap.implementation("fused").function(**given)
            assert_agrees(got, trimap_by_the_book(**given), dtype)


@pytest.mark.skipif(len(usable_cores()) < 2, reason="two threads need two cores")
def test_trimaps_rule_is_right_on_two_threads_and_holds_nothing_as_long_as_the_triplets(project):
    [cell] = project.cells(
        "run --problem trimap --param outliers=40 --backend numba-rule --threads 2"
    )
    assert cell["rel_error"] < 1e-9
    assert cell["peak_bytes"] < 100_000  # there are 144,900 triplets


@pytest.mark.parametrize("width", [1, 8, 21])
def test_embeddings_rule_takes_any_width(width):
    given = embedding.inputs(np.random.default_rng(0), vocab=9, width=width, batch=7)
    got = embedding.implementation("element_wise").function(**given)
    assert_agrees(got, embedding_by_the_book(**given), "float64")


def on_the_simulator():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    from numba import cuda

    rng = np.random.default_rng(0)
    cases = [
        (trimap, trimap_by_the_book, triplets(37, 3, "float64", in_runs=True)),
        (trimap, trimap_by_the_book, triplets(140, 2, "float32", in_runs=False)),
        (embedding, embedding_by_the_book, embedding.inputs(rng, 3, 5, 7, 3, "zipf")),
        (contraction, contraction_by_the_book, contraction.inputs(rng, 2, 3, 1, 300, "lkji")),
        (contraction, contraction_by_the_book, contraction.inputs(rng, 1, 3, 2, 5, "ijkl")),
    ]
    found = []
    for problem, book, given in cases:
        placed = {k: v if isinstance(v, str) else cuda.to_device(v) for k, v in given.items()}
        got = [each.copy_to_host() for each in problem.implementation("on_cuda").function(**placed)]
        found.append((got, book(**given), given[problem.wrt[0]].dtype.name))
    return found


def test_the_cuda_kernels_give_the_books_answers_on_the_simulator():
    for got, want, dtype in in_a_fresh_process(on_the_simulator):
        assert_agrees(got, want, dtype)


def test_nothing_that_runs_on_the_cpu_is_labelled_cuda(project):
    command = "check --problem embedding --size tiny --device cuda --env CUDA_VISIBLE_DEVICES=-1"
    backends = "jax-reverse,torch-reverse,numba-rule,autograd-reverse"
    cells = project.by("family", f"{command} --backend {backends}", status=1)
    assert cells.pop("autograd")["status"] == "unsupported"
    for cell in cells.values():
        assert (cell["status"], "finds no GPU" in cell["reason"]) == ("unavailable", True)
    [cell] = project.cells(f"{command} --backend numba-rule --env NUMBA_ENABLE_CUDASIM=1", status=1)
    assert (cell["status"], "simulator" in cell["reason"]) == ("unavailable", True)


def test_a_stated_cost_becomes_a_share_of_the_roofline(project):
    cost = """
        @squares.cost
        def least(x):
            return {"flops": 3 * x.size, "bytes": 2 * x.nbytes}
        """
    project.write("p.py", SQUARES, cost)
    command = "run --problem p.py --backend autograd-reverse --dtype float32 --out run.jsonl"
    assert " roof " in project.bench(command).stdout
    [cell] = project.lines("run.jsonl", "cell")
    assert (cell["roofline"]["flops"], cell["roofline"]["bytes"]) == (150, 400)
    assert min(cell["roofline"]["flops_per_s"], cell["roofline"]["bytes_per_s"]) > 1e8

    project.write("p.py", SQUARES, cost.replace('"bytes"', '"byts"'))
    assert '"bytes": ...' in project.refusal("check --problem p.py --backend autograd-reverse")


def test_the_share_is_of_the_limit_that_binds():
    roofline = {"flops": 1e6, "bytes": 4e6, "flops_per_s": 1e9, "bytes_per_s": 2e9}
    assert make_cell(time_s=0.01, roofline=roofline).roofline_share == pytest.approx(0.2)
    assert make_cell(time_s=0.01, roofline=roofline | {"flops": 5e6}).roofline_share == 0.5
    assert make_cell(time_s=0.01).roofline_share is None
