"""An array with many tiny entries is also moved in proportion to each entry.

A step of one size cannot suit them all, so a fault among either the large or the small could hide.
"""

from collections.abc import Iterator

import numpy as np

from gradmark.checking.derivative.glance import confirmed_at_a_glance
from gradmark.checking.derivative.group import Group
from gradmark.checking.derivative.subject import ConfirmedEntrywise, JudgedResult
from gradmark.checking.findings import Finding, Findings
from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.slopes.directions import TILE, real_entries


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    point, budget = result.point, result.point.new_budget()
    mixed = [at for at in result.claim.variables if _has_mixed_scales(point, at)]
    moved_wholly = [at for at in mixed if point.variables[at].all()]  # a zero does not move
    if mixed and confirmed_at_a_glance(Group(result, mixed, "entrywise"), budget):
        yield from map(ConfirmedEntrywise, moved_wholly)
        return
    for variable in mixed:
        if not budget.allows_doubts:
            return
        group = Group(result, [variable], "entrywise")
        comparison = group.by_differences(budget)
        if not (comparison and comparison.slopes.decisive):
            continue
        if point.function.assumes_symmetry(variable):
            continue
        if group.is_shown_wrong(comparison):
            yield group.fault(comparison)
        elif comparison.confirms and variable in moved_wholly:
            yield ConfirmedEntrywise(variable)


def _has_mixed_scales(point: CheckPoint, variable: int) -> bool:
    """Whether one entry in twenty is under a hundredth of the usual size."""
    entries = real_entries(point.variables[variable])
    sample = np.abs(entries[:: 1 + len(entries) // TILE])
    tiny = np.count_nonzero(sample[sample < point.sizes[variable] / 100])
    return bool(20 * tiny > len(sample))
