"""What the calibration gates show: our counts, two other tools' rules, and a simulation."""

import itertools
import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, geometric_mean, median

from scipy.stats import mannwhitneyu
from support import TINY, print_table

from gradmark.results.compare import sequential
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.record import store
from gradmark.results.record.cell import Cell

SIMULATED = 10 if TINY else 10_000
BATCHES = [sequential.batch_size(done) for done in range(5)]


def pytest_benchmark_fails(base: list[float], head: list[float]) -> bool:
    """--benchmark-compare-fail=mean:5%"""
    return fmean(head) > 1.05 * fmean(base)


def asv_fails(base: list[float], head: list[float]) -> bool:
    return median(head) > 1.1 * median(base) and mannwhitneyu(base, head).pvalue < 0.002


def report(folder: Path, trials: list[str]) -> None:
    rows, residuals, jax_seconds = [], [], []
    for name in trials:
        paths = sorted(folder.glob(f"{name}_*.json"))
        gates = [json.loads(path.read_text()) for path in paths]
        sides = [store.load(path.with_suffix(".jsonl")).cells for path in paths]
        if not gates:
            continue
        verdicts = Counter(gate["cells"][0]["verdict"] for gate in gates)
        metric = "memory" if name.startswith("memory") else "time"
        ratio = median(gate["cells"][0][metric]["ratio"] for gate in gates)
        # Each of those tools runs one process a side, and times every call.
        theirs = [
            sum(rule(base.sample_means[0], head.sample_means[0]) for base, head in sides)
            for rule in (pytest_benchmark_fails, asv_fails)
        ]
        counts = [verdicts["regressed"] + verdicts["broken"], verdicts["inconclusive"]]
        counts += theirs if metric == "time" else ["–", "–"]
        rows.append([name, len(gates), f"{ratio:.3f}", *counts])
        if name in ("quiet", "busy"):
            residuals += [batch for base, head in sides for batch in batches_of(base, head)]
        if name == "quiet":
            jax_seconds = [g["seconds"] for g in gates if "jax" in g["cells"][0]["backend"]]
    headings = [
        "trial",
        "gates",
        "median ratio",
        "failed",
        "inconclusive",
        "pytest-benchmark",
        "asv",
    ]
    print_table(headings, rows)
    if jax_seconds:
        print(f"One JAX cell: median {median(jax_seconds):.0f} s, most {max(jax_seconds):.0f} s\n")
    if residuals:
        print_table(["simulated", "gates", "failed"], simulations(residuals))


def batches_of(base: Cell, head: Cell) -> Iterator[list[float]]:
    """Each race's process times, relative to their centre."""
    start = 0
    for size in itertools.chain(BATCHES, itertools.repeat(BATCHES[-1])):
        if start >= len(base.samples):
            return
        series = [
            dict(zip(side.sample_rounds[at], side.samples[at], strict=True))
            for side in (base, head)
            for at in range(start, start + size)
        ]
        times = sequential.process_times(series)
        yield [seconds / geometric_mean(times) for seconds in times]
        start += size


def simulations(residuals: list[list[float]]) -> Iterator[list[object]]:
    rng = random.Random(0)
    processes = [value for batch in residuals for value in batch]

    def regresses(slowdown: float, cells: int) -> bool:
        blocks = []
        for number, size in enumerate(BATCHES, start=1):
            base, head = (rng.choices(processes, k=size) for _ in range(2))
            blocks.append((base, [slowdown * value for value in head]))
            verdict = sequential.decide(
                blocks, DEFAULTS["time"], sequential.Stage(number, cells)
            ).verdict
            if verdict != "inconclusive":
                break
        return verdict == "regressed"

    for title, slowdown, cells, gates in [
        ("identical code, 1 cell", 1.0, 1, SIMULATED),
        ("identical code, 40 cells", 1.0, 40, SIMULATED // 10),
        ("10% slower, 1 cell", 1.1, 1, SIMULATED),
        ("10% slower in 1 cell of 40", 1.1, 40, SIMULATED),
        ("25% slower in 1 cell of 40", 1.25, 40, SIMULATED),
    ]:
        tried = cells if slowdown == 1 else 1
        failed = sum(any(regresses(slowdown, cells) for _ in range(tried)) for _ in range(gates))
        yield [title, f"{gates:,}", f"{failed:,}"]
