"""Each peer's cells against the scripts in peer_scripts/, which are in that framework's own style.

The call that a cell times and the script's are taken in turns, in one process with a worker's
environment, since a machine's speed may drift by more than they differ. They share only the
inputs. Arguments: families and problems, by default all of both.
"""

import runpy
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from support import ARGUMENTS, TINY, interleaved, print_table

from gradmark.backends.adapter import Adapter, load_adapter
from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.settings import Settings
from gradmark.backends.traits import Backend
from gradmark.problems.inputs.values import InputValues
from gradmark.problems.loading import load_problems
from gradmark.processes.environment import WorkerEnvironment

PROBLEMS = ["trimap", "gemm", "contraction", "embedding", "kalman", "hmm", "ode"]
THIS_FILE = Path(__file__).resolve()
IN_THE_PEERS_PROCESS = "--inside"


def difference(adapter: Adapter, name: str) -> str:
    """How much longer the cell's call takes than the script's."""
    backend, problem = adapter.settings.backend, load_problems(name)[name]
    point = InputValues.make(problem, problem.sizes["tiny"] if TINY else {}, 0, "float64")
    cell = BoundCall(make_operation(adapter, problem.definition, point, "gradient"), point)
    outcome = cell.operation.read(cell.call())

    file = THIS_FILE.with_name("peer_scripts") / f"{backend.family.name}_alone.py"
    script = runpy.run_path(str(file))["PROBLEMS"][name](point.cast("float64").inputs, backend.name)
    value, gradients = script()
    np.testing.assert_allclose(value, outcome.value, rtol=1e-6)
    for theirs, ours in zip(gradients, outcome.numbers, strict=True):
        np.testing.assert_allclose(np.linalg.norm(np.ravel(theirs)), np.linalg.norm(ours), 1e-6)

    cell_s, script_s = interleaved([cell.call, script], seconds=1.0)
    return f"{cell_s / script_s - 1:+.0%}"


def differences(backend: Backend, problems: list[str]) -> list[str]:
    environment = WorkerEnvironment()
    installation = environment.installation_of(backend.family)
    if installation.lack:
        return ["unavailable" for _ in problems]
    command = [installation.python, THIS_FILE, IN_THE_PEERS_PROCESS, backend.name, *problems]
    if TINY:
        command.append("--tiny")
    with tempfile.TemporaryDirectory() as scratch:
        variables = environment.variables(Path(scratch), backend, overlay=installation.overlay)
        printed = subprocess.check_output(command, env=variables, cwd=scratch, text=True)
    return printed.split()[-len(problems) :]


def main() -> None:
    peers = [it for it in BACKENDS.values() if it.family.packages]
    peers = [it for it in peers if it.family.name in ARGUMENTS] or peers
    problems = [name for name in PROBLEMS if name in ARGUMENTS] or PROBLEMS
    if TINY:
        problems = problems[:1]
    print_table(["backend", *problems], ([it.name, *differences(it, problems)] for it in peers))


if __name__ == "__main__":
    if IN_THE_PEERS_PROCESS in ARGUMENTS:
        _, backend, *problems = ARGUMENTS
        adapter = load_adapter(Settings(BACKENDS[backend]))
        print(*(difference(adapter, name) for name in problems))
    else:
        main()
