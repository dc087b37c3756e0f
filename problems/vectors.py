"""Several arrays as one real vector, in which a complex entry is its two parts side by side."""

from collections.abc import Sequence

import numpy as np

from gradmark.problems.point import Host


def real_size(array: Host) -> int:
    return array.size * (2 if array.dtype.kind == "c" else 1)


def flatten(arrays: Sequence[Host]) -> Host:
    parts = [
        np.ravel(array).astype(complex).view(float) if array.dtype.kind == "c" else np.ravel(array)
        for array in arrays
    ]
    return np.concatenate(parts, dtype=np.float64)


def unflatten(vector: Host, like: Sequence[Host]) -> list[Host]:
    pieces = np.split(vector, np.cumsum([real_size(array) for array in like])[:-1])
    return [
        (piece[::2] + 1j * piece[1::2] if array.dtype.kind == "c" else piece).reshape(array.shape)
        for piece, array in zip(pieces, like, strict=True)
    ]
