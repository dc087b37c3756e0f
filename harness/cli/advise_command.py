"""`bench advise`."""

import sys
from pathlib import Path

from gradmark import advice, runs
from gradmark.cli import display
from gradmark.cli.run_command import INTERRUPTED
from gradmark.cli.selection_flags import Given, selection_of
from gradmark.measuring import Setup
from gradmark.reports.text.markdown import run_markdown
from gradmark.reports.text.progress import ProgressBar, say
from gradmark.reports.text.terminal import print_run


def advise(
    given: Given,
    budget_s: float | None,
    out: Path | None,
    markdown: Path | None,
    as_json: bool,
    setup: Setup,
) -> int:
    request, command = runs.RunRequest(selection_of(given), setup=setup), ["bench", *sys.argv[1:]]
    budget_s = advice.DEFAULT_BUDGET_S if budget_s is None else budget_s
    try:
        with ProgressBar() as bar:
            done = advice.advise(request, budget_s, command, out, bar)
    except KeyboardInterrupt:
        say("Stopped. A smaller --budget ends sooner.")
        return INTERRUPTED
    if as_json:
        display.print_json(done.to_json())
    else:
        print_run(display.results_console(), done)
    say(f"Stored in {done.path}")
    if markdown:
        display.write_file(markdown, run_markdown(done))
    return int(done.has_findings)
