"""Plants each kind of fault in correct losses, and counts the check's verdicts.

python benchmarks/mutations.py [SEED [FRAMEWORK[:LOSS] ...]]

It runs one `bench check` at a time on each core, with the tests' workers, which start no process.
"""

import io
import json
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, redirect_stderr, redirect_stdout, suppress
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mutants.faults import FAULTS
from support import ARGUMENTS, TINY, print_table

from gradmark.cli.app import run_command_line
from gradmark.measuring import Setup
from gradmark.processes.cores import core_allowance
from gradmark.processes.launcher import Launcher

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from hosting.hosting_launcher import HostingLauncher

FOLDER = Path(__file__).resolve().with_name("mutants")
LOSSES = ["autograd:rosenbrock"] if TINY else ["jax", "torch", "autograd"]  # the slowest first
VERDICTS = ["wrong", "ok, full", "ok, partial", "ok, none", "other"]


def cells_of(seed: str, losses: str, dtype: str) -> list[dict[str, Any]]:
    framework, colon, name = losses.partition(":")
    with tempfile.TemporaryDirectory() as scratch, closing(Launcher()) as launcher:
        command = [
            *["bench", "check", "--problem", f"{FOLDER / framework}_losses.py{colon}{name}"],
            *["--backend", f"{framework}-reverse", "--dtype", dtype, "--seed", seed],
            *["--param", f"seed={seed}", "--param", f"fault=none,{','.join(FAULTS)}"],
            *["--json", "--out", f"{scratch}/run.jsonl"],
        ]
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            patch.object(sys, "argv", command),
            redirect_stdout(out),
            redirect_stderr(err),
            suppress(SystemExit),  # with status 1, as most cells are wrong
        ):
            run_command_line(Setup(launcher=HostingLauncher(launcher)))
    if not out.buffer.getvalue():
        sys.exit(err.buffer.getvalue().decode())
    return json.loads(out.buffer.getvalue())["cells"]


def verdict(cell: dict[str, Any]) -> str:
    if cell["status"] == "ok":
        return f"ok, {cell['check']}"
    return "wrong" if cell["status"] == "wrong" else "other"


def main() -> None:
    seed, *chosen = ARGUMENTS or ["0"]
    counts = {fault: Counter[str]() for fault in ("none", *FAULTS)}
    losses, dtypes = zip(*product(chosen or LOSSES, ["float64", "float32"]), strict=True)
    with ProcessPoolExecutor(min(core_allowance(), len(losses))) as pool:
        cells = list(chain.from_iterable(pool.map(partial(cells_of, seed), losses, dtypes)))
    for cell in cells:
        fault = cell["params"]["fault"]
        counts[fault][verdict(cell)] += 1
        if verdict(cell) != ("ok, full" if fault == "none" else "wrong"):
            said = cell["reason"] or "; ".join(cell["notes"])
            print(cell["problem"], cell["dtype"], fault, verdict(cell), said, file=sys.stderr)
    print_table(
        ["planted fault", *VERDICTS],
        [[fault, *(each[name] for name in VERDICTS)] for fault, each in counts.items()],
    )


if __name__ == "__main__":
    main()
