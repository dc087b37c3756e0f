"""Directions in which to move a function's variables, held in little memory however large."""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from gradmark.problems.inputs.values import NumpyArray

TILE = 65_521  # a prime, so that no array's rows line up with it

# How far an entry moves: by its array's rms, by its own size, by 1, or with its mirror image.
Scale = Literal["rms", "entrywise", "unit", "symmetric"]


class Piece(NamedTuple):
    """Some real entries of one variable, which move by `factor * values`."""

    variable: int
    entries: slice | NumpyArray
    values: NumpyArray
    factor: float = 1.0


Direction = list[Piece]


def generator(*key: int) -> np.random.Generator:
    """Its draws are unlike those of any plain seed, which may have made the inputs."""
    return np.random.default_rng(np.random.SeedSequence(0, spawn_key=(TILE, *key)))


def rms(values: NumpyArray) -> float:
    return norm(values) / math.sqrt(max(1, np.size(values)))


def norm(values: NumpyArray) -> float:
    """The 2-norm, in float64, with neither a large copy nor an overflow."""
    flat, total = np.ravel(values, "K"), 0.0
    for entries in tiles(flat.size):
        sizes = np.abs(flat[entries]).astype(np.float64, copy=False)
        peak = float(sizes.max())
        if 0 < peak < math.inf:
            sizes /= peak
            peak *= math.sqrt(sizes @ sizes)
        total = math.hypot(total, peak)
    return total


def summed_up(value: NumpyArray) -> float:
    """A scalar itself, and a vector's 2-norm."""
    return float(value.item()) if value.size == 1 else norm(value)


def tiles(size: int) -> list[slice]:
    return [slice(start, min(size, start + TILE)) for start in range(0, size, TILE)]


def real_entries(array: NumpyArray) -> NumpyArray:
    """In one dimension, with a complex entry as two. It is a view if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(array.real.dtype)


def mirrored(array: NumpyArray) -> NumpyArray:
    return array.swapaxes(-1, -2).conj()


def is_symmetric(array: NumpyArray) -> bool:
    """Or Hermitian; up to round-off."""
    if array.ndim < 2 or not 1 < array.shape[-1] == array.shape[-2]:
        return False
    return norm(array - mirrored(array)) <= 100 * float(np.finfo(array.dtype).eps) * norm(array)


def at_random(
    variable: int, x: NumpyArray, count: int, scale: Scale, factor: float, only: NumpyArray | None
) -> list[Direction]:
    """For the variable `x`, or `only` those entries of it. Tiles repeat, with random signs."""
    flat, where = real_entries(x), slice(None) if only is None else only
    if scale == "symmetric":
        squares = (_symmetric(x, generator(variable, seed)) for seed in range(count))
        return [[Piece(variable, where, each[where], factor)] for each in squares]
    parts: list[slice | NumpyArray] = [*tiles(flat.size)] if only is None else [only]
    length = min(flat.size, TILE) if only is None else len(only)

    def piece(entries: slice | NumpyArray, values: NumpyArray, sign: float) -> Piece:
        here = flat[entries]
        moves = values[: len(here)]
        if scale == "entrywise":
            moves = moves * np.abs(here)
        return Piece(variable, entries, moves, sign * factor)

    return [
        [piece(entries, values, sign) for entries, sign in zip(parts, signs, strict=True)]
        for values, signs in zip(*_drawn_tiles(variable, count, length, len(parts)), strict=True)
    ]


def _symmetric(like: NumpyArray, rng: np.random.Generator) -> NumpyArray:
    drawn = rng.normal(size=real_entries(like).size)
    square = drawn.view(np.result_type(like, float)).reshape(like.shape)
    return real_entries((square + mirrored(square)) / math.sqrt(2))


@lru_cache(maxsize=256)
def _drawn_tiles(
    variable: int, count: int, size: int, copies: int
) -> tuple[NumpyArray, list[list[float]]]:
    """For each direction, a tile and the signs of its copies.

    Over the directions, each entry's moves have an rms of exactly one. So few Gaussian draws are
    often all small, and a fault in that entry would then go unseen at any inputs.
    """
    rngs = [generator(variable, seed) for seed in range(count)]
    values = np.array([rng.normal(size=size) for rng in rngs])
    values /= np.sqrt(np.mean(values**2, axis=0))
    return values, [rng.choice([-1.0, 1.0], copies).tolist() for rng in rngs]


def along(arrays: list[NumpyArray], factor: float = 1.0) -> Direction:
    """The direction that has an array for each variable."""
    return [
        Piece(variable, entries, flat[entries], factor)
        for variable, flat in enumerate(map(real_entries, arrays))
        for entries in tiles(flat.size)
    ]
