"""`bench gate` and `bench compare`."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from gradmark.cli import display
from gradmark.cli.selection_flags import Given, selection_of
from gradmark.errors import UsageError
from gradmark.gate.config import load_policy
from gradmark.gate.preparation import GateOptions
from gradmark.gate.run import run_gate
from gradmark.measuring.config import MeasureConfig
from gradmark.processes import git
from gradmark.reports.text import changes
from gradmark.reports.text.annotations import annotations
from gradmark.reports.text.junit import comparisons_junit
from gradmark.reports.text.markdown import comparisons_markdown
from gradmark.reports.text.progress import ProgressBar, say
from gradmark.reports.text.terminal import print_comparisons
from gradmark.results.compare.stored_runs import compare_runs
from gradmark.results.record.comparison import ComparisonSet
from gradmark.results.record.json_forms import comparison_set_json


@dataclass(frozen=True)
class Destinations:
    as_json: bool
    markdown: Path | None
    junit: Path | None

    def publish(self, compared: ComparisonSet) -> int:
        """Returns the exit status."""
        if self.as_json:
            display.print_json(
                comparison_set_json(compared) | {"warnings": changes.warnings(compared)}
            )
        else:
            print_comparisons(display.results_console(), compared)
        if self.markdown:
            display.write_file(self.markdown, comparisons_markdown(compared))
        if self.junit:
            display.write_file(self.junit, comparisons_junit(compared))
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                display.write_file(
                    Path(summary), f"\n{comparisons_markdown(compared)}", append=True
                )
            except UsageError as error:  # it must not change the verdict
                say(f"warning: {error}")
        if os.environ.get("GITHUB_ACTIONS") == "true":  # the runner reads both streams
            for line in annotations(compared, _in_repository):
                print(line, file=sys.stderr if self.as_json else sys.stdout)
        return int(compared.verdict == "fail")


def _in_repository(file: str) -> str:
    return os.path.relpath(file, git.top_level(Path.cwd()) or Path.cwd())


def gate(
    given: Given,
    options: GateOptions,
    out: Path | None,
    destinations: Destinations,
    config: MeasureConfig,
) -> int:
    with ProgressBar() as bar:
        run = run_gate(selection_of(given), options, ["bench", *sys.argv[1:]], out, bar, config)
    say(f"Stored in {run.path}")
    return destinations.publish(run.comparison_set)


def compare(
    base: Path, head: Path, threshold: str | None, strict: bool, destinations: Destinations
) -> int:
    old, new = display.load_run(base), display.load_run(head)
    problems = {cell.identity.problem for cell in (*old.cells, *new.cells)}
    policy = load_policy(Path.cwd(), problems, threshold)
    return destinations.publish(compare_runs(old, new, policy, strict))
