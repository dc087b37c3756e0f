"""The words for a bisection, which the terminal, Markdown and HTML all share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gradmark.reports.text import changes
from gradmark.reports.text.growth import where_tables
from gradmark.reports.text.tables import Table
from gradmark.results.record.bisection import (
    Bisection,
    RevisionGate,
    Role,
    Sought,
    State,
    SuspectRevisions,
)
from gradmark.results.record.cell import Identity

HEADINGS = ["<step", "<revision", "<against", "<result", "<ratio", "<subject"]
_ROLES: dict[Role, str] = {
    "ends": "ends",
    "search": "try",
    "branch": "branch",
    "confirm": "confirm",
    "rest": "the rest",
}
_STATES: dict[State, str] = {"same": "no change", "undecided": "undecided", "skipped": "skipped"}
_VERBS: dict[Sought, str] = {"regressed": "regressed", "improved": "improved", "broken": "broke"}


@dataclass(frozen=True)
class Conclusion:
    headline: str
    lines: Sequence[str] = ()
    tables: Sequence[Table] = ()  # where the change is
    cells: Sequence[Identity] = ()  # none if it is about them all


def short(revision: str) -> str:
    return revision[:8] if re.fullmatch("[0-9a-f]{40,}", revision) else revision


def title(bisection: Bisection) -> str:
    of = f"{bisection.package} " if bisection.package else ""
    return f"Bisecting {of}{short(bisection.good)}..{short(bisection.bad)}"


def cell_names(bisection: Bisection) -> dict[Identity, str]:
    cells = {step.comparison.identity: step.comparison for step in bisection.steps}
    return dict(zip(cells, changes.marked_names([*cells.values()]), strict=True))


def row(step: RevisionGate) -> list[str]:
    """Under HEADINGS."""
    comparison = step.comparison
    result = _STATES.get(step.state) or ("broken" if comparison.verdict == "broken" else "changed")
    figure: str = comparison.head_status or ""
    if step.state == "same" and not step.metric:  # only a break was looked for
        result = "works"
    elif step.state == "skipped" and figure == "ok":
        figure = "no base"
    if step.metric and comparison.compared:
        figure = f"{step.metric} {changes.change_text(comparison.metrics[step.metric])}".strip()
    return [_ROLES[step.role], short(step.head), short(step.base), result, figure, step.subject]


def remark(step: RevisionGate) -> str | None:
    """Why a step has no figures, or no clear result."""
    is_clear = step.comparison.compared and step.state != "undecided"
    return None if is_clear else step.comparison.reason


def step_tables(bisection: Bisection) -> list[Table]:
    tables = []
    for cell, name in cell_names(bisection).items():
        rows = [row(step) for step in bisection.steps if step.comparison.identity == cell]
        tables.append(Table(name, HEADINGS, rows, [[cell]] * len(rows)))
    return tables


def conclusions(bisection: Bisection) -> list[Conclusion]:
    if bisection.found is None:
        return [Conclusion("It was stopped before its end.")]
    if not bisection.found:
        return [_nothing_to_find(bisection)]
    names = cell_names(bisection)
    found = [_conclusion(each, bisection, names[each.cell]) for each in bisection.found]
    for step in bisection.steps:
        if step.role in ("ends", "rest") and step.state == "undecided":
            cell = step.comparison.identity
            when = (
                "between the two ends" if step.role == "ends" else f"again after {short(step.base)}"
            )
            doubt = f"{names[cell]} may change {when}."
            found.append(Conclusion(doubt, [f"{step.comparison.reason}."], [], [cell]))
    return found


def _nothing_to_find(bisection: Bisection) -> Conclusion:
    states = {step.state for step in bisection.steps}
    if "undecided" in states:
        return Conclusion("No culprit: it is undecided whether the two ends differ.")
    if "same" not in states:
        remedy = "Give a GOOD at which the problem runs."
        return Conclusion("No culprit: the two ends could not be compared.", [remedy])
    hint = "Lower --threshold to look for a smaller change."
    if not bisection.package:
        hint += " Every commit runs today's problem file: use `bench gate` for a change in it."
    return Conclusion("No culprit: the two ends do not differ.", [hint])


def _conclusion(suspects: SuspectRevisions, bisection: Bisection, name: str) -> Conclusion:
    titles = [
        subject if bisection.package else f"{short(revision)} {subject}"
        for revision, subject in zip(suspects.revisions, suspects.subjects, strict=True)
    ]
    verb, lines, tables = _VERBS[suspects.sought], [], []
    if suspects.culprit:
        headline = f"{name} {verb} at {titles[0]}"
    elif suspects.confirmed:
        headline = f"{name} {verb} at one of {len(titles)} revisions, which cannot be told apart:"
        lines += titles
    else:
        headline = f"{name} {verb} by {titles[-1]}, but no gate confirms one culprit."
        lines.append("The change may be spread over several: lower --threshold, or raise --budget.")
    if gate := bisection.confirmation(suspects):
        lines.append(f"A gate against {short(gate.base)}: {_gate_text(gate)}.")
        tables = where_tables(gate.comparison, name)
        if gate.comparison.compared and gate.comparison.reason and not tables:
            lines.append(f"In full: {gate.comparison.reason}.")
    return Conclusion(headline, lines, tables, [suspects.cell])


def _gate_text(gate: RevisionGate) -> str:
    if not gate.comparison.compared:
        return gate.comparison.reason or gate.comparison.verdict
    return ", ".join(
        f"{metric} {changes.change_text(change).strip()}"
        for metric, change in gate.comparison.metrics.items()
        if change.ratio
    )
