"""Prints function × backend as Markdown: `python -m gradmark.backends.conformance [BACKEND...]`."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance.suite import CaseResult, check_backend
from gradmark.backends.xp import names


def mark(function: str, results: list[CaseResult]) -> str:
    statuses = {result.status for result in results if result.case.subject == function}
    if "failed" in statuses:
        return "FAILS"
    if "ok" not in statuses:
        return "–"
    return "✓" if statuses == {"ok"} else "partly"


def main(backends: list[str]) -> None:
    # A process each, since an adapter sets its framework's global state.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        columns = list(fresh.map(check_backend, backends))
    rows: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for kind, functions in names.KINDS.items():
        for function in functions:
            marks = tuple(mark(function, results) for results in columns)
            rows.setdefault((kind, marks), []).append(function)
    print(f"| kind | functions | {' | '.join(backends)} |\n|{' --- |' * (2 + len(backends))}")
    for (kind, marks), functions in rows.items():
        print(f"| {kind} | `{' '.join(functions)}` | {' | '.join(marks)} |")


if __name__ == "__main__":
    with_xp = [name for name, it in BACKENDS.items() if it.family.has_xp and not it.operators]
    main(sys.argv[1:] or with_xp)
