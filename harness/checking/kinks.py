"""At a kink there is no one derivative, but a right one lies between the one-sided slopes.

That holds for each kink alone. Along a direction that crosses many, of both signs, a correct
derivative can lie outside them. So single entries are held to their slopes exactly, and whole
directions only beyond what such a mixture could explain.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gradmark.backends.operators.operation import dense
from gradmark.checking.budget import Budget
from gradmark.checking.check_point import CheckPoint
from gradmark.checking.claims import Claim
from gradmark.checking.comparison import MARGIN, PART_TOLERANCE
from gradmark.checking.differences import Slopes
from gradmark.checking.directions import Direction, Piece, generator, real_entries, rms
from gradmark.problems.inputs.values import NumpyArray

SAMPLED_ENTRIES = 6
GROSS_EXCESS = (
    3  # times the gap between the slopes; no framework's convention is so far outside them
)
MIXTURE = 5  # times the spread of that gap over random directions


@dataclass(frozen=True)
class Violation:
    text: str
    is_gross: bool = False


def violation(point: CheckPoint, claim: Claim, variable: int, budget: Budget) -> Violation | None:
    x = point.variables[variable]
    # A tie in a sort, and a weight matrix of zeros, put kinks of both signs on single entries.
    if point.function.may_sort_ties or (x.ndim > 1 and not x.any() and claim.size(variable) == 0):
        return None
    return _at_single_entries(point, claim, variable, budget) or _along_itself(
        point, claim, variable, budget
    )


def excess(claimed: NumpyArray, middle: NumpyArray, jump: NumpyArray, error: float) -> NumpyArray:
    """By how much each claimed slope lies outside the one-sided ones."""
    room = np.abs(jump) + PART_TOLERANCE * (np.abs(middle) + np.abs(jump)) + MARGIN * error
    return np.asarray(np.maximum(np.abs(claimed - middle) - room, 0.0))


def outside(claimed: float, middle: float, jump: float, where: str) -> str:
    sides = middle - abs(jump), middle + abs(jump)
    low, high = (side if abs(side) > 1e-4 * abs(jump) else 0.0 for side in sides)
    return f"is {claimed:.3g} {where}, a kink whose one-sided slopes are {low:.3g} and {high:.3g}"


def _at_single_entries(
    point: CheckPoint, claim: Claim, variable: int, budget: Budget
) -> Violation | None:
    size, first = point.sizes[variable], None
    excesses, gaps = [], []
    for entry, slopes in _kinked_entries(point, variable, budget):
        claimed = claim.along(_moving(variable, np.array([entry]), size, np.ones(1)))
        middle, jump = claim.covered(slopes.values[0]), claim.covered(slopes.jump[0])
        beyond = excess(claimed, middle, jump, slopes.error) * (np.abs(jump) > slopes.error)
        excesses.append(beyond.max())
        gaps.append(2 * np.abs(jump).max())
        if beyond.any() and not first:
            at, unit = beyond.argmax(), size * claim.factor
            where = f"at entry {_index(entry, point.variables[variable])}"
            first = outside(claimed[at] / unit, middle[at] / unit, jump[at] / unit, where)
    if first is None:
        return None
    return Violation(first, rms(np.array(excesses)) > GROSS_EXCESS * rms(np.array(gaps)))


def _kinked_entries(
    point: CheckPoint, variable: int, budget: Budget
) -> Iterator[tuple[int, Slopes]]:
    """A sample of them, each found by bisection."""
    rng, size = generator(variable), point.sizes[variable]
    waiting = rng.permutation(real_entries(point.variables[variable]).size)

    def is_kinked(entries: NumpyArray) -> bool:
        direction = _moving(variable, entries, size, rng.normal(size=len(entries)))
        slopes = point.one_sided(direction, budget)
        return slopes is not None and rms(slopes.jump) > MARGIN * slopes.error

    for _ in range(SAMPLED_ENTRIES):
        start, end = 0, len(waiting)
        while end - start > 1 and budget.allows_doubts:
            middle = (start + end) // 2
            start, end = (start, middle) if is_kinked(waiting[start:middle]) else (middle, end)
        if end - start != 1:
            return
        slopes = point.one_sided(_moving(variable, waiting[start:end], size, np.ones(1)), budget)
        if slopes and slopes.kinked:
            yield int(waiting[start]), slopes
        waiting = waiting[end:]


def _along_itself(
    point: CheckPoint, claim: Claim, variable: int, budget: Budget
) -> Violation | None:
    """A gradient that gives every winner of a tie the full slope is right entry by entry."""
    if claim.output_count > 1 or not (row := dense(claim.blocks[variable])[0]).any():
        return None
    gradient, size = row / rms(row), point.sizes[variable]
    everywhere, rng = np.arange(len(gradient)), generator(variable)

    def probe(values: NumpyArray) -> tuple[Direction, Slopes | None]:
        direction = _moving(variable, everywhere, size, values)
        return direction, point.one_sided(direction, budget)

    claims = []
    for direction, slopes in map(probe, (gradient, np.abs(gradient))):
        claimed = claim.along(direction)
        if not slopes or not (beyond := rms(excess(claimed, *_sides(slopes)))):
            return None
        if beyond < 2 * MIXTURE * rms(slopes.jump):
            others = (probe(rng.normal(size=len(gradient)))[1] for _ in range(8))
            if beyond < MIXTURE * np.std([each.jump.item() for each in others if each] or [np.inf]):
                return None
        middle, jump = slopes.values.item(), abs(slopes.jump.item())
        claims.append(
            f"{claimed.item():.3g}, where the one-sided slopes are "
            f"{middle - jump:.3g} and {middle + jump:.3g}"
        )
    return Violation(
        f"is no subgradient at this kink: along its own direction, it claims a slope of {claims[0]}"
    )


def _sides(slopes: Slopes) -> tuple[NumpyArray, NumpyArray, float]:
    return slopes.values[0], slopes.jump[0], slopes.error


def _moving(variable: int, entries: NumpyArray, size: float, values: NumpyArray) -> Direction:
    return [Piece(variable, entries, values, size)]


def _index(entry: int, like: NumpyArray) -> list[int]:
    entry //= 2 if like.dtype.kind == "c" else 1
    return [int(each) for each in np.unravel_index(entry, like.shape or (1,))]
