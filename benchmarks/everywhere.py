"""Every built-in problem on every installed backend, as one table with `numba-fused` as its unit.

Each problem's record is kept in a folder, and a problem that has one is not measured again. So a
run that was stopped goes on where it was. Give problems' names to measure those again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from support import BENCH, TINY, print_table

from gradmark.backends.catalogue import BACKENDS, GENERATOR
from gradmark.diagnostics.units import seconds_text
from gradmark.problems.catalogue import BUILT_IN

Cell = dict[str, Any]
# The variant `loop` is left out, as it takes minutes to compile wherever its steps are written out.
OWN_OPTIONS = {"ode": ["--variant", "scan,checkpointed,scan_of_rolls,adjoint,fused"]}
TINY_OPTIONS = ["--size", "tiny", "--backend", f"{GENERATOR},autograd-reverse"]
NOT_RUN = ("unsupported", "unavailable")


def measure(problem: str, folder: Path, options: list[str]) -> None:
    """Its cells appear in the folder only once its race is over."""
    record = folder / f"{problem}.jsonl"
    record.unlink(missing_ok=True)
    command = [BENCH, "run", "--problem", problem, *OWN_OPTIONS.get(problem, []), *options]
    done = subprocess.run([*command, "--json", "--out", record], stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(f"{problem} was not finished: run this again to go on")
    (folder / f"{problem}.json").write_text(done.stdout)


def best_by_backend(cells: list[Cell]) -> dict[str, Cell]:
    """The fastest ranked cell, or else an estimate, or else one that says what went wrong."""

    def merit(cell: Cell) -> tuple[int, float]:
        if cell["status"] in ("ok", "estimated"):
            return int(cell["status"] == "estimated"), cell["time_s"]
        return 3 if cell["status"] in NOT_RUN else 2, 0.0

    best: dict[str, Cell] = {}
    for cell in sorted(cells, key=merit):
        best.setdefault(cell["backend"], cell)
    return best


def multiple_text(multiple: float) -> str:
    if multiple >= 10:
        return f"{float(f'{multiple:.2g}'):,.0f}"
    return f"{multiple:.1f}" if multiple >= 2 else f"{multiple:.2f}"


def entry(cell: Cell | None, unit_s: float | None) -> str:
    if cell is None or cell["status"] in NOT_RUN:
        return "–"
    if cell["status"] not in ("ok", "estimated"):
        return str(cell["status"])
    mark = "~" if cell["status"] == "estimated" else ""
    if unit_s is None:
        return mark + seconds_text(cell["time_s"])
    return mark + multiple_text(cell["time_s"] / unit_s)


def row(problem: str, best: dict[str, Cell], backends: list[str]) -> list[str]:
    own = best.get(GENERATOR)
    unit_s = own["time_s"] if own and own["status"] == "ok" else None
    rivals = [it for it in best.values() if it is not own and it["status"] == "ok"]
    verdict = "–"
    if unit_s and rivals:
        rival = min(rivals, key=lambda cell: cell["time_s"])
        verdict = f"{entry(rival, unit_s)} ({rival['backend']})"
    entries = [entry(best.get(backend), unit_s) for backend in backends]
    return [f"`{problem}`", entry(own, None), verdict, *entries]


def print_records(folder: Path) -> None:
    paths = {problem: folder / f"{problem}.json" for problem in BUILT_IN}
    races = {
        problem: best_by_backend(json.loads(path.read_text())["cells"])
        for problem, path in paths.items()
        if path.exists()
    }
    raced = {backend for best in races.values() for backend in best}
    backends = [name for name in BACKENDS if name in raced and name != GENERATOR]
    headings = [name.replace("-", " ") for name in backends]  # so that a heading can wrap
    print_table(
        ["problem", f"`{GENERATOR}`", "best of the others", *headings],
        [row(problem, best, backends) for problem, best in races.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="measure these, even if they have a record")
    parser.add_argument("--folder", type=Path, default=Path(".gradmark/everywhere"))
    parser.add_argument("--backend", default="all", help="as for bench run")
    parser.add_argument("--timeout", default="30", help="the seconds that each cell may take")
    parser.add_argument("--print", action="store_true", help="measure nothing")
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    given = parser.parse_args()
    if unknown := [name for name in given.problems if name not in BUILT_IN]:
        parser.error(f"{unknown[0]} is not a built-in problem")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) if TINY else given.folder
        folder.mkdir(parents=True, exist_ok=True)
        missing = [name for name in BUILT_IN if not (folder / f"{name}.json").exists()]
        problems = given.problems or (["lse"] if TINY else missing)
        selection = TINY_OPTIONS if TINY else ["--backend", given.backend]
        for problem in [] if given.print else problems:
            measure(problem, folder, ["--quick", "--timeout", given.timeout, *selection])
        print_records(folder)


if __name__ == "__main__":
    main()
