"""The time and size of `bench report`, for made-up runs of 50 to 20,000 cells."""

import itertools
import random
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from support import BENCH, TINY, print_table

from gradmark.backends.catalogue import BACKENDS
from gradmark.results.record import store
from gradmark.results.record.cell import Cell, Identity
from gradmark.results.record.header import Header
from gradmark.results.record.run import Run


def made_up_cells(count: int, problems: int) -> list[Cell]:
    rng, cells = random.Random(0), []
    for size, problem, backend in itertools.product(
        range(1, 999), range(problems), BACKENDS.values()
    ):
        seconds = size * 10 ** rng.uniform(-5, -2)
        it = Identity(
            f"p{problem}", "f", {"n": 100 * size}, "gradient", backend.name, {}, "float64", 1, "cpu"
        )
        samples = [[seconds * (1 + rng.expovariate(5)) for _ in range(100)]]
        cell = Cell(it, backend.family.name, backend.mode, samples=samples, sample_means=samples)
        cell.time_s, cell.time_ci_s = seconds, [0.95 * seconds, 1.05 * seconds]
        cell.value_time_s, cell.peak_bytes = seconds / rng.uniform(1, 9), rng.randrange(1 << 24)
        cell.compiles, cell.compile_s = int(backend.compiled), rng.random() * backend.compiled
        cells.append(cell)
    return cells[:count]


def measure(count: int, problems: int) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch, "run.jsonl")
        with closing(store.Writer.create(Run(record, Header()))) as writer:
            writer.append_cells(made_up_cells(count, problems))
        started = time.perf_counter()
        subprocess.run([BENCH, "report", record], cwd=scratch, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        size = Path(scratch, "report.html").stat().st_size
    return [f"{count:,}", problems, f"{seconds:.1f} s", f"{size / 1e6:.2f} MB"]


if __name__ == "__main__":
    shapes = [(12, 1)] if TINY else [(50, 4), (50, 1), (2000, 8), (20_000, 20)]
    print_table(["cells", "problems", "time", "size"], itertools.starmap(measure, shapes))
