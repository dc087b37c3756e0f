"""Each Numba rule against the fastest AD cell of the same race, in float32.

`python benchmarks/rules.py cuda` does the same on a GPU.
"""

import sys
from typing import Any

from support import ARGUMENTS, TINY, bench_json, print_table

from gradmark.diagnostics.units import bytes_text, seconds_text, share_text
from gradmark.results.record.cell import Cell
from gradmark.results.record.json_forms import read_cell

BACKENDS = "numba-rule,jax-reverse,torch-reverse,torch-compile"
# Forward mode and the eager interpreters never lead, nor do ode's unrolled loop and gemm's `loops`.
JOBS = {
    "cpu": [
        "trimap",
        "trimap --size large",
        "contraction",
        "embedding",
        "gemm --variant gemm,einsum,custom_vjp,blas",
        "nested",
        "mixture",
        "gmm",
        "ode --variant scan,scan_of_rolls,fused",
    ],
    "cuda": [
        "trimap --size large --option patches=true",
        "embedding --size large --option patches=true",
        "contraction --size large --option patches=true",
    ],
}
# gemm shows what the machine's second core can give at all.
THREADED_JOBS = ["trimap --size large", "gemm --param m=1000,k=1000,n=1000 --variant blas"]
if TINY:
    BACKENDS, JOBS = "numba-rule,autograd-reverse", {"cpu": ["embedding --size tiny"]}
    THREADED_JOBS = ["gemm --size tiny --variant blas"]


def cells_of(job: str, *more: str) -> list[Cell]:
    found = bench_json("run", "--dtype", "float32", "--problem", *job.split(), *more)["cells"]
    for cell in found:
        if cell["status"] != "ok":
            print(job, cell["backend"], cell["status"], cell["reason"], file=sys.stderr)
    return [read_cell(cell) for cell in found if cell["status"] == "ok"]


def row(job: str, device: str) -> list[Any]:
    cells = cells_of(job, "--backend", BACKENDS, "--device", device)
    cells.sort(key=lambda cell: cell.time_s)
    rule = next(cell for cell in cells if cell.mode == "rule")
    automatic = next(cell for cell in cells if cell.mode != "rule")
    return [
        f"`{job.partition(' --variant')[0]}`",
        seconds_text(rule.time_s),
        f"{rule.cost_ratio:.2f}" if rule.cost_ratio else "–",
        share_text(rule.roofline_share),
        bytes_text(rule.peak_bytes),
        f"{automatic.identity.backend}, {seconds_text(automatic.time_s)}",
        f"{automatic.time_s / rule.time_s:.1f}×",
    ]


def two_threads(job: str) -> list[str]:
    one, two = cells_of(job, "--backend", "numba-rule", "--threads", "1,2")
    times = one.time_s, two.time_s
    return [f"`{job}`", *map(seconds_text, times), f"{times[0] / times[1]:.2f}×"]


def main(device: str = "cpu") -> None:
    headings = ["problem", "rule", "÷ func", "roof", "memory", "fastest AD", "speed-up"]
    print_table(headings, (row(job, device) for job in JOBS[device]))
    if device == "cpu":
        print_table(["problem", "one thread", "two", "speed-up"], map(two_threads, THREADED_JOBS))


if __name__ == "__main__":
    main(*ARGUMENTS)
