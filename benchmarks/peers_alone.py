"""Each peer's cells against the scripts in peer_scripts/, which are in that framework's own style.

A script runs straight after its cell, in a process of its own, with a worker's environment. It
shares only the inputs with gradmark. Arguments: families and problems, by default all of both.
"""

import math
import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from support import ARGUMENTS, TINY, bench_json, print_table

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.traits import Backend
from gradmark.problems.loading import load_problems
from gradmark.processes.environment import WorkerEnvironment

PROBLEMS = ["trimap", "gemm", "contraction", "embedding", "kalman", "hmm", "ode"]
SCRIPTS = Path(__file__).resolve().with_name("peer_scripts")
SECONDS = 0.0 if TINY else 2.0
IN_THE_SCRIPTS_PROCESS = "--script"


def time_script(backend: str, problem: str, inputs_file: str) -> None:
    """Prints the least time of a call, its value, and its gradient's norm."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    script = runpy.run_path(str(SCRIPTS / f"{BACKENDS[backend].family.name}_alone.py"))
    call = script["PROBLEMS"][problem](pickle.loads(Path(inputs_file).read_bytes()), backend)
    value, gradients = call()
    norm = math.hypot(*(np.linalg.norm(np.ravel(each)) for each in gradients))
    least, deadline = timeit.timeit(call, number=1), time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        least = min(least, *timeit.repeat(call, number=1, repeat=10))
    print(least, np.asarray(value).item(), norm)


def scripts_figures(backend: Backend, problem: str, inputs: dict[str, Any]) -> list[float]:
    environment = WorkerEnvironment()
    installation = environment.installation_of(backend.family)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "inputs.pickle")
        file.write_bytes(pickle.dumps(inputs))
        script = [installation.python, Path(__file__).resolve(), IN_THE_SCRIPTS_PROCESS]
        variables = environment.variables(Path(scratch), backend, overlay=installation.overlay)
        printed = subprocess.check_output(
            [*script, backend.name, problem, file, *(["--tiny"] if TINY else [])],
            env=variables,
            cwd=scratch,
        )
    return [float(each) for each in printed.split()[-3:]]


def difference(backend: Backend, name: str) -> str:
    """How much longer the cell takes than the script."""
    problem, size = load_problems(name)[name], "tiny" if TINY else "default"
    selection = ["--problem", name, "--variant", problem.definition.name, "--size", size]
    [cell] = bench_json("run", *selection, "--backend", backend.name, "--quick")["cells"]
    if cell["status"] != "ok":
        return str(cell["status"])
    inputs = problem.inputs(np.random.default_rng(0), **problem.sizes.get(size, {}))
    seconds, *result = scripts_figures(backend, name, inputs)
    if not np.allclose(result, [cell["value"], cell["derivative_norm"]], rtol=1e-6, atol=0):
        sys.exit(f"the script for {name} on {backend.name} computes something else")
    return f"{cell['time_s'] / seconds - 1:+.0%}"


def main() -> None:
    peers = [it for it in BACKENDS.values() if it.family.packages]
    peers = [it for it in peers if it.family.name in ARGUMENTS] or peers
    problems = [name for name in PROBLEMS if name in ARGUMENTS] or PROBLEMS
    if TINY:
        problems = problems[:1]
    rows = ([peer.name, *(difference(peer, name) for name in problems)] for peer in peers)
    print_table(["backend", *problems], rows)


if __name__ == "__main__":
    if IN_THE_SCRIPTS_PROCESS in ARGUMENTS:
        time_script(*ARGUMENTS[1:])
    else:
        main()
