"""`bench derive`."""

from dataclasses import replace
from pathlib import Path

from gradmark import deriving
from gradmark.cli import display
from gradmark.cli.selection_flags import Given, flag_of, selection_of
from gradmark.errors import UsageError
from gradmark.measuring import Setup
from gradmark.reports.text.labels import cell_name, plain, ratio_text
from gradmark.reports.text.progress import ProgressBar, say
from gradmark.reports.text.terminal import print_group
from gradmark.results.record.cell import Cell
from gradmark.results.statistics.ranking import are_tied, can_be_ranked, overlap, rank, time_ratio

_NOT_FOR_DERIVE = ("ops", "options", "devices", "check")


def derive(given: Given, out: Path, target: str, as_json: bool, setup: Setup) -> int:
    if unfit := [flag_of(name) for name in _NOT_FOR_DERIVE if name in given]:
        raise UsageError(f"a derived rule is a checked gradient on the CPU: leave out {unfit[0]}")
    deriving.require_replaceable(out)
    selection = replace(selection_of(given), dtypes=given.get("dtypes", []))
    with ProgressBar() as bar:
        derived = deriving.derive(selection, target, setup, bar)
    cell, cells = derived.cell, derived.run.cells
    is_checked = cell.status == "ok" and not cell.is_unchecked
    if is_checked:
        deriving.require_replaceable(out)  # again, since the check takes a while
        display.write_file(out, derived.contents)
    if as_json:
        display.print_json(derived.run.to_json())
    else:
        print_group(display.results_console(), cells, derived.run, False)
    if not is_checked:
        say(f"{plain(str(out))} is not written, as the rule did not pass the check.")
        return 1
    tell = say if as_json else print
    tell(f"Wrote {plain(str(out))}. It passed the check{gain_text(cell, cells)}.")
    if derived.fixed_lengths:
        tell(plain(derived.fixed_lengths))
    return 0


def gain_text(derived: Cell, cells: list[Cell]) -> str:
    """Over the fastest of the others."""
    rivals = rank(cell for cell in cells if cell is not derived)
    if not (rivals and can_be_ranked(derived)):
        return ", and no AD backend was timed beside it"
    rival = rivals[0].cell
    name = cell_name(rival, cells)
    if are_tied(derived, rival):
        return f", and is tied with {name}"
    if overlap(derived, rival):
        return f", but this run could not tell it from {name}"
    gain = time_ratio(rival, derived)
    if gain.centre < 1:
        return f", but takes {ratio_text(time_ratio(derived, rival))} the time of {name}"
    return f", and is {ratio_text(gain)} as fast as {name}"
