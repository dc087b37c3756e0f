"""TriMap's gradient written straight for JAX and for PyTorch, against gradmark's cells.

Each script runs in a process of its own, on one core and in float64: once with the environment
of gradmark's workers, and once with a plain one. It shares only the inputs with gradmark.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
from support import ARGUMENTS, TINY, bench_json, print_table

from gradmark.problems.trimap import inputs
from gradmark.processes.environment import WorkerEnvironment

CALLS = 5 if TINY else 5000


def jax_call(arrays: list[np.ndarray]) -> Callable[[], object]:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def loss(Y: jax.Array, i: jax.Array, j: jax.Array, k: jax.Array, w: jax.Array) -> jax.Array:
        anchor = jnp.take(Y, i, axis=0)
        a = 1 + jnp.sum((anchor - jnp.take(Y, j, axis=0)) ** 2, axis=1)
        b = 1 + jnp.sum((anchor - jnp.take(Y, k, axis=0)) ** 2, axis=1)
        return jnp.mean(w * a / (a + b))

    step, placed = jax.jit(jax.value_and_grad(loss)), jax.device_put(arrays)
    return lambda: jax.block_until_ready(step(*placed))


def torch_call(arrays: list[np.ndarray]) -> Callable[[], object]:
    import torch

    Y, i, j, k, w = map(torch.tensor, arrays)
    Y.requires_grad_()

    def step() -> object:
        anchor = Y.index_select(0, i)
        near, far = anchor - Y.index_select(0, j), anchor - Y.index_select(0, k)
        a, b = 1 + (near * near).sum(1), 1 + (far * far).sum(1)
        loss = (w * a / (a + b)).mean()
        return loss, torch.autograd.grad(loss, Y)

    return step


SCRIPTS = {"jax-reverse": jax_call, "torch-reverse": torch_call}


def time_here(backend: str) -> tuple[float, float]:
    """The least time of a call, and the median."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    given = inputs(np.random.default_rng(0))
    call = SCRIPTS[backend]([given[name] for name in "Yijkw"])
    seconds = timeit.repeat(call, number=1, repeat=CALLS)
    return min(seconds), median(seconds)


def main() -> None:
    rows = []
    backends = "jax-reverse" if TINY else ",".join(SCRIPTS)
    for cell in bench_json("run", "--problem", "trimap", "--backend", backends)["cells"]:
        command, found = [sys.executable, __file__, cell["backend"], *sys.argv[1:]], []
        with tempfile.TemporaryDirectory() as scratch:
            for variables in (WorkerEnvironment().variables(Path(scratch)), os.environ):
                found += map(float, subprocess.check_output(command, env=variables).split())
        rows.append([cell["backend"], *(f"{each / cell['time_s'] - 1:+.0%}" for each in found)])
    kinds = [f"{env}, {of}" for env in ("a worker's", "plain") for of in ("least", "median")]
    print_table(["backend", *kinds], rows)


if __name__ == "__main__":
    print(*time_here(*ARGUMENTS)) if ARGUMENTS else main()
