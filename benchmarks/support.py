"""What the benchmark scripts share: running `bench`, and printing a table for the docs.

Every script takes --tiny, which only shows that it still runs: its figures then mean nothing.
"""

import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from gradmark.processes.environment import STEADY_HEAP, THREAD_LIMITS

BENCH = str(Path(sys.executable).with_name("bench"))
TINY = "--tiny" in sys.argv
ARGUMENTS = [each for each in sys.argv[1:] if each != "--tiny"]
MAIN_JOB = ["run", "--problem", "trimap", "--backend", "autograd-reverse,numpy" if TINY else "all"]


def bench_json(*arguments: str, folder: Path | None = None) -> dict[str, Any]:
    """Run a command with --json, leaving no record behind."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [BENCH, *arguments, "--json", "--out", f"{scratch}/run.jsonl"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in itertools.chain([headings, ["---"] * len(headings)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def interleaved(calls: Sequence[Callable[[], object]], seconds: float = 4.0) -> list[float]:
    """The least time of each call, taken in turns in this process."""
    least, deadline = [math.inf] * len(calls), time.monotonic() + (0 if TINY else seconds)
    for call in calls:
        call()
    for turn in itertools.count():
        for at, call in enumerate(calls):
            least[at] = min(least[at], *timeit.repeat(call, number=1, repeat=3))
        if turn >= 2 and time.monotonic() > deadline:
            break
    return least


def as_a_worker() -> None:
    """Start this script again with a worker's settings: one thread and a steady heap."""
    if "GRADMARK_BENCHMARK" not in os.environ:
        settings = STEADY_HEAP | dict.fromkeys(THREAD_LIMITS, "1") | {"GRADMARK_BENCHMARK": "1"}
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings)
