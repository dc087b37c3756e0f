"""How the passes of a derivative, one for each entry, are cut into chunks."""

import math

import numpy as np

from gradmark.problems.inputs.values import InputValues, NumpyArray

MAX_CHUNK = 64
NUMBERS_PER_CHUNK = 1 << 21  # a pass's temporaries are taken to be about the size of its arrays
MIN_SAMPLED_ENTRIES = 4


def default_chunk(point: InputValues) -> int:
    numbers = sum(array.size for array in point.arrays) + math.prod(point.output_shape)
    return max(1, min(MAX_CHUNK, NUMBERS_PER_CHUNK // numbers))


def _sample_size(size: int, usual_chunk: int) -> int:
    return min(size, max(MIN_SAMPLED_ENTRIES, even_width(size, usual_chunk)))


def even_width(size: int, chunk: int) -> int:
    """The narrowest chunk that needs no more chunks than `chunk` does."""
    return math.ceil(size / math.ceil(size / chunk))


def _shuffled(size: int) -> NumpyArray:
    """So that the first few entries stand for them all."""
    return np.random.default_rng(0).permutation(size)


class Chunks:
    """Rows of entries. The last is padded with unused ones: one shape needs one compilation."""

    def __init__(self, size: int, chunk: int, usual_chunk: int) -> None:
        self.size = size
        width = even_width(size, chunk)
        self.count = math.ceil(size / width)
        padding = np.arange(size, self.count * width)
        self.entries = np.concatenate([_shuffled(size), padding]).reshape(self.count, width)
        self.sampled = math.ceil(_sample_size(size, usual_chunk) / width)
