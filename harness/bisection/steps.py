"""Gating one revision against another. A step that the record holds is not measured again."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gradmark import clock
from gradmark.bisection.goal import Goal
from gradmark.bisection.history import History
from gradmark.errors import LoadError
from gradmark.gate.cell_comparison import CellComparison
from gradmark.gate.pairing import Loaded, Pairing, PlannedComparison, latest, load_sides, pair_up
from gradmark.gate.sides import Side
from gradmark.measuring.config import MeasureConfig
from gradmark.plan.selection import Selection
from gradmark.processes.pool import WorkerPool
from gradmark.reports.text.bisection import short
from gradmark.reports.text.changes import listed
from gradmark.results.compare.thresholds import Policy
from gradmark.results.record.bisection import RevisionGate, Role, State
from gradmark.results.record.cell import Identity
from gradmark.results.record.comparison import Comparison


class Revisions:
    """Each is fetched once, and its problems are loaded once."""

    def __init__(
        self, history: History, pool: WorkerPool, selection: Selection, say: Callable[[str], None]
    ) -> None:
        self.history, self.pool, self._selection, self._say = history, pool, selection, say
        self._lent: set[str] = set()
        self.sides: dict[str, Side] = {}
        self._loaded: dict[str, Loaded] = {}

    def pairing(self, base: str, head: str) -> Pairing:
        """Raises a LoadError if one cannot be had, or neither can be loaded."""
        if new := [each for each in (base, head) if each not in self._loaded]:
            self.sides |= {it: self.history.side(it) for it in new if it not in self.sides}
            ready = load_sides(self.pool, [self.sides[each] for each in new], self._selection)
            for revision, (side, loaded) in zip(new, ready, strict=True):
                self.sides[revision], self._loaded[revision] = side, loaded
                self._tell_of_loan(side)
        return pair_up(self._loaded[base], self._loaded[head], self._selection)

    def _tell_of_loan(self, side: Side) -> None:
        if side.loan and (names := [it for it in side.loan.lent if it not in self._lent]):
            self._lent.update(names)
            self._say(f"A commit that lacks it gets a copy of today's {listed(names)}.")


class Steps:
    def __init__(
        self,
        revisions: Revisions,
        config: MeasureConfig,
        policy: Policy,
        budget_s: float,
        known: list[RevisionGate],
        record: Callable[[RevisionGate], None],
        progress: Callable[[float, str], None],
    ) -> None:
        """`budget_s` is for each step. `record` gets each new one."""
        self._revisions, self._config, self._policy = revisions, config, policy
        self._budget_s, self._record, self._progress = budget_s, record, progress
        self._known = {step.key: step for step in known}

    def of_ends(self, good: str, bad: str) -> Iterator[RevisionGate]:
        """For every cell that is selected."""
        pairs = self._revisions.pairing(good, bad).pairs
        for planned in PlannedComparison.of_each(pairs, self._policy):
            if not (step := self._known.get(("ends", good, bad, latest(planned.pair).identity))):
                comparison = self._compare("ends", good, bad, planned, None)
                step = self._add("ends", good, bad, comparison, Goal.of(comparison))
            yield step

    def judge(self, goal: Goal, role: Role, base: str, head: str) -> State:
        if not (step := self._known.get((role, base, head, goal.ends.identity))):
            step = self._add(role, base, head, self._seek(goal, role, base, head), goal)
        return step.state

    def _seek(self, goal: Goal, role: Role, base: str, head: str) -> Comparison:
        cell = goal.ends.identity
        try:
            planned = self._planned(cell, base, head)
        except LoadError as error:
            return Comparison(cell, "skipped", str(error))
        if role == "search":
            planned = replace(planned, thresholds=goal.searching(planned.thresholds))
        return replace(self._compare(role, base, head, planned, goal), identity=cell)

    def _planned(self, cell: Identity, base: str, head: str) -> PlannedComparison:
        pairs = self._revisions.pairing(base, head).pairs
        if not (own := [pair for pair in pairs if any(it and it.identity == cell for it in pair)]):
            raise LoadError("neither revision has this cell")
        return PlannedComparison.of_each(own, self._policy)[0]

    def _compare(
        self, role: Role, base: str, head: str, planned: PlannedComparison, goal: Goal | None
    ) -> Comparison:
        def progress(share: float, doing: str, _: float | None = None) -> None:
            self._progress(share, f"{short(head)} ÷ {short(base)}: {doing}")

        def is_open(comparison: Comparison) -> bool:
            if goal:
                return goal.state(comparison) == "undecided"
            return cell.undecided and not Goal.of(comparison)

        sides = [self._revisions.sides[each] for each in (base, head)]
        environments = [side.environment for side in sides]
        cell = CellComparison(self._revisions.pool, self._config, environments, planned)
        deadline = clock.now() + self._budget_s
        with sides[0].explaining_refusals(), sides[1].explaining_refusals():
            while is_open(cell.run_batch(progress)) and cell.has_time(deadline):
                pass
        for side, result in zip(sides, cell.replicates.sides, strict=True):
            if result and result.status in ("error", "crashed"):
                side.require_files_of(result.reason or "")
        good = cell.replicates.sides[0]
        if role == "ends" and sides[0].loan and good and good.status in ("error", "crashed"):
            sides[0].loan.require_files_in_source(sides[0].name, f"it failed: {good.reason}")
        return cell.settle(progress if role == "confirm" else None).comparison

    def _add(
        self, role: Role, base: str, head: str, comparison: Comparison, goal: Goal | None
    ) -> RevisionGate:
        state = goal.state(comparison) if goal else _state_without_a_goal(comparison)
        metric = goal.telling_metric(comparison) if goal else "time"
        subject = self._revisions.history.subject(head)
        step = RevisionGate(role, base, head, subject, state, metric, comparison)
        self._known[step.key] = step
        self._record(step)
        return step


def _state_without_a_goal(ends: Comparison) -> State:
    if not ends.compared:
        return "skipped"
    return "undecided" if ends.verdict == "inconclusive" else "same"
