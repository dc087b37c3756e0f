"""How long a user waits, and how much memory a run takes, against another commit of gradmark.

`python benchmarks/waiting.py COMMIT` runs that commit and the working tree in turns.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from commits import BASE, bench_bytes, bench_seconds, in_turns, installed_sides, output_of, start
from support import ARGUMENTS, MAIN_JOB, TINY, print_table

REPEATS = 1 if TINY else 3
NOTEBOOK = """
import time, torch, gradmark

def loss(w, x):
    return torch.nn.functional.softplus(-x @ w).mean()

for _ in range(2):
    started = time.perf_counter()
    gradmark.measure(loss, torch.randn(20), torch.randn(100, 20), backend="torch-reverse")
    print(time.perf_counter() - started)
"""
SAMPLER = """
import time, gradmark, jax, numpy as np, numpyro, numpyro.distributions as dist

def model(x, group, y):
    spread = numpyro.sample("spread", dist.HalfNormal())
    offsets = numpyro.sample("offsets", dist.Normal().expand([50]))
    w = numpyro.sample("w", dist.Normal().expand([x.shape[1]]))
    numpyro.sample("y", dist.Bernoulli(logits=x @ w + spread * offsets[group]), obs=y)

def potential(latents, *data):
    return numpyro.infer.util.potential_energy(model, data, {}, latents)

rng = np.random.default_rng(0)
data = rng.normal(size=(500, 5)), rng.integers(50, size=500), rng.integers(2, size=500)
latents = {"spread": np.array(0.1), "offsets": rng.normal(size=50), "w": rng.normal(size=5)}
started = time.perf_counter()
gradmark.measure(potential, *jax.device_put((latents, *data)))
print(time.perf_counter() - started)
"""


def printed_seconds(script: str, site: Path) -> list[float]:
    return [float(line) for line in output_of(start(site, "-c", script)).split()]


def first_and_second_call(site: Path) -> str:
    runs = [printed_seconds(NOTEBOOK, site) for _ in range(2 * REPEATS - 1)]
    first, second = (median(each) for each in zip(*runs, strict=True))
    return f"{second:.1f} s after {first:.1f} s, or {second / first:.2f} of it"


def rows(sides: list[Path]) -> Iterator[list[str]]:
    # Memory comes first, so that PyTorch's headers are built before anything is timed.
    before, now = (bench_bytes(site, MAIN_JOB) / 1e9 for site in sides)
    yield ["main job, memory", f"{before:.2f} GB", f"{now:.2f} GB", f"{now / before:.2f}"]
    yield ["main job", *in_turns(partial(bench_seconds, arguments=MAIN_JOB), sides, REPEATS)]
    if TINY:
        return
    yield ["a notebook's second call", *map(first_and_second_call, sides), ""]
    sampler = in_turns(lambda site: printed_seconds(SAMPLER, site)[0], sides, REPEATS)
    yield ["a NumPyro model", *sampler]


def main(commit: str = BASE) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(["work", commit, "now", "ratio"], rows(installed_sides(commit, Path(folder))))


if __name__ == "__main__":
    main(*ARGUMENTS)
