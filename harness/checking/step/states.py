"""A step's state is its arrays by path. Another step may nest or name the same ones otherwise."""

from collections.abc import Mapping

import numpy as np

from gradmark.backends.operators.step import RESULT
from gradmark.checking.slopes.directions import norm
from gradmark.problems.inputs.values import NumpyArray

State = Mapping[str, NumpyArray]
SAMPLE = 64  # entries, by which an array is matched with another


def is_optimisers(path: str) -> bool:
    """Another optimiser may keep other state, and yet take the same step."""
    return path.startswith("the ") and not path.startswith(RESULT)


def origin(path: str, array: NumpyArray, inputs: State) -> NumpyArray:
    """The input that it is the new value of, or zeros if it is nearer to those."""
    if path in inputs and inputs[path].shape == array.shape:
        return inputs[path]
    zeros = np.broadcast_to(np.zeros((), array.dtype), array.shape)
    found = _nearest(array, {**inputs, "": zeros})
    return zeros if found is None else found


def counterpart(path: str, true: NumpyArray, claimed: State) -> NumpyArray | None:
    """A variant may return what the definition updates in place, or nest it otherwise."""
    own = claimed.get(path)
    returned = {key: it for key, it in claimed.items() if own is None or key.startswith(RESULT)}
    other = None if is_optimisers(path) else _nearest(true, returned)
    found = [each for each in (own, other) if each is not None and each.shape == true.shape]
    return min(found, key=lambda each: distance(each, true), default=None)


def distance(one: NumpyArray, other: NumpyArray | int) -> float:
    """Over the entries that are finite in both, as a mask may hold infinities."""
    with np.errstate(invalid="ignore"):
        return norm(np.nan_to_num(one - other, nan=0.0, posinf=0.0, neginf=0.0))


def has_new_non_finite(array: NumpyArray, before: NumpyArray) -> bool:
    return bool((~np.isfinite(array) & np.isfinite(before)).any())


def _nearest(array: NumpyArray, among: State) -> NumpyArray | None:
    stride = 1 + array.size // SAMPLE
    alike = [each for each in among.values() if each.shape == array.shape]
    return min(
        alike, key=lambda it: distance(it.flat[::stride], array.flat[::stride]), default=None
    )
