"""Prints function × backend as Markdown: `python -m gradmark.backends.conformance [BACKEND...]`."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from gradmark.backends.catalogue import BACKENDS
from gradmark.backends.conformance.suite import CaseResult, check_backend
from gradmark.backends.environments.installed import installation_of, is_installed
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


def selected(given: list[str]) -> list[str]:
    """Each is a backend or a family. With none, it is all that are installed."""
    able = [it for it in BACKENDS.values() if it.family.has_xp and not it.operators]
    if not given:
        return [it.name for it in able if is_installed(it.family)]
    found = []
    for name in given:
        named = (
            [BACKENDS[name]] if name in BACKENDS else [it for it in able if it.family.name == name]
        )
        if not named:
            sys.exit(f"error: {name!r} is none of {', '.join(it.name for it in able)}")
        if lack := installation_of(named[0].family).lack:
            sys.exit(f"error: {lack}")
        found += [it.name for it in named]
    return found


if __name__ == "__main__":
    main(selected(sys.argv[1:]))
