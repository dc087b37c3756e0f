"""Makes a problem of a loss, with a parameter `fault` that plants a mistake in its gradient.

The mistake is in the problem's own function, so the check has no correct derivative to lean on.
A loss takes its parameters and the data, and returns two terms.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradmark

Arrays = Sequence[np.ndarray]
Spoil = Callable[[Arrays], Arrays]
Loss = Callable[[dict[str, Any], dict[str, Any]], tuple[Any, Any]]
Identity = Callable[[Sequence[Any], Spoil], Sequence[Any]]  # whose backward pass calls the Spoil

_previous: list[Arrays] = []


def factor(gradients: Arrays, draw: float) -> Arrays:
    return [each * (0.5, 2.0, 1.01)[int(3 * draw)] for each in gradients]


def sign(gradients: Arrays, draw: float) -> Arrays:
    return [-each for each in gradients]


def one_array(gradients: Arrays, draw: float) -> Arrays:
    at = _one_that_is_not_zero(gradients, draw)
    return [-each if index == at else each for index, each in enumerate(gradients)]


def one_row(gradients: Arrays, draw: float) -> Arrays:
    spoiled = [each.copy() for each in gradients]
    rows = np.atleast_1d(spoiled[_one_that_is_not_zero(gradients, draw)])
    rows[_one_that_is_not_zero(rows, 1 - draw)] = 0
    return spoiled


def stale(gradients: Arrays, draw: float) -> Arrays:
    """The previous call's."""
    _previous.append([each.copy() for each in gradients])
    return _previous.pop(0) if len(_previous) > 1 else gradients


def _one_that_is_not_zero(arrays: Any, draw: float) -> int:
    """Spoiling a zero, or its round-off, would plant no fault."""
    norms = np.array([np.linalg.norm(each) for each in arrays])
    candidates = np.flatnonzero(norms > 1e-5 * norms.max())
    return int(candidates[int(draw * len(candidates))])


SPOILERS = {each.__name__: each for each in (factor, sign, one_array, one_row, stale)}
FAULTS = [*SPOILERS, "dropped_term"]


def data(rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {
        "x": rng.normal(size=(32, 8)),
        "y": rng.normal(size=32),
        "labels": rng.integers(5, size=32),
        "tokens": rng.integers(12, size=(4, 8)),
    }


def mutable(using: str, identity: Identity, **shapes: tuple[int, ...]) -> Callable[[Loss], Any]:
    def as_problem(loss: Loss) -> Any:
        def inputs(rng: np.random.Generator, fault: str = "none", seed: int = 0) -> dict[str, Any]:
            p = {name: 0.4 * rng.normal(size=shape) for name, shape in shapes.items()}
            draw = np.random.default_rng([seed, *loss.__name__.encode()]).random()
            return {"p": p, "d": data(rng), "planted": f"{fault} {draw}"}

        def function(p: dict[str, Any], d: dict[str, Any], planted: str) -> Any:
            fault, draw = planted.split()
            if spoil := SPOILERS.get(fault):
                arrays = identity([*p.values()], lambda gradients: spoil(gradients, float(draw)))
                p = dict(zip(p, arrays, strict=True))
            first, second = loss(p, d)
            if fault == "dropped_term":
                [second] = identity([second], lambda gradients: [0 * gradients[0]])
            return first + second

        return gradmark.problem(inputs, wrt="p", using=using, name=loss.__name__)(function)

    return as_problem


def layers(count: int, width: int) -> dict[str, tuple[int, ...]]:
    return {f"w{n}": (width, width) for n in range(count)} | {
        f"b{n}": (width,) for n in range(count)
    }
