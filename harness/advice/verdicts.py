"""Which experiments won, and by how much."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gradmark.advice.experiments import Experiment
from gradmark.advice.how import Code, how
from gradmark.diagnostics import Diagnostic, Surface
from gradmark.results.record.advice import Advice, Attempt
from gradmark.results.record.cell import MEASURED, Cell
from gradmark.results.statistics import ranking
from gradmark.results.statistics.ranking import CLEAR_BYTES, can_be_ranked, memory_saved, overlap

MIN_SPEED_UP = 1.1
LIKELY_SPEED_UP = 1.25
PORT_SPEED_UP = 2.0  # less is not worth writing the code again
MAX_SLOWDOWN = 3.0  # for a change that saves only memory
# In the advice's order, a change that costs accuracy must gain so much more than an exact one.
PRECISION_HANDICAP, INEXACT_RULE_HANDICAP = 2.0, 1.25


@dataclass(frozen=True)
class RacedExperiment:
    """An experiment's cell, and the original's from the same race."""

    experiment: Experiment
    today: Cell
    cell: Cell

    @property
    def is_sound(self) -> bool:
        """It is checked and fully timed, and a choice has not changed what it computes."""
        return can_be_ranked(self.cell) and self.cell.choices == self.today.choices

    @property
    def time_ratio(self) -> float | None:
        new, old = self.cell.time_s, self.today.time_s
        return new / old if new and old else None

    @property
    def time_ratio_ci(self) -> list[float] | None:
        if not (self.time_ratio and self.cell.time_ci_s and self.today.time_ci_s):
            return None
        ratio = ranking.time_ratio(self.cell, self.today)
        return [ratio.low, ratio.high]

    @property
    def memory_ratio(self) -> float | None:
        new, old = self.cell.peak_bytes, self.today.peak_bytes
        return new / old if new is not None and old else None

    @property
    def is_faster(self) -> bool:
        return (self.time_ratio or 1) * MIN_SPEED_UP < 1 and not overlap(self.cell, self.today)

    @property
    def wins(self) -> bool:
        if not self.is_sound or self.today.status not in MEASURED:
            return self.is_sound
        if self.experiment.kind == "threads":  # fewer save only the threads' own scratch memory
            return self.is_faster
        if self.experiment.is_a_port:
            return self.is_faster and (self.time_ratio or 1) * PORT_SPEED_UP <= 1
        is_leaner = memory_saved(self.cell, self.today) and (self.time_ratio or 1) < MAX_SLOWDOWN
        return self.is_faster or bool(is_leaner)

    @property
    def cost(self) -> float:
        """For the advice's order: half the time is worth as much as a quarter of the memory."""
        if self.time_ratio is None:
            return self.cell.time_s or math.inf
        new, old = ((cell.peak_bytes or 0) + 16 * CLEAR_BYTES for cell in (self.cell, self.today))
        return self.time_ratio * math.sqrt(new / old if self.memory_ratio else 1.0)

    @property
    def handicap(self) -> float:
        if self.experiment.changes_precision:
            return PRECISION_HANDICAP
        if self.experiment.is_a_port:
            return PORT_SPEED_UP
        return 1.0 if self.experiment.is_exact else INEXACT_RULE_HANDICAP

    @property
    def break_even_calls(self) -> int | None:
        """A workload's time has its compiling in it."""
        new, old = self.cell, self.today
        if not (self.is_faster and new.time_s and old.time_s and new.compiles) or new.is_workload:
            return None
        extra_s = (new.compile_s or 0.0) - (old.compile_s or 0.0)
        return max(0, math.ceil(extra_s / (old.time_s - new.time_s)))

    def as_advice(self, code: Code) -> Advice:
        it, cell = self.experiment, self.cell
        return Advice(
            it.kind,
            it.text,
            self.time_ratio,
            self.memory_ratio,
            how(it, cell, code),
            cell.time_s,
            cell.peak_bytes,
            self.break_even_calls,
            cell.rel_error,
            cell.check,
            [part.kind for part in it.parts or [it]],
            cell.identity,
            self.time_ratio_ci,
            it.is_exact,
        )

    def as_attempt(self, surface: Surface) -> Attempt:
        it, cell = self.experiment, self.cell
        if outcome := self._why_no_gain():
            words = outcome.words(surface)
            return Attempt(it.kind, it.text, None, [outcome], outcome=words, cell=cell.identity)
        cause = cell.cause or cell.find("unchecked", "choice-changes-inputs")
        cause = cause or Diagnostic("not-ranked")
        return Attempt(it.kind, it.text, cause.words(surface), [cause], cell=cell.identity)

    def _why_no_gain(self) -> Diagnostic | None:
        """None if it failed."""
        if not self.is_sound:
            return self.cell.find("far-slower")
        if self.wins:
            return Diagnostic("no-better-together")
        if self.experiment.is_a_port and self.is_faster:
            return Diagnostic("not-worth-a-port", time_ratio=self.time_ratio)
        if (self.time_ratio or 1) * MIN_SPEED_UP < 1:
            return Diagnostic("gain-within-noise", time_ratio=self.time_ratio)
        return Diagnostic("no-gain", time_ratio=self.time_ratio)


def may_be_faster(cell: Cell, today: Cell) -> bool:
    """Whether it seems to gain much, though the two intervals overlap."""
    if not (can_be_ranked(cell) and cell.time_s and today.time_s):
        return False
    return cell.time_s * LIKELY_SPEED_UP < today.time_s and overlap(cell, today)


def winners(results: Sequence[RacedExperiment]) -> list[RacedExperiment]:
    """The best first. Changes made together must do better than any one that is as exact."""
    found = [each for each in results if each.wins]

    def is_worth_listing(result: RacedExperiment) -> bool:
        alone = [each for each in found if not each.experiment.parts]
        rivals = [
            it for it in alone if it.handicap <= result.handicap and not it.experiment.is_a_port
        ]
        return result in alone or all(result.cost * MIN_SPEED_UP < each.cost for each in rivals)

    return sorted(filter(is_worth_listing, found), key=lambda each: each.cost * each.handicap)


def fruitless_rules(results: Sequence[RacedExperiment]) -> set[str]:
    """Those that have been raced by themselves, and are in no change that won."""
    alone = (it for it in results if it.is_sound and len(it.experiment.rules) == 1)
    won = {rule.name for it in results if it.wins for rule in it.experiment.rules}
    return {it.experiment.rules[0].name for it in alone} - won
