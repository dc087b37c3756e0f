"""The check of a kernel against the framework, at the given arrays and at nearby ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradmark.compiler.errors import ExplainedError

Arrays = Sequence[Any]
Evaluate = Callable[[Arrays], tuple[Arrays, Arrays]]  # gives the outputs, and the gradients

NEARBY_POINTS = 2
STEPS = (1e-2, 1e-2, 1e-3, 1e-4, 1e-6)  # relative; smaller ones stay within a narrow domain
NUDGES = 3
NOISE_FACTOR = 10


class Tolerance(NamedTuple):
    epsilon: float
    usual: float  # of a result's norm
    largest: float  # even if round-off alone moves the framework's result as far


SINGLE = Tolerance(float(np.finfo(np.float32).eps), 5e-5, 1e-2)
DOUBLE = Tolerance(float(np.finfo(np.float64).eps), 1e-10, 1e-6)


class DisagreementError(ExplainedError):
    """The kernel cannot be trusted."""


@dataclass(frozen=True)
class _Point:
    where: str
    arrays: Arrays
    outputs: Arrays  # the framework's
    gradients: Arrays

    @property
    def results(self) -> list[Any]:
        return [*self.outputs, *self.gradients]

    @property
    def is_finite(self) -> bool:
        """An auxiliary output may well hold infinities."""
        return all(np.isfinite(each).all() for each in self.gradients or self.outputs[:1])


class Check:
    def __init__(
        self, original: Evaluate, variables: Sequence[int], names: Sequence[str], has_float32: bool
    ) -> None:
        """`variables` are positions among the arrays, and `names` are theirs."""
        self._original, self._variables, self._names = original, variables, names
        self._has_float32 = has_float32
        self._rng = np.random.default_rng(0)

    def error_of(self, candidate: Evaluate, arrays: Arrays) -> float:
        """The largest relative one. It raises DisagreementError if round-off cannot explain it."""
        with np.errstate(all="ignore"):
            given = _Point("the given arguments", arrays, *self._original(arrays))
            points = [given, *self._nearby(arrays)]
            if not any(point.is_finite for point in points):
                raise DisagreementError(
                    "the function's own gradient is not finite at the given arguments or near "
                    "them, so a kernel cannot be checked"
                )
            is_single = any(each.dtype == np.float32 for each in (*arrays, *given.results))
            tolerance = SINGLE if is_single or self._has_float32 else DOUBLE
            sizes = np.max([_sizes(point) for point in points], axis=0)
            return max(self._error_at(point, candidate, tolerance, sizes) for point in points)

    def _nearby(self, arrays: Arrays) -> Iterator[_Point]:
        found = 0
        for step in STEPS if self._movable(arrays) else ():
            point = self._moved(arrays, step)
            if point and point.is_finite:
                yield point
                found += 1
                if found == NEARBY_POINTS:
                    return

    def _movable(self, arrays: Arrays) -> Sequence[int]:
        return self._variables or [at for at, it in enumerate(arrays) if it.dtype.kind == "f"]

    def _moved(self, arrays: Arrays, step: float) -> _Point | None:
        """None if the function raises there, as a distribution does outside its support."""
        moved = [*arrays]
        for at in self._movable(arrays):
            x = arrays[at]
            scale = np.abs(x) + (_norm(x) / np.sqrt(max(x.size, 1)) or 1.0) / 10
            change = step * np.where(np.isfinite(x), scale, 0) * self._rng.normal(size=x.shape)
            moved[at] = np.asarray(x + change, x.dtype)
        with suppress(Exception):
            return _Point("nearby arguments", moved, *self._original(moved))
        return None

    def _error_at(
        self, point: _Point, candidate: Evaluate, tolerance: Tolerance, sizes: Any
    ) -> float:
        outputs, gradients = candidate(point.arrays)
        errors, noise = [0.0], None
        pairs = zip(point.results, [*outputs, *gradients], strict=True)
        for at, (theirs, ours) in enumerate(pairs):
            what = self._name_of(at, point)
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                raise DisagreementError(f"the kernel gives {what} another shape or dtype")
            if not _are_alike_where_exact(ours, theirs):
                kind = "NaNs or infinities" if theirs.dtype.kind == "f" else "numbers"
                raise DisagreementError(f"at {point.where}, the kernel has other {kind} in {what}")
            distance, norm = _distance(ours, theirs), _norm(theirs)
            if distance <= tolerance.usual * norm:
                errors.append(distance / norm if norm else 0.0)
                continue
            # The result may be what is left of a cancellation, as a gradient is at an optimum.
            noise = noise or self._noise(point, tolerance)
            error = distance / sizes[at] if sizes[at] else np.inf
            if distance > NOISE_FACTOR * noise[at]:
                raise DisagreementError(
                    f"at {point.where}, the kernel's result for {what} differs from the "
                    f"framework's by {distance / max(norm, distance):.1e} of its size"
                )
            if error > tolerance.largest:
                raise DisagreementError(f"round-off alone changes {what} too much to check it")
            errors.append(float(error))
        return max(errors)

    def _noise(self, point: _Point, tolerance: Tolerance) -> list[float]:
        """How far each of the framework's results moves with the last digits of the variables."""
        nudged = [self._moved(point.arrays, 4 * tolerance.epsilon) for _ in range(NUDGES)]
        return [
            max((_distance(other.results[at], result) for other in nudged if other), default=0.0)
            for at, result in enumerate(point.results)
        ]

    def _name_of(self, at: int, point: _Point) -> str:
        variable = at - len(point.outputs)
        if variable < 0:
            return "an auxiliary output" if at else "the value"
        if variable < len(self._names):
            return f"the gradient for {self._names[variable]}"
        return "the gradient"


def _sizes(point: _Point) -> list[float]:
    """Each array of the gradient is given the size of the whole."""
    whole = float(np.hypot.reduce([0.0, *map(_norm, point.gradients)]))
    return [*map(_norm, point.outputs), *(whole for _ in point.gradients)]


def _are_alike_where_exact(ours: Any, theirs: Any) -> bool:
    if theirs.dtype.kind != "f":
        return bool(np.array_equal(ours, theirs))
    return bool(np.array_equal(np.isfinite(ours), np.isfinite(theirs)))


def _distance(one: Any, other: Any) -> float:
    return _norm(np.asarray(one, np.float64) - other)


def _norm(x: Any) -> float:
    """Of the finite entries, and without overflow."""
    entries = np.abs(np.asarray(x, np.float64)[np.isfinite(x)])
    largest = entries.max(initial=0.0)
    return float(largest * np.sqrt(np.sum((entries / largest) ** 2))) if largest else 0.0
