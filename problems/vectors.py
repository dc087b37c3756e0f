"""Several arrays as one real vector, in which a complex entry is its two parts side by side."""

from collections.abc import Sequence

import numpy as np

from gradmark.problems.point import Host


def real_size(array: Host) -> int:
    return array.size * (2 if array.dtype.kind == "c" else 1)


def flatten(arrays: Sequence[Host], rows: int | None = None) -> Host:
    """With `rows`, each array holds so many along its first axis, and the result is a matrix."""
    lead = () if rows is None else (rows,)
    parts = [np.reshape(array, (*lead, array.size // (rows or 1))) for array in arrays]
    parts = [
        np.ascontiguousarray(part, complex).view(float) if part.dtype.kind == "c" else part
        for part in parts
    ]
    return np.concatenate(parts, axis=-1, dtype=np.float64)


def unflatten(vector: Host, like: Sequence[Host]) -> list[Host]:
    """Of a matrix, each row."""
    pieces = np.split(vector, np.cumsum([real_size(array) for array in like])[:-1], axis=-1)
    return [
        (piece[..., ::2] + 1j * piece[..., 1::2] if array.dtype.kind == "c" else piece).reshape(
            (*vector.shape[:-1], *array.shape)
        )
        for piece, array in zip(pieces, like, strict=True)
    ]
