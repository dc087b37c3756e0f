"""Other inputs of the same shapes, which show up a cached answer or a baked-in constant."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gradmark.checking.slopes.directions import TILE, is_symmetric, mirrored, rms
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.values import InputValues, NumpyArray, is_array, is_float

NUDGE = 0.02


def other_than(timed: InputValues, reseeded: InputValues | None) -> InputValues:
    """Another seed's inputs are best, since they keep any structure that a rule relies on."""
    if (
        reseeded is not None
        and _alike(timed, reseeded)
        and not all(map(np.array_equal, timed.arrays, reseeded.arrays))
    ):
        pairs = zip(timed.variables, reseeded.variables, strict=True)
        return replace(reseeded, networks=timed.networks).with_variables(
            [_nudge(new, NUDGE) if np.array_equal(old, new) else new for old, new in pairs]
        )

    variables = {id(each) for each in timed.variables}

    def moved(leaf: NumpyArray) -> NumpyArray:
        if id(leaf) in variables:
            return _nudge(leaf, NUDGE)
        if is_float(leaf) and (leaf.real % 1).any():  # whole numbers are likely labels or masks
            return _nudge(leaf, NUDGE, fill_zeros=False)
        return leaf

    return replace(timed, inputs=trees.map_leaves(moved, timed.inputs))


def _alike(one: InputValues, other: InputValues) -> bool:
    """Whether one compiled function serves both."""
    try:
        pairs = zip(
            trees.leaves(one.inputs), trees.leaves_like(one.inputs, other.inputs), strict=True
        )
    except trees.StructureError:
        return False
    return all(_leaves_alike(ours, theirs) for ours, theirs in pairs)


def _leaves_alike(one: Any, other: Any) -> bool:
    if is_array(one):
        return is_array(other) and (one.shape, one.dtype) == (other.shape, other.dtype)
    return one is other or (isinstance(one, str | int | float | complex) and one == other)


def with_symmetric_tangent(point: InputValues, is_needed: Callable[[int], bool]) -> InputValues:
    """For a function that is defined only as long as a symmetric variable stays so."""
    for variable, tangent in enumerate(point.seeds):
        if is_needed(variable):
            tangent[...] = (tangent + mirrored(tangent)) / 2**0.5
    return point


def nudged(point: InputValues, amount: float) -> InputValues:
    return point.with_variables([_nudge(array, amount) for array in point.variables])


def _nudge(array: NumpyArray, amount: float, fill_zeros: bool = True) -> NumpyArray:
    """Slightly other values, with the same signs, and symmetric if the array is."""
    if not array.size:
        return array
    tile = np.random.default_rng(array.size).uniform(0.25, 1.0, min(array.size, TILE))
    moved = np.resize((amount * tile).astype(array.dtype), array.shape)
    if array.ndim > 1 and is_symmetric(array):
        moved = np.minimum(moved, moved.swapaxes(-1, -2))
    if fill_zeros and not array.all():
        moved *= np.where(array == 0, -(rms(array) or 1.0), array)
    else:
        moved *= array
    return np.asarray(np.subtract(array, moved, out=moved))
