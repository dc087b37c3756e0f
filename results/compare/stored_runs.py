"""Two stored runs, compared as far as runs made at different times can be."""

import math
from collections.abc import Mapping, Sequence

from gradmark.results.compare import matching, verdicts
from gradmark.results.compare.thresholds import Policy, Threshold, Thresholds
from gradmark.results.record.cell import Cell
from gradmark.results.record.comparison import (
    Change,
    ChangeVerdict,
    Comparison,
    ComparisonSet,
    Metric,
)
from gradmark.results.record.environments import differences, same_hardware
from gradmark.results.record.run import Run

# By what factor the same code may differ between two runs, beyond each run's own interval.
DRIFT: Mapping[Metric, float] = {"time": 1.4, "memory": 1.01, "compile": 2.0}


def compare_runs(base: Run, head: Run, policy: Policy, strict: bool = False) -> ComparisonSet:
    old, new = ({cell.identity: cell for cell in run.head_cells} for run in (base, head))
    defaults = matching.defaults_of(base.problems, head.problems)
    comparisons, differing = [], []
    for was, now in matching.match(list(old), list(new), defaults):
        before, after = old.get(was) if was else None, new.get(now) if now else None
        if comparison := verdicts.without_numbers(before, after):
            if before and after:
                _allow_for_two_runs(comparison, before, after, (base, head))
            comparisons.append(comparison)
        elif before and after:
            comparisons.append(_compare(before, after, (base, head), policy(after)))
    for one in base.head_environments:
        differing += [line for other in head.head_environments for line in differences(one, other)]
    return ComparisonSet(
        comparisons,
        base=str(base.path),
        head=str(head.path),
        differences=list(dict.fromkeys(differing)),
        strict=strict,
        complete=not (base.shortfall or head.shortfall),
        interleaved=False,
    )


def _allow_for_two_runs(
    comparison: Comparison, base: Cell, head: Cell, runs: Sequence[Run]
) -> None:
    """For a cell that has no ratios."""
    by_estimates = comparison.verdict in ("regressed", "improved")
    if by_estimates and not same_hardware(*map(Run.environment_of, runs, (base, head))):
        comparison.too_uncertain = comparison.verdict == "regressed"
        comparison.verdict = "inconclusive"
        comparison.reason = f"{comparison.reason}, but it was measured on different machines"
    elif base.status == head.status:  # a wide sweep may leave its largest cell unfinished
        comparison.too_uncertain = False


def _compare(base: Cell, head: Cell, runs: Sequence[Run], thresholds: Thresholds) -> Comparison:
    alike = same_hardware(*map(Run.environment_of, runs, (base, head)))
    one_measurement = (
        bool(base.samples) and base.samples == head.samples and base.time_s == head.time_s
    )
    doubt = {metric: 0.0 if one_measurement else math.log(DRIFT[metric]) for metric in DRIFT}
    if doubt["time"]:
        doubt["time"] = math.hypot(doubt["time"], _log_margin(base), _log_margin(head))
    same_meter = base.memory_method == head.memory_method == "memray"
    # The first release did not count them, and read an AD tape far too low.
    same_meter &= len({bool(run.header.get("counts_python_objects")) for run in runs}) == 1
    figures: dict[Metric, tuple[float | None, float | None, bool]] = {
        "time": (base.time_s, head.time_s, alike),
        "memory": (base.peak_bytes, head.peak_bytes, same_meter),
        "compile": (base.compile_s, head.compile_s, alike),
    }
    changes = {
        metric: _change(old, new, doubt[metric], thresholds[metric], comparable)
        for metric, (old, new, comparable) in figures.items()
    }
    comparison = verdicts.with_numbers(base, head, changes)
    comparison.too_uncertain = comparison.verdict == "inconclusive" and not all(
        _may_be_drift(metric, change) for metric, change in comparison.undecided_metrics.items()
    )
    why = "within the drift between two runs" if alike else "measured on different machines"
    verdicts.explain_undecided(comparison, lambda change: f"{why}; `bench gate` can tell")
    comparison.processes = min(len(base.samples), len(head.samples))
    if not comparison.compared:
        comparison.reason = "a run of `bench check` has no figures to compare: use `bench run`"
    return comparison


def _may_be_drift(metric: Metric, change: Change) -> bool:
    """No interval of a stored time is as narrow as a gate asks, so the ratio itself is judged."""
    if not (change.ratio and change.undecided_limit):
        return False
    return change.ratio < max(DRIFT[metric], change.undecided_limit)


def _change(
    old: float | None, new: float | None, doubt: float, threshold: Threshold, comparable: bool
) -> Change:
    if old is None or new is None:
        return Change()
    ratio = threshold.resolved(new) / threshold.resolved(old)
    low, high = ratio / math.exp(doubt), ratio * math.exp(doubt)
    limit = threshold.limit(threshold.resolved(old))
    verdict: ChangeVerdict = "inconclusive"
    if comparable and low > limit:
        verdict = "regressed"
    elif comparable and high < limit:
        verdict = "improved" if high < 1 / limit else "unchanged"
    return Change(verdict, ratio, [low, high], limit, old, new)


def _log_margin(cell: Cell) -> float:
    return math.log(cell.time_ci_s[-1] / cell.time_s) if cell.time_s and cell.time_ci_s else 0.0
