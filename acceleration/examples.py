"""Numbers to check a kernel with, where a call is only being traced and so has none."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def like(examples: Sequence[Any], specs: Sequence[Any]) -> list[Any]:
    """Arrays of the shapes and dtypes of `specs`.

    Each repeats the numbers of the example at its position, if there is one of the same kind.
    """
    rng = np.random.default_rng(0)
    arrays = []
    for at, spec in enumerate(specs):
        shape, dtype = tuple(spec.shape), np.dtype(spec.dtype)
        example = examples[at] if at < len(examples) else None
        if example is not None and np.size(example) and _kind(example.dtype) == _kind(dtype):
            arrays.append(np.array(_repeated(np.asarray(example), shape), dtype))
        elif dtype.kind == "f":
            arrays.append(np.asarray(rng.uniform(0.1, 0.9, shape), dtype))  # within most domains
        else:
            arrays.append(np.full(shape, dtype.kind == "b", dtype))
    return arrays


def _kind(dtype: Any) -> str:
    return str(np.dtype(dtype).kind).replace("u", "i")


def _repeated(example: Any, shape: tuple[int, ...]) -> Any:
    """Along each axis, so that a row stays a row."""
    if example.ndim > len(shape):
        return np.resize(example, shape)
    example = np.expand_dims(example, tuple(range(len(shape) - example.ndim)))
    return example[np.ix_(*(np.arange(n) % m for n, m in zip(shape, example.shape, strict=True)))]
