"""`bench export`."""

import io
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from gradmark.cli import display
from gradmark.errors import UsageError, unknown
from gradmark.reports.text import junit, markdown
from gradmark.reports.text.progress import say
from gradmark.results import exports
from gradmark.results.record.run import GateRun, Run


def _junit(run: Run) -> str:
    if isinstance(run, GateRun):
        return junit.comparisons_junit(run.comparison_set)
    return junit.cells_junit(run.cells, run.shortfall)


NUMERIC: Mapping[str, Callable[[Run], str]] = {
    "pytest-benchmark": exports.as_pytest_benchmark,
    "github-action": exports.as_github_action,
    "bencher": exports.as_bencher,
}
FORMATS: Mapping[str, Callable[[Run], str]] = {
    "csv": exports.as_csv,
    "markdown": markdown.run_markdown,
    "junit": _junit,
    **NUMERIC,
}
ARRAYS = "npz"


def export(path: Path | None, form: str, out: Path | None) -> None:
    if form not in (*FORMATS, ARRAYS):
        raise unknown("format", form, [*FORMATS, ARRAYS])
    run = display.load_run(path)
    if form == ARRAYS:
        _save_arrays(run, out)
        return
    if form in NUMERIC and (left_out := len(run.head_cells) - len(exports.timed_cells(run))):
        say(f"warning: {left_out} cells without a checked, whole timing are left out")
    text = FORMATS[form](run)
    if out:
        display.write_file(out, text)
    else:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def _save_arrays(run: Run, out: Path | None) -> None:
    import numpy as np

    if out is None:
        raise UsageError("npz is a binary format: name a file, as in --out arrays.npz")
    try:
        arrays = exports.arrays_of(run)
    except ValueError as error:
        raise UsageError(f"{run.path}: {error}. Run the workload again") from None
    if not arrays:
        raise UsageError(f"{run.path} holds no arrays: they come from `bench run --op workload`")
    np.savez_compressed(packed := io.BytesIO(), **arrays)
    display.write_file(out, packed.getvalue())
    say(f"Saved {', '.join(arrays)}")
