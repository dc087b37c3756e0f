"""How long a user waits, and how much memory a run takes, against another commit of gradmark.

`python benchmarks/waiting.py COMMIT` runs that commit and the working tree in turns.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil
from support import ARGUMENTS, MAIN_JOB, TINY, print_table

REPOSITORY = Path(__file__).parent.parent
FIRST_RELEASE = "a079d90"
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


def install(source: Path, target: Path) -> Path:
    options = "--quiet --no-deps --no-build-isolation --no-index --target".split()
    subprocess.run([sys.executable, "-m", "pip", "install", *options, target, source], check=True)
    return target


def installed_sides(commit: str, folder: Path) -> list[Path]:
    base, head = folder / "base", folder / "head"
    for target, tar in [
        (base, ["git", "archive", commit]),
        (head, ["sh", "-c", "git ls-files -co --exclude-standard | tar -c -T -"]),
    ]:
        target.mkdir()
        archive = subprocess.check_output(tar, cwd=REPOSITORY)
        subprocess.run(["tar", "-x", "-C", target], input=archive, check=True)
    return [install(source, source.with_suffix(".site")) for source in (base, head)]


def start(site: Path, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=site.parent,
        env=os.environ | {"PYTHONPATH": str(site)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def output_of(process: subprocess.Popen[bytes]) -> bytes:
    output = process.communicate()[0]
    if process.returncode:
        sys.exit(f"{process.args} ended with exit status {process.returncode}")
    return output


def main_job_seconds(site: Path) -> float:
    started = time.perf_counter()
    output_of(start(site, "-m", "gradmark", *MAIN_JOB))
    return time.perf_counter() - started


def one_cell_seconds(site: Path) -> float:
    return float(output_of(start(site, "-c", ONE_CELL)))


def main_job_bytes(site: Path) -> float:
    """Proportional set size, which counts a shared page once. Reading it slows the run."""
    process, most = start(site, "-m", "gradmark", *MAIN_JOB), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # a worker has just ended
            family = [driver := psutil.Process(process.pid), *driver.children(recursive=True)]
            most = max(most, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.5)
    output_of(process)
    return most


def rows(sides: list[Path]) -> Iterator[list[str]]:
    # Memory comes first, so that PyTorch's headers are built before anything is timed.
    before, now = map(main_job_bytes, sides)
    yield [
        "main job, memory",
        f"{before / 1e9:.2f} GB",
        f"{now / 1e9:.2f} GB",
        f"{now / before:.2f}",
    ]
    for title, seconds, pairs in [
        ("main job", main_job_seconds, PAIRS),
        ("one small JAX cell", one_cell_seconds, 2 * PAIRS - 1),
    ]:
        times = [[seconds(site) for site in sides] for _ in range(pairs)]
        ratios = sorted(new / old for old, new in times)
        yield [
            title,
            *(f"{median(side):.1f} s" for side in zip(*times, strict=True)),
            f"{median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        ]


def main(commit: str = "HEAD" if TINY else FIRST_RELEASE) -> None:
    with tempfile.TemporaryDirectory() as folder:
        print_table(["work", commit, "now", "ratio"], rows(installed_sides(commit, Path(folder))))


if __name__ == "__main__":
    main(*ARGUMENTS)
