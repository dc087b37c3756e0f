"""Several arrays as one real vector, in which a complex entry is its two parts side by side."""

from collections.abc import Sequence

import numpy as np

from gradmark.problems.inputs.values import NumpyArray


def real_size(array: NumpyArray) -> int:
    return array.size * (2 if array.dtype.kind == "c" else 1)


def flatten(arrays: Sequence[NumpyArray], rows: int | None = None) -> NumpyArray:
    """With `rows`, each array holds so many along its first axis, and the result is a matrix."""
    lead = () if rows is None else (rows,)
    parts = [np.reshape(array, (*lead, array.size // (rows or 1))) for array in arrays]
    parts = [
        np.ascontiguousarray(part, complex).view(float) if part.dtype.kind == "c" else part
        for part in parts
    ]
    return np.concatenate(parts, axis=-1, dtype=np.float64)


def unflatten(vector: NumpyArray, like: Sequence[NumpyArray]) -> list[NumpyArray]:
    """Of a matrix, each row."""
    pieces = np.split(vector, np.cumsum([real_size(array) for array in like])[:-1], axis=-1)
    return [
        (piece[..., ::2] + 1j * piece[..., 1::2] if array.dtype.kind == "c" else piece).reshape(
            (*vector.shape[:-1], *array.shape)
        )
        for piece, array in zip(pieces, like, strict=True)
    ]
