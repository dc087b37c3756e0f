"""The commands that would settle a doubt in a history."""

import shlex
from collections.abc import Mapping
from typing import Any

from gradmark.results.history.histories import CellHistory
from gradmark.results.record.cell import Identity
from gradmark.results.record.run import Run


def remedies(line: CellHistory, first: int, last: int, before: int) -> list[tuple[str, str]]:
    """Some words, and the command that they lead to.

    The change lies between the runs `first` and `last`, and most likely just after `before`.
    """
    runs = [line.runs[at] for at in (first, before, last)]
    good, base, bad = ((run.commit or "")[:8] for run in runs)
    if not (good and base and bad) or good == bad:
        return []
    it = line.cell.identity
    selecting = _selecting_options(it, runs[-1])
    bisect = shlex.join(["bench", "bisect", f"{good}..{bad}", *selecting])
    if not _problem_file_differs(it.problem, runs[0], runs[-1]):
        return [("To settle it:", bisect)]
    gate = shlex.join(["bench", "gate", "--base", base, *selecting])
    return [
        ("The problem's own file has changed, so settle it with", gate),
        ("A cause outside that file is found by", bisect),
    ]


def _problem_file_differs(name: str, old: Run, new: Run) -> bool:
    """The first release stored no file's hash, but the source of each function."""
    before, after = old.description_of(name), new.description_of(name)
    hashes = {run.sources.get(after.get("source", "")) for run in (old, new)} - {None}
    is_a_file = str(after.get("source")).endswith(".py")
    return is_a_file and (len(hashes) > 1 or _code_of(before) != _code_of(after))


def _code_of(problem: Mapping[str, Any]) -> list[str | None]:
    return [each.get("code") for each in problem.get("implementations", [])]


def _selecting_options(it: Identity, run: Run) -> list[str]:
    about = run.description_of(it.problem)
    source, declared = str(about.get("source", "")), about.get("parameters", {})
    options = {"problem": f"{source}:{it.problem}" if source.endswith(".py") else it.problem}
    options |= {"backend": it.backend, "variant": it.variant}
    usual = {"op": about.get("op", "gradient"), "dtype": "float64", "threads": 1, "device": "cpu"}
    options |= {key: str(getattr(it, key)) for key in usual if getattr(it, key) != usual[key]}
    words = [word for key, value in options.items() for word in (f"--{key}", value)]
    params = {k: v for k, v in it.params.items() if v != declared.get(k, {}).get("default")}
    for flag, values in [("--param", params), ("--option", it.options)]:
        words += [word for key, value in values.items() for word in (flag, f"{key}={value}")]
    return words
