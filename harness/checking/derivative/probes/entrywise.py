"""An array with many tiny entries is also moved in proportion to each entry.

A step of one size cannot suit them all, so a fault among either the large or the small could hide.
"""

from collections.abc import Iterator

import numpy as np

from gradmark.checking.derivative.glance import confirmed_at_a_glance
from gradmark.checking.derivative.group import Group, in_bands
from gradmark.checking.derivative.subject import ConfirmedEntrywise, JudgedResult
from gradmark.checking.findings import Finding, Findings
from gradmark.checking.reference.budget import Budget
from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.slopes.directions import TILE, real_entries


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    point = result.point
    mixed = [at for at in result.claim.variables if _has_mixed_scales(point, at)]
    for group in in_bands(result, mixed, "entrywise"):
        yield from _judge(group, point.new_budget())


def _judge(group: Group, budget: Budget) -> Iterator[Finding]:
    if confirmed_at_a_glance(group, budget):
        yield from _confirmed(group)
        return
    if budget.is_used_up:
        return
    comparison = group.by_differences(budget)
    decisive = comparison if comparison and comparison.slopes.decisive else None
    if decisive and decisive.confirms:
        yield from _confirmed(group)
        return
    failed = decisive if decisive and group.is_shown_wrong(decisive) else None
    if len(group.variables) > 1 and (failed or budget.allows_doubts):
        for half in group.halves():
            yield from _judge(half, budget)
        if not budget.is_used_up:  # the halves have had the last word
            return
    is_skewed = map(group.result.point.function.assumes_symmetry, group.variables)
    if failed and group.is_beyond_doubt(failed) and not any(is_skewed):
        yield group.fault(failed)


def _confirmed(group: Group) -> list[ConfirmedEntrywise]:
    """A zero does not move, so an array that has one needs other proof too."""
    variables = group.result.point.variables
    return [ConfirmedEntrywise(at) for at in group.variables if variables[at].all()]


def _has_mixed_scales(point: CheckPoint, variable: int) -> bool:
    """Whether one entry in twenty is under a hundredth of the usual size."""
    entries = real_entries(point.variables[variable])
    sample = np.abs(entries[:: 1 + len(entries) // TILE])
    tiny = np.count_nonzero(sample[sample < point.sizes[variable] / 100])
    return bool(20 * tiny > len(sample))
