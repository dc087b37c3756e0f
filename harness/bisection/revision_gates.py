"""Gating one revision against another. A gate that the record holds is not measured again."""

from collections.abc import Iterator
from dataclasses import replace

from gradmark import clock
from gradmark.bisection.goal import Goal
from gradmark.bisection.observer import BisectObserver
from gradmark.bisection.revisions import Revisions
from gradmark.diagnostics import Diagnostic, diagnostic_of
from gradmark.errors import LoadError
from gradmark.gate.cell_comparison import CellComparison, Settled, could_be_decided
from gradmark.gate.measurer import Measurer
from gradmark.gate.pairing import PlannedComparison
from gradmark.gate.sides import Side
from gradmark.reports.text.bisection import short
from gradmark.results.compare.thresholds import Policy
from gradmark.results.record import store
from gradmark.results.record.bisection import RevisionGate, Role, State
from gradmark.results.record.cell import Identity
from gradmark.results.record.comparison import Comparison
from gradmark.results.record.json_forms import revision_gate_json
from gradmark.results.record.run import BisectionRun
from gradmark.user_files.missing import failure_of


class RevisionGates:
    def __init__(
        self,
        revisions: Revisions,
        measurer: Measurer,
        policy: Policy,
        budget_s: float,
        writer: store.Writer[BisectionRun],
        observer: BisectObserver,
    ) -> None:
        """`budget_s` is for each gate."""
        self._revisions, self._measurer, self._policy = revisions, measurer, policy
        self._budget_s, self._writer, self._observer = budget_s, writer, observer
        self._known = {gate.key: gate for gate in writer.run.steps}

    def of_ends(self, good: str, bad: str) -> Iterator[Comparison]:
        """For every cell that is selected."""
        pairs = self._revisions.pairing(good, bad).pairs
        for planned in PlannedComparison.of_each(pairs, self._policy):
            gate = self._known.get(("ends", good, bad, planned.pair.latest.identity))
            if gate is None:
                comparison = self._compare("ends", good, bad, planned, goal=None)
                gate = self._add("ends", good, bad, comparison, Goal.of(comparison))
            yield gate.comparison

    def judge(self, goal: Goal, role: Role, base: str, head: str) -> State:
        gate = self._known.get((role, base, head, goal.ends.identity))
        if gate is None:
            gate = self._add(role, base, head, self._seek(goal, role, base, head), goal)
        return gate.state

    def _seek(self, goal: Goal, role: Role, base: str, head: str) -> Comparison:
        cell = goal.ends.identity
        try:
            planned = self._planned(cell, base, head)
        except LoadError as error:
            return Comparison(cell, "skipped").explained([diagnostic_of(error)])
        if role == "search":
            planned = replace(planned, thresholds=goal.searching(planned.thresholds))
        return replace(self._compare(role, base, head, planned, goal), identity=cell)

    def _planned(self, cell: Identity, base: str, head: str) -> PlannedComparison:
        pairs = self._revisions.pairing(base, head).pairs
        own = [pair for pair in pairs if any(it and it.identity == cell for it in pair)]
        if not own:
            raise LoadError(Diagnostic("cell-in-neither-revision"))
        return PlannedComparison.of_each(own, self._policy)[0]

    def _compare(
        self, role: Role, base: str, head: str, planned: PlannedComparison, goal: Goal | None
    ) -> Comparison:
        def progress(share: float, doing: str, _: float | None) -> None:
            self._observer.progress(share, f"{short(head)} ÷ {short(base)}: {doing}")

        old, new = self._revisions.side(base), self._revisions.side(head)
        cell = CellComparison(self._measurer, [old.environment, new.environment], planned)
        deadline = clock.now() + self._budget_s
        with old.explaining_refusals(), new.explaining_refusals():
            comparison = cell.run_batch(progress)
            while _is_open(comparison, goal) and cell.has_time(deadline):
                comparison = cell.run_batch(progress)
        settled = cell.settle()
        _require_files(old, new, settled, role)
        if role == "confirm":
            settled = cell.with_attribution(settled, progress)
        return settled.comparison

    def _add(
        self, role: Role, base: str, head: str, comparison: Comparison, goal: Goal | None
    ) -> RevisionGate:
        state = goal.state(comparison) if goal else _state_without_a_goal(comparison)
        metric = goal.telling_metric(comparison) if goal else "time"
        subject = self._revisions.history.subject(head)
        gate = RevisionGate(role, base, head, subject, state, metric, comparison)
        self._known[gate.key] = gate
        self._writer.append({"kind": "step", **revision_gate_json(gate)})
        self._observer.gated(gate)
        return gate


def _is_open(comparison: Comparison, goal: Goal | None) -> bool:
    """Whether more processes are worth their time. The ends have no goal yet, and need only one."""
    if goal:
        return goal.state(comparison) == "undecided"
    return could_be_decided(comparison) and not Goal.of(comparison)


def _require_files(base: Side, head: Side, settled: Settled, role: Role) -> None:
    """A revision that only lacks a file must not be skipped, or blamed."""
    for side, cell in (base, settled.base), (head, settled.head):
        if side.guard and (failure := failure_of(cell)):
            side.guard.require_files_of(failure)
    if role == "ends" and base.guard and (failure := failure_of(settled.base)):
        base.guard.require_files_in_source(Diagnostic("mentioned-and-failed", cause=failure))


def _state_without_a_goal(ends: Comparison) -> State:
    if not ends.compared:
        return "skipped"
    return "undecided" if ends.verdict == "inconclusive" else "same"
