"""Whether second differences can be trusted, and what takes their place where they cannot."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from gradmark.checking.reference.point import CheckPoint
from gradmark.checking.slopes.differences import EPSILON, LONG_STEP, SHARP_DOUBT, SHRINK, Slopes
from gradmark.checking.slopes.directions import Direction, real_entries, rms
from gradmark.checking.slopes.gradient_changes import GradientChanges
from gradmark.problems.inputs.values import NumpyArray


def gradient_changes(point: CheckPoint) -> GradientChanges | None:
    """If they are more precise than second differences."""
    return point.kept("gradient changes", partial(_if_more_precise, point))


def hold_at_short_steps(
    point: CheckPoint, along: Sequence[Direction], found: Slopes, miss: float
) -> bool:
    """Whether second differences stay the same down to where round-off would hide the miss.

    Those that have settled on the average over many kinks do not.
    """
    noise = max(found.noise, EPSILON * found.height)
    step = min(math.sqrt(1e3 * noise / miss), LONG_STEP / SHRINK)

    def at(h: float) -> NumpyArray:
        return np.array([(point.curve(v, h) - point.curve(v, -h)) / (2 * h) for v in along])

    extrapolated = (4 * at(step) - at(2 * step)) / 3
    return rms(extrapolated - found.values) < miss / 30


def _if_more_precise(point: CheckPoint) -> GradientChanges | None:
    along = point.everywhere[:2]
    plain = point.slopes(along, "second differences", point.new_budget())
    if plain and (plain.flat or plain.doubt < SHARP_DOUBT):
        return None
    changes = GradientChanges.find(partial(_gradient_along_tangent, point), rms(point.value))
    if changes is None:
        return None
    slopes = changes.slopes(along)
    if not (slopes.decisive or slopes.flat) or (plain and plain.uncertainty < slopes.uncertainty):
        return None
    if point.held.holds_anything:
        # What the function stops moves in these differences, which is harmless if AD agrees.
        by_ad = point.slopes_by_ad(along)
        if not by_ad or rms(by_ad.values - slopes.values) > 3 * slopes.uncertainty:
            return None
    return changes


def _gradient_along_tangent(point: CheckPoint, step: float) -> list[NumpyArray] | None:
    moved = point.inputs.widened()
    for x, tangent in zip(moved.variables, point.inputs.seeds, strict=True):
        x += step * point.tangent_length * tangent.astype(x.dtype)
    outcome = point.function.derivative(moved, "gradient")
    return [real_entries(each).copy() for each in outcome.numbers] if outcome else None
