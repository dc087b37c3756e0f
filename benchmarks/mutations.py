"""Plants each kind of fault in correct losses, and counts the check's verdicts.

python benchmarks/mutations.py [SEED]
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

from mutants.faults import FAULTS
from support import ARGUMENTS, TINY, bench_json, print_table

FOLDER = Path(__file__).with_name("mutants")
VERDICTS = ["wrong", "ok, full", "ok, partial", "ok, none", "other"]


def cells_of(framework: str, seed: str) -> list[dict[str, Any]]:
    source = f"{FOLDER / framework}_losses.py{':rosenbrock' * TINY}"
    return bench_json(
        *["check", "--problem", source, "--backend", f"{framework}-reverse", "--seed", seed],
        *["--dtype", "float64,float32", "--param", f"seed={seed}"],
        *["--param", f"fault=none,{','.join(FAULTS)}"],
    )["cells"]


def verdict(cell: dict[str, Any]) -> str:
    if cell["status"] == "ok":
        return f"ok, {cell['check']}"
    return "wrong" if cell["status"] == "wrong" else "other"


def main() -> None:
    seed = ARGUMENTS[0] if ARGUMENTS else "0"
    counts = {fault: Counter[str]() for fault in ("none", *FAULTS)}
    for framework in ["autograd"] if TINY else ["autograd", "jax", "torch"]:
        for cell in cells_of(framework, seed):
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
