"""The generated kernels against the compiled AD backends and the hand-written rules.

Give names to run only those rows. A name may be a Python file that defines `loss` and `arguments`.
"""

import contextlib
import importlib
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support import ARGUMENTS, TINY, bench_json, print_table

import gradmark
from gradmark.diagnostics.units import bytes_text, seconds_text

Cells = list[dict[str, Any]]
LOSSES = Path(__file__).with_name("fused_losses.py")
PROGRAMS = sorted(Path(__file__).with_name("fused_programs").glob("*.py"))
SINGLE = ["--dtype", "float32"]
JOBS = {
    **{name: [name, *SINGLE] for name in ("trimap", "embedding", "contraction", "mixture", "gmm")},
    "trimap, large": ["trimap", "--size", "large", *SINGLE],
    **{
        f"factorisation, {width} columns": [
            *(f"{LOSSES}:factorisation", "--param", f"width={width}"),
            *SINGLE,
        ]
        for width in (16, 64)
    },
    **{
        name: [f"{LOSSES}:{name}", *SINGLE]
        for name in "springs masked_pairs all_pairs network softmax special_functions".split()
    },
    "kalman": ["kalman"],
    "hmm": ["hmm"],
}
RIVALS = ["autograd-reverse"] if TINY else ["jax-reverse", "torch-compile"]


def cells_of_a_problem(job: list[str], *options: str) -> Cells:
    cells: Cells = bench_json("run", "--problem", *job, *options)["cells"]
    return cells


def measure_here(path: str) -> None:
    sys.path.insert(0, str(Path(path).parent))
    program = vars(importlib.import_module(Path(path).stem))
    rivals = program.get("RIVALS", ["torch-compile" if "torch" in program else "jax-reverse"])
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        options = {"backend": ["numba-fused", *rivals], "out": f"{scratch}/run.jsonl"}
        run = gradmark.measure(program["loss"], *program["arguments"](), progress=False, **options)
    print(json.dumps(run.to_json()))


def cells_of_a_program(path: Path) -> Cells:
    """In a process of its own, since it may change JAX's settings."""
    command = [sys.executable, __file__, "--here", path]
    cells: Cells = json.loads(subprocess.check_output(command))["cells"]
    return cells


def row(name: str, cells: Cells) -> list[str]:
    ranked = sorted((it for it in cells if it["status"] == "ok"), key=lambda it: it["time_s"])
    fused, rule = (
        next((cell for cell in ranked if cell["backend"] == backend), None)
        for backend in ("numba-fused", "numba-rule")
    )
    rival = next((cell for cell in ranked if not cell["backend"].startswith("numba")), None)
    if not (fused and rival):
        sys.exit(f"{name}: {[(cell['backend'], cell['reason']) for cell in cells]}")
    return [
        name,
        fused["dtype"],
        seconds_text(fused["time_s"]),
        f"{rival['time_s'] / fused['time_s']:.1f}×, against {rival['backend']}",
        f"{fused['time_s'] / rule['time_s']:.2f}×" if rule else "–",
        bytes_text(fused["peak_bytes"]),
        " / ".join(seconds_text(cell["compile_s"], 2) for cell in (fused, rival)),
    ]


def rows() -> Iterator[list[str]]:
    jobs = {"springs": [*JOBS["springs"], "--size", "tiny"]} if TINY else JOBS
    programs = {} if TINY else {path.stem: path for path in PROGRAMS}
    for name in ARGUMENTS or [*jobs, *programs]:
        if name in jobs:
            backends = ",".join(["numba", *RIVALS])
            yield row(name, cells_of_a_problem(jobs[name], "--backend", backends))
        else:
            yield row(Path(name).stem, cells_of_a_program(programs.get(name, Path(name))))


def main() -> None:
    headings = [
        "loss",
        "dtype",
        "time",
        "speed-up",
        "÷ hand rule",
        "memory",
        "compile: own / rival",
    ]
    print_table(headings, rows())
    if not (TINY or ARGUMENTS):
        options = "--backend", "numba-fused", "--threads", "1,2"
        times = {
            it["threads"]: it["time_s"]
            for it in cells_of_a_problem(JOBS["trimap, large"], *options)
        }
        print(f"On large trimap, two threads are {times[1] / times[2]:.2f}× as fast as one.")


if __name__ == "__main__":
    if ARGUMENTS[:1] == ["--here"]:
        measure_here(ARGUMENTS[1])
    else:
        main()
