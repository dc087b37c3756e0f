"""Pastes each kind of advice into a plain script, and compares its ratio with the promised one.

`python benchmarks/advice_applied.py [KIND ...]` runs it with and without the lines, in turns.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from support import ARGUMENTS, BENCH, TINY, as_a_worker, print_table

FOLDER = Path(__file__).with_name("advice_programs").absolute()
SCRIPT = """
import functools, os, runpy, sys, time, timeit, numpy, scipy.sparse
{first}
import {framework}
{set_up}
globals().update(runpy.run_path({file!r}))
rng, problem = numpy.random.default_rng(0), {name}
inputs, {name} = problem.inputs, problem.definition.function
globals().update({{name: place(it) for name, it in inputs(rng).items()}})
{lines}
call = lambda: wait({call})
call()
times, end = [], time.monotonic() + {seconds}
while len(times) < 3 or time.monotonic() < end:
    times += timeit.repeat(call, number=1, repeat=1)
print(min(times))
"""
SET_UP = {
    "jax": """
jax.config.update("jax_enable_x64", True)
place = lambda it: it if isinstance(it, int) else jax.device_put(it)
wait = jax.block_until_ready""",
    "torch": """
place = lambda it: it.double() if hasattr(it, "forward") else torch.tensor(it, requires_grad=False)
wait = lambda it: it""",
}


@dataclass(frozen=True)
class Case:
    problem: str
    backend: str
    before: str  # the call that is timed, after any lines that it needs
    after: str | None = None  # if the advice makes it another
    options: str = ""


TALL = "derivative = jax.jit(jax.jacrev(tall_jacobian))\nderivative(theta, t)"
HESSIAN = "derivative = jax.jit(jax.hessian(chain_hessian))\nderivative(x)"
MODULE = "torch.autograd.grad(transformer(model, x, y), [*model.parameters()])"
CASES = {
    "compile": Case(
        "slow_jax.py:not_jitted",
        "jax-eager",
        "jax.value_and_grad(not_jitted)(ws, x)",
        "derivative(ws, x)",
    ),
    "precision": Case("slow_torch.py:transformer", "torch-reverse", MODULE),
    "checkpoint": Case("slow_torch.py:transformer", "torch-reverse", MODULE),
    "threads": Case("slow_torch.py:transformer", "torch-reverse", MODULE),
    "variant": Case(
        "slow_torch.py:row_by_row",
        "torch-reverse",
        "w.requires_grad_()\ntorch.autograd.grad(row_by_row(w, x, y), w)",
    ),
    "mode": Case(
        "slow_jax.py:tall_jacobian",
        "jax-reverse",
        TALL,
        "derivative(theta, t)",
        "--option chunk=4000",
    ),
    "chunk": Case(
        "slow_jax.py:tall_jacobian",
        "jax-reverse",
        TALL,
        "matrix(theta)",
        "--option chunk=4000",
    ),
    "sparse": Case(
        "slow_jax.py:chain_hessian",
        "jax-reverse",
        HESSIAN,
        "sparse_matrix(x)",
        "--option chunk=1000",
    ),
    "fuse": Case(
        "slow_jax.py:springs",
        "jax-reverse",
        "derivative = jax.jit(jax.value_and_grad(springs))\nderivative(x, i, j)",
    ),
}


def advice_on(case: Case, folder: str, known: dict[str, list[dict]]) -> list[dict]:
    command = f"advise --problem {FOLDER}/{case.problem} --backend {case.backend} {case.options}"
    if command not in known:
        done = subprocess.run([BENCH, *command.split(), "--json"], cwd=folder, capture_output=True)
        known[command] = json.loads(done.stdout)["advice"]
    return known[command]


def plain_seconds(case: Case, how: str, code: str, folder: str) -> float:
    (file, name), framework = case.problem.split(":"), case.backend.partition("-")[0]
    *needed, call = code.splitlines()
    is_first = "before importing" in how
    script = SCRIPT.format(
        first=how if is_first else "",
        framework=framework,
        set_up=SET_UP[framework],
        file=str(FOLDER / file),
        name=name,
        lines="\n".join(needed if is_first else [how, *needed]),
        call=call,
        seconds=0 if TINY else 1.5,
    )
    return float(subprocess.check_output([sys.executable, "-c", script], cwd=folder))


def rows(folder: str) -> Iterator[list[str]]:
    known: dict[str, list[dict]] = {}
    for kind in ["compile"] if TINY else ARGUMENTS or CASES:
        case, name = CASES[kind], CASES[kind].problem.partition(":")[2]
        advice = next((it for it in advice_on(case, folder, known) if it["kinds"] == [kind]), None)
        if advice is None:
            yield [kind, name, "not advised", "–", "–"]
            continue
        how = advice["how"]
        ways = ("", case.before), (how, case.after or case.before)
        turns = [
            [plain_seconds(case, *way, folder) for way in ways] for _ in range(1 if TINY else 2)
        ]
        before, after = map(min, zip(*turns, strict=True))
        ratio, promised = after / before, advice["time_ratio"]
        yield [kind, name, f"{promised:.3g}", f"{ratio:.3g}", f"{ratio / promised - 1:+.0%}"]


if __name__ == "__main__":
    as_a_worker()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["advice", "program", "promised time", "pasted", "difference"], rows(scratch))
