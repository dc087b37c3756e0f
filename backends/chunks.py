"""How forward mode's passes, one for each entry of the variables, are cut into chunks."""

import math

import numpy as np

from gradmark.problems.point import Host, Point
from gradmark.problems.vectors import real_size

LARGEST_CHUNK = 64
NUMBERS_A_CHUNK = 1 << 21  # a pass's temporaries are taken to be about the size of its inputs
FEWEST_SAMPLED = 4


def default_chunk(point: Point) -> int:
    numbers = sum(array.size for array in point.arrays)
    return max(1, min(LARGEST_CHUNK, NUMBERS_A_CHUNK // numbers))


def sampled_entries(point: Point) -> Host:
    """The entries that every estimate computes, whatever its chunk, so they can be checked."""
    entries = _shuffled_entries(point)
    return entries[: max(FEWEST_SAMPLED, _even_width(len(entries), default_chunk(point)))]


def _even_width(size: int, chunk: int) -> int:
    """The narrowest chunk that needs no more chunks than `chunk` does."""
    return math.ceil(size / math.ceil(size / chunk))


def _shuffled_entries(point: Point) -> Host:
    """Shuffled, so that the first few stand for them all."""
    return np.random.default_rng(0).permutation(sum(map(real_size, point.variables)))


class Chunks:
    """Rows of entries. The last is padded with unused ones: one shape needs one compilation."""

    def __init__(self, point: Point, chunk: int) -> None:
        entries = _shuffled_entries(point)
        self.size = len(entries)
        width = _even_width(self.size, chunk)
        self.count = math.ceil(self.size / width)
        padding = np.arange(self.size, self.count * width)
        self.entries = np.concatenate([entries, padding]).reshape(self.count, width)
        self.sampled = math.ceil(len(sampled_entries(point)) / width)
