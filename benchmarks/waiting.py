"""How long a user waits, and how much memory a run takes, against another commit of gradmark.

`python benchmarks/waiting.py COMMIT` runs that commit and the working tree in turns.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from commits import BASE, bench_bytes, bench_seconds, in_turns, installed_sides, output_of, start
from support import ARGUMENTS, MAIN_JOB, TINY, print_table

PAIRS = 1 if TINY else 3
ONE_CELL = """
import time
import jax.numpy as jnp
import gradmark

def inputs(rng):
    return {"w": rng.normal(size=20), "x": rng.normal(size=(100, 20))}

@gradmark.problem(inputs, wrt="w", using="jax")
def logistic(w, x):
    return jnp.mean(jnp.logaddexp(0, -x @ w))

started = time.perf_counter()
gradmark.run(logistic, "jax-reverse", progress=False)
print(time.perf_counter() - started)
"""


def one_cell_seconds(site: Path) -> float:
    return float(output_of(start(site, "-c", ONE_CELL)))


def gate_seconds(site: Path) -> float:
    problem = f"{Path(__file__).with_name('gate_problems.py').resolve()}:trimap"
    options = ["--backend", "autograd-reverse" if TINY else "jax-reverse", "--base-env", "GROWTH=1"]
    if TINY:  # three processes a side may not rule out a slowdown, unless it is gross
        options += ["--budget", "0", "--threshold", "900%"]
    return bench_seconds(site, ["gate", "--problem", problem, *options])


def rows(sides: list[Path]) -> Iterator[list[str]]:
    # Memory comes first, so that PyTorch's headers are built before anything is timed.
    before, now = (bench_bytes(site, MAIN_JOB) / 1e9 for site in sides)
    yield ["main job, memory", f"{before:.2f} GB", f"{now:.2f} GB", f"{now / before:.2f}"]
    yield ["main job", *in_turns(lambda site: bench_seconds(site, MAIN_JOB), sides, PAIRS)]
    yield ["one small JAX cell", *in_turns(one_cell_seconds, sides, 2 * PAIRS - 1)]
    yield ["one JAX cell's gate", *in_turns(gate_seconds, sides, 2 * PAIRS - 1)]


def main(commit: str = BASE) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(["work", commit, "now", "ratio"], rows(installed_sides(commit, Path(folder))))


if __name__ == "__main__":
    main(*ARGUMENTS)
