"""`bench gradbench` against a small eval of our own, and the suite's problems against the check."""

import json
import subprocess
import time
from contextlib import closing
from functools import partial

import gradbench_eval as evals
import numpy as np
import pytest
from scipy import sparse
from support import strict_json

from gradmark.backends.adapter import load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.errors import UnsupportedError
from gradmark.backends.settings import Settings
from gradmark.gradbench import Tool
from gradmark.problems.catalogue import SUITES
from gradmark.problems.gradbench import ba, descent, particle
from gradmark.processes.pool import WorkerPool
from gradmark.worker.gradbench import evaluation, functions

slow = pytest.mark.slow


@pytest.fixture
def tool(setup, monkeypatch):
    """Gives a function that sends one message to a backend, and returns the reply."""
    with closing(WorkerPool(300.0, None, 0, setup.launcher)) as pool:

        def send(backend, kind, **fields):
            monkeypatch.delenv("PYTEST_CURRENT_TEST", raising=False)  # to share fork servers
            line = json.dumps({"id": 7, "kind": kind, **fields}, default=lambda it: it.tolist())
            answer = Tool(Settings(BACKENDS[backend]), pool, print).reply_to(line.encode())
            reply = strict_json(answer)
            assert reply.pop("id") == 7
            return reply

        yield send


def adapter_of(backend):
    return load_adapter(Settings(BACKENDS[backend]))


def assert_same(found, expected, atol):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected:
            assert_same(found[key], expected[key], atol)
    else:
        assert np.shape(found) == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=atol)


ARRAYS = "hello lse llsq det ode kmeans gmm lstm ba ba_unturned ht ht_simple".split()
RUNS = [
    *[("autograd-reverse", name) for name in ARRAYS],
    *[("jax-reverse", name) for name in ("llsq", "ba", "saddle")],
    *[("torch-reverse", name) for name in ("det", "ba")],
    *[("numpy-rule", name) for name in ("hello", "lse", "llsq", "gmm")],
    *[("autograd-forward", name) for name in ("gmm", "ba")],
    ("numba-fused", "lse"),
]
SLOW_RUNS = [
    *[(backend, name) for backend in ("jax-reverse", "torch-reverse") for name in ARRAYS],
    *[("numba-fused", name) for name in ("hello", "llsq", "det", "ode", "gmm", "lstm")],
    ("jax-reverse", "particle"),
    ("numba-rule", "gmm"),
    ("torch-compile", "kmeans"),
]


@pytest.mark.parametrize(
    ("backend", "name"),
    [*RUNS, *(pytest.param(*each, marks=slow) for each in SLOW_RUNS if each not in RUNS)],
)
def test_every_function_gives_what_mathematics_does(tool, backend, name):
    given, expected = getattr(evals, name)(np.random.default_rng(1))
    module = name.partition("_")[0]
    assert tool(backend, "define", module=module) == {"success": True}
    for function, output in expected.items():
        reply = tool(backend, "evaluate", module=module, function=function, input=given)
        assert reply["success"], reply["error"]
        assert_same(reply["output"], output, atol=0 if name in ("particle", "saddle") else 1e-7)


@pytest.mark.parametrize("backend", ["autograd-reverse", "autograd-forward"])
def test_the_whole_of_bundle_adjustments_jacobian(backend):
    """The protocol sends only 31 entries, and all of its observations are alike."""
    given = ba.inputs(np.random.default_rng(0), n=3, m=4, p=7)
    starts, columns, values = functions.ba_jacobian(adapter_of(backend), **given)
    expected = evals.ba_jacobian(**given)
    found = sparse.csr_array((values, columns, starts), expected.shape)
    np.testing.assert_allclose(found.toarray(), expected.toarray(), atol=1e-8)


def test_a_loop_that_reaches_its_bound_gives_nan(monkeypatch):
    xp = adapter_of("autograd-reverse").xp

    def lowest(max_steps):
        return descent.argmin(xp, lambda x: x @ x, lambda x: 2 * x, np.ones(2), max_steps=max_steps)

    assert lowest(1000) == pytest.approx([evals.SADDLE] * 2, rel=1e-9)
    assert np.isnan(lowest(20)).all()
    assert particle.particle(xp, np.array([evals.PARTICLE]), dt=0.1) < 1e-8
    monkeypatch.setattr(particle, "MAX_TIME", 1.0)
    assert np.isnan(particle.particle(xp, np.array([evals.PARTICLE]), dt=0.1))


@pytest.mark.parametrize(
    ("run_s", "min_runs", "min_seconds", "runs", "is_warmed_up"),
    [(1, 4, 2, 4, True), (1, 2, 4.5, 5, True), (1, 0, 0, 1, True), (6, 2, 0, 2, False)],
)
def test_it_runs_until_both_minimums_are_met(
    monkeypatch, run_s, min_runs, min_seconds, runs, is_warmed_up
):
    monkeypatch.setattr(evaluation, "_one_run", lambda call: (call(), run_s * 10**9))
    monkeypatch.setattr(evaluation, "freeze_heap", lambda: None)
    given = json.dumps({"x": [0.0], "min_runs": min_runs, "min_seconds": min_seconds}).encode()
    output = evaluation.evaluate(adapter_of("numpy-rule"), "lse", "primal", given)
    assert output.runs_ns == [run_s * 10**9] * runs
    assert (output.warm_up_ns is not None) == is_warmed_up


def test_no_timing_holds_a_compilation(monkeypatch):
    adapter, calls = adapter_of("numpy-rule"), []
    monkeypatch.setattr(evaluation, "_one_run", lambda call: calls.append(1) or (call(), 10**10))
    monkeypatch.setattr(evaluation, "freeze_heap", lambda: None)
    monkeypatch.setattr(adapter, "compilations", lambda: min(1, len(calls)))
    output = evaluation.evaluate(adapter, "hello", "square", b"1")
    assert (output.warm_up_ns, len(output.runs_ns), len(calls)) == (10**10, 1, 2)
    monkeypatch.setattr(adapter, "compilations", lambda: len(calls))
    with pytest.raises(UnsupportedError, match="compiles again in every call"):
        evaluation.evaluate(adapter, "hello", "square", b"1")


@pytest.mark.parametrize(
    ("backend", "module", "reason"),
    [
        ("numba-fused", "saddle", "nested derivative"),
        ("numpy-rule", "det", "no hand-written gradient"),
        ("numpy-rule", "ba", "needs a Jacobian"),
        ("numpy-rule", "lsee", "Did you mean lse?"),
    ],
)
def test_a_backend_says_which_modules_it_cannot_do(tool, backend, module, reason):
    reply = tool(backend, "define", module=module)
    assert not reply["success"]
    assert reason in reply["error"]


def _hand_with(**changes):
    given, _ = evals.ht(np.random.default_rng(0))
    return given | {"data": given["data"] | changes}


@pytest.mark.parametrize(
    ("module", "function", "given", "reason"),
    [
        ("lse", "hessian", {"x": [1]}, "Valid: primal, gradient"),
        ("lse", "primal", {"y": [1]}, "missing required field `x`"),
        ("lse", "primal", {"x": []}, "give it 1 or more numbers"),
        ("llsq", "primal", {"x": [1], "n": 1}, ">= 2"),
        ("det", "primal", {"A": [1, 2, 3], "ell": 2}, "give it 4 numbers"),
        ("kmeans", "cost", {"points": [[1], [1, 2]], "centroids": [[1]]}, "differ in length"),
        ("kmeans", "dir", {"points": [[1]], "centroids": [[1], [9]]}, "not finite"),
        ("ht", "objective", _hand_with(correspondences=[0, 3]), "out of range: use 0 to 2"),
    ],
)
def test_a_bad_input_gets_its_reason(tool, module, function, given, reason):
    reply = tool("autograd-reverse", "evaluate", module=module, function=function, input=given)
    assert reply.keys() == {"success", "error"}
    assert not reply["success"]
    assert reason in reply["error"]


def test_a_whole_session_goes_on_after_every_fault(installed):
    def evaluate(number, **runs):
        given = {"x": [0, 0], **runs}
        fields = {"module": "lse", "function": "gradient", "input": given}
        return json.dumps({"id": number, "kind": "evaluate", **fields})

    lines = [
        '{"id": 0, "kind": "start", "eval": "lse"}',
        "not JSON",
        "",
        '{"id": 1, "kind": "define"}',
        '{"id": 2, "kind": "define", "module": "lse"}',
        evaluate(4, min_runs=3, min_seconds=0),
        '{"id": 5, "kind": "analysis", "of": 4, "valid": true}',
    ]
    process = installed.start("gradbench --backend numpy-rule", stdin=subprocess.PIPE)
    out, err = process.communicate("\n".join(lines), timeout=200)
    assert (process.returncode, err) == (0, "")
    start, bad, nameless, defined, done, analysis = map(strict_json, out.splitlines())
    assert (start["id"], start["tool"]) == (0, "gradmark-numpy-rule")
    assert (bad["id"], bad["success"]) == (None, False)
    assert (nameless["id"], nameless["success"]) == (1, False)
    assert defined == {"id": 2, "success": True}
    assert done["output"] == [0.5, 0.5]
    assert [each["name"] for each in done["timings"]] == ["warm-up", *["evaluate"] * 3]
    assert analysis == {"id": 5}


def test_a_message_after_a_timeout_is_answered(tool, monkeypatch):
    def a_minutes_run(call):
        time.sleep(60)  # which only moves the worker's clock on
        return call(), 60 * 10**9

    monkeypatch.setattr(evaluation, "_one_run", a_minutes_run)
    send = partial(tool, "numpy-rule", "evaluate", module="lse", function="gradient")
    endless = send(input={"x": [0, 0], "min_seconds": 1e9})
    assert endless["error"].startswith("timeout: not done in 300 s")
    assert send(input={"x": [0, 0]})["output"] == [0.5, 0.5]


def test_the_backend_must_be_one_backend(project):
    assert "Did you mean jax-" in project.refusal("gradbench --backend jax-revers")


@pytest.mark.parametrize("backend", ["autograd-reverse", pytest.param("jax-reverse", marks=slow)])
def test_the_suite_passes_the_check(project, backend):
    cells = project.cells(f"check --problem gradbench --size tiny --backend {backend}")
    assert {cell["problem"] for cell in cells} == set(SUITES["gradbench"])
    assert {(cell["status"], cell["check"]) for cell in cells} == {("ok", "full")}


def test_the_rules_pass_the_check(project):
    cells = project.cells("check --problem lse,llsq --size tiny --backend numpy-rule")
    assert [(cell["status"], cell["check"]) for cell in cells] == [("ok", "full")] * 2
