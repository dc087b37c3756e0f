"""At a kink there is no one derivative, but a right one lies between the one-sided slopes.

That holds for each kink alone. Along a direction that crosses many, of both signs, a correct
derivative can lie outside them. So single entries are held to their slopes exactly, and whole
directions only beyond what such a mixture could explain.
"""

from collections.abc import Iterator

import numpy as np

from gradmark.backends.operators.operation import dense
from gradmark.checking.derivative.comparison import MARGIN
from gradmark.checking.derivative.one_sided import excess, sides
from gradmark.checking.derivative.subject import JudgedResult, Unsettled
from gradmark.checking.findings import Fault, Finding, Findings, KinkFault
from gradmark.checking.reference.budget import Budget
from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.slopes.differences import Slopes
from gradmark.checking.slopes.directions import Direction, Piece, generator, real_entries, rms
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.values import NumpyArray

SAMPLED_ENTRIES = 6
GROSS_EXCESS = 3  # times the gap between the slopes; no framework's convention is so far outside
MIXTURE = 5  # times the spread of that gap over random directions


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    budget = result.point.new_budget()
    for unsettled in earlier.of(Unsettled):
        if not unsettled.is_kinked:
            continue
        yield result.undecided(unsettled.variables, "kink")
        variable, *others = unsettled.variables
        if others or not _can_be_held_to_its_sides(result, variable):
            continue
        found = _at_single_entries(result, variable, budget)
        if not found and not budget.is_used_up:
            found = _along_itself(result, variable, budget)
        if found:
            yield found


def _can_be_held_to_its_sides(result: JudgedResult, variable: int) -> bool:
    """A tie in a sort, and a weight matrix of zeros, put kinks of both signs on single entries."""
    point, claim, x = result.point, result.claim, result.point.variables[variable]
    if claim.entries or point.operator.order != 1 or point.function.may_sort_ties:
        return False
    return bool(x.ndim < 2 or x.any() or claim.size(variable))


def _at_single_entries(result: JudgedResult, variable: int, budget: Budget) -> Finding | None:
    point, claim, first = result.point, result.claim, None
    excesses, gaps = [], []
    for entry, slopes in _kinked_entries(point, variable, budget):
        claimed = claim.along(_moving(point, variable, np.array([entry]), np.ones(1)))
        middle, jump = claim.covered(slopes.values[0]), claim.covered(slopes.jump[0])
        is_kinked = np.abs(jump) > slopes.error
        beyond = np.where(is_kinked, excess(claimed, middle, jump, slopes.error), 0.0)
        excesses.append(beyond.max())
        gaps.append(2 * np.abs(jump).max())
        if beyond.any() and not first:
            at, unit = beyond.argmax(), point.sizes[variable] * claim.factor
            first = Diagnostic(
                "entry-outside-kink",
                subject=result.subject([variable]),
                entry=_index(entry, point.variables[variable]),
                claimed=float(claimed[at] / unit),
                sides=sides(middle[at] / unit, jump[at] / unit),
            )
    if first is None:
        return None
    is_gross = rms(np.array(excesses)) > GROSS_EXCESS * rms(np.array(gaps))
    return Fault(first, "derivative") if is_gross else KinkFault(Fault(first, "derivative"))


def _kinked_entries(
    point: CheckPoint, variable: int, budget: Budget
) -> Iterator[tuple[int, Slopes]]:
    """A sample of them, each found by bisection."""
    rng = generator(variable)
    waiting = rng.permutation(real_entries(point.variables[variable]).size)

    def is_kinked(entries: NumpyArray) -> bool:
        direction = _moving(point, variable, entries, rng.normal(size=len(entries)))
        slopes = point.one_sided(direction, budget)
        return slopes is not None and rms(slopes.jump) > MARGIN * slopes.error

    for _ in range(SAMPLED_ENTRIES):
        start, end = 0, len(waiting)
        while end - start > 1 and budget.allows_doubts:
            middle = (start + end) // 2
            start, end = (start, middle) if is_kinked(waiting[start:middle]) else (middle, end)
        if end - start != 1:
            return
        slopes = point.one_sided(_moving(point, variable, waiting[start:end], np.ones(1)), budget)
        if slopes and slopes.kinked:
            yield int(waiting[start]), slopes
        waiting = waiting[end:]


def _along_itself(result: JudgedResult, variable: int, budget: Budget) -> Finding | None:
    """A gradient that gives every winner of a tie the full slope is right entry by entry."""
    point, claim = result.point, result.claim
    if claim.output_count > 1 or not claim.size(variable):
        return None
    row = dense(claim.blocks[variable])[0]
    gradient, everywhere, rng = row / rms(row), np.arange(len(row)), generator(variable)

    def spread_of_jumps() -> float:
        along = [_moving(point, variable, everywhere, rng.normal(size=len(row))) for _ in range(8)]
        found = [point.one_sided(direction, budget) for direction in along]
        return float(np.std([each.jump.item() for each in found if each] or [np.inf]))

    outside = []
    for values in (gradient, np.abs(gradient)):
        direction = _moving(point, variable, everywhere, values)
        claimed, slopes = claim.along(direction), point.one_sided(direction, budget)
        if slopes is None:
            return None
        beyond = rms(excess(claimed, slopes.values[0], slopes.jump[0], slopes.error))
        is_slight = beyond < 2 * MIXTURE * rms(slopes.jump)
        if not beyond or (is_slight and beyond < MIXTURE * spread_of_jumps()):
            return None
        outside.append((claimed.item(), sides(slopes.values.item(), slopes.jump.item())))
    slope, between = outside[0]
    subject = result.subject([variable])
    diagnostic = Diagnostic("no-subgradient", subject=subject, claimed=slope, sides=between)
    return KinkFault(Fault(diagnostic, "derivative"))


def _moving(point: CheckPoint, variable: int, entries: NumpyArray, values: NumpyArray) -> Direction:
    return [Piece(variable, entries, values, point.sizes[variable])]


def _index(entry: int, like: NumpyArray) -> list[int]:
    if like.dtype.kind == "c":
        entry //= 2
    return [int(each) for each in np.unravel_index(entry, like.shape or (1,))]
