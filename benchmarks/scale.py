"""What a cluster adds to a race, and how planning, storing and loading grow with the cells."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import distributed
from support import TINY, bench_json, print_table

from gradmark.diagnostics.units import seconds_text
from gradmark.plan import planning
from gradmark.plan.selection import Selection
from gradmark.problems.description import describe
from gradmark.problems.embedding import embedding
from gradmark.recording import Recorder
from gradmark.reports.text.progress import Observer
from gradmark.results.record import store
from gradmark.results.record.header import Header
from gradmark.results.record.run import Run
from gradmark.results.statistics import scaling

# Ten cells a race
BACKENDS = "jax-reverse jax-eager torch-reverse torch-compile autograd forward numpy".split()
RACES = (1, 2) if TINY else (2, 22)
CELLS = (10, 100) if TINY else (1000, 10_000)


def least(step: Callable[[], Any]) -> float:
    def once() -> float:
        started = time.perf_counter()
        step()
        return time.perf_counter() - started

    return min(once() for _ in range(1 if TINY else 3))


def costs(cells: int, folder: Path) -> dict[str, float]:
    """With made-up figures, as many as a real cell has."""
    sizes = {"vocab": [*range(1, cells // 10 + 1)]}
    selection = Selection(["embedding"], BACKENDS, params=sizes)
    problems, path = [describe(embedding, "embedding")], folder / f"{cells}.jsonl"
    races = planning.plan(problems, selection)
    assert sum(map(len, races)) == cells

    def record() -> None:
        path.unlink(missing_ok=True)
        with closing(store.Writer.create(Run(path, Header()))) as writer:
            recorder = Recorder(writer, Observer(), cells)
            for number, race in enumerate(races):
                made = [planned.cell() for planned in recorder.skip_larger_than_failed(race)]
                for cell in made:
                    cell.time_s, cell.time_ci_s = 1e-3, [9e-4, 1.1e-3]
                    cell.samples = cell.sample_means = [[1.2345678e-3] * 60]
                    cell.sample_rounds = [[*range(60)]]
                recorder.finish(number, {"kind": "environment", "id": "e", "host": "h"}, made)

    return {
        "planning": least(lambda: planning.plan(problems, selection)),
        "storing": least(record),
        "loading, and finding the sweeps": least(lambda: scaling.sweeps(store.load(path).cells)),
    }


def seconds_a_race(*more: str) -> tuple[float, float]:
    """What one more race costs, and what a run costs before its first."""

    def run(races: int) -> None:
        sizes = ",".join(map(str, range(1, races + 1)))
        job = f"check --problem gemm --size tiny --backend numpy --param m={sizes}"
        bench_json(*job.split(), *more)

    few, many = (least(lambda races=races: run(races)) for races in RACES)
    each = (many - few) / (RACES[1] - RACES[0])
    return each, few - RACES[0] * each


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = (costs(cells, Path(folder)) for cells in CELLS)
    print_table(
        ["step", *(f"{cells:,} cells" for cells in CELLS), "ratio"],
        [
            [step, seconds_text(s, 2), seconds_text(large[step], 2), f"{large[step] / s:.1f}"]
            for step, s in small.items()
        ],
    )
    here = seconds_a_race()
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        there = seconds_a_race("--scheduler", cluster.scheduler_address)
    rows = [["here", *here], ["through a scheduler on loopback", *there]]
    print_table(["where", "a race", "a run"], [[n, *map(seconds_text, rest)] for n, *rest in rows])


if __name__ == "__main__":
    main()
