"""What the jobs of accelerated_jobs.py share: a program, a row of the table, and a comparison."""

import sys
import time
import timeit
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from support import interleaved

import gradmark
from gradmark.diagnostics.units import seconds_text

HEADINGS = ["job", "without", "with", "result", "target", "met", "`accelerate` took"]
MAX_START_S = 1.0


class Program(NamedTuple):
    name: str
    loss: Callable[..., Any]
    arguments: Sequence[Any]  # the first is the variable
    target: float | None


class Row(NamedTuple):
    job: str
    without: str
    accelerated: str
    result: str
    target: str
    met: str
    accelerating: str


class Accelerated(NamedTuple):
    function: Any
    took_s: float

    def row(self, job: str, times: Sequence[float], result: str, target: str, is_met: bool) -> Row:
        """`times` are without it and with it."""
        if not self.function.report.accelerated:
            print(f"{job}: {self.function.report}", file=sys.stderr)
        without, accelerated = (seconds_text(each) for each in times)
        met = "yes" if is_met else "NO"
        return Row(job, without, accelerated, result, target, met, seconds_text(self.took_s, 2))

    def speed_up(self, job: str, times: Sequence[float], target: float | None) -> Row:
        gain = times[0] / times[1]
        return self.row(job, times, f"{gain:.2f}×", f"{target:g}×", gain >= (target or 0))


def accelerated(loss: Any, *arguments: Any) -> Accelerated:
    start = time.perf_counter()
    function = gradmark.accelerate(loss, *arguments)
    return Accelerated(function, time.perf_counter() - start)


def times_of(name: str, jobs: Sequence[Callable[[], Any]], tolerance: float) -> list[float]:
    """Each job returns its result. They must all reach that of the first."""
    expected, *others = (np.asarray(job(), float) for job in jobs)
    for found in others:
        error = np.abs(found - expected).max() / np.abs(expected).max()
        if not error <= tolerance:
            sys.exit(f"{name}: the results differ by {error:.1e}, which is over {tolerance:.0e}")
    return interleaved(jobs)


def start_row(
    program: Program, first_gradient: Callable[[Any], object], trace: Callable[[], object]
) -> Row:
    """From before `accelerate` to the first gradient. `trace` comes last, when it is quickest."""
    start = time.perf_counter()
    fast = accelerated(program.loss, *program.arguments)
    first_gradient(fast.function)
    accelerated_s = time.perf_counter() - start
    times = [timeit.timeit(lambda: first_gradient(program.loss), number=1), accelerated_s]
    beyond_s = accelerated_s - min(timeit.repeat(trace, number=1, repeat=2))
    is_met = fast.function.report.accelerated and beyond_s < MAX_START_S
    job = f"second run of `{program.name}`, to the first gradient"
    return fast.row(job, times, f"{beyond_s:.2f} s beyond tracing", f"{MAX_START_S:g} s", is_met)
