"""Whole jobs with and without `gradmark.accelerate`, each against its target.

Give names to run only those jobs. With `--programs FOLDER`, a file there such as rk4.py, which
defines `loss` and `arguments`, stands in for the one in job_programs/.

Each job has a process of its own, with the framework's default threads and an empty cache of
kernels. A time is the least of several whole runs, taken in turns, after compiling.
"""

import argparse
import importlib
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from accelerated_jobs_support import HEADINGS, Program, Row
from support import ARGUMENTS, TINY, print_table

PROGRAMS = Path(__file__).with_name("job_programs")
TINY_SIZE = 8


@dataclass(frozen=True)
class Job:
    framework: str
    function: str  # in accelerated_jobs_jax.py or accelerated_jobs_torch.py
    program: str | None = None
    target: float | None = None  # as a speed-up
    runs: int = 1  # of the process. They share a cache, and the last one counts.


JOBS = {
    "rk4": Job("jax", "lbfgs", "rk4", target=20),
    "kalman": Job("jax", "lbfgs", "kalman", target=10),
    "ff_jax": Job("jax", "dynamics", "ff_jax", target=5),
    "pinn": Job("jax", "adam", "pinn", target=5),
    **{name: Job("torch", "adam", name, target=5) for name in ("crf", "chamfer", "ff_torch")},
    "transformer": Job("torch", "transformer"),
    "resnet": Job("torch", "resnet"),
    "jax-overhead": Job("jax", "overhead"),
    "torch-overhead": Job("torch", "overhead"),
    "jax-second-run": Job("jax", "start", "kalman", runs=2),
    "torch-second-run": Job("torch", "start", "crf", runs=2),
}


def run_here(job: Job, folder: Path) -> None:
    function = getattr(importlib.import_module(f"accelerated_jobs_{job.framework}"), job.function)
    if job.program is None:
        print(json.dumps([*function()]))
        return
    paths = [each / f"{job.program}.py" for each in (folder, PROGRAMS)]
    names = runpy.run_path(str(next(filter(Path.exists, paths))))
    arguments = names["arguments"](TINY_SIZE) if TINY else names["arguments"]()
    print(json.dumps([*function(Program(job.program, names["loss"], arguments, job.target))]))


def rows_of(name: str, folder: Path) -> Iterator[Row]:
    command = [sys.executable, __file__, "--here", name, "--programs", str(folder)]
    if TINY:
        command.append("--tiny")
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"GRADMARK_CACHE_DIR": cache}
        outputs = [
            subprocess.check_output(command, env=environment) for _ in range(JOBS[name].runs)
        ]
    return (Row(*cells) for cells in json.loads(outputs[-1].splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(JOBS)}")
    parser.add_argument("--programs", type=Path, default=PROGRAMS, metavar="FOLDER")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args(ARGUMENTS)
    if unknown := [name for name in options.names if name not in JOBS]:
        parser.error(f"there is no job {unknown[0]}: choose from {', '.join(JOBS)}")
    if not options.programs.is_dir():
        parser.error(f"{options.programs} is no folder")
    if options.here:
        run_here(JOBS[options.names[0]], options.programs)
    else:
        names = options.names or JOBS
        print_table(HEADINGS, (row for name in names for row in rows_of(name, options.programs)))


if __name__ == "__main__":
    main()
