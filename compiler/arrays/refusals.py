"""How tracing says that the compiler cannot take a function."""

from typing import Any, NoReturn

import numpy as np

from gradmark.compiler.arrays import dtypes, lines
from gradmark.compiler.arrays.dtypes import DType
from gradmark.compiler.errors import UnsupportedError


def refuse(what: str, line: lines.Line | None = None) -> NoReturn:
    """`line` is for a stage whose stack does not hold the user's code. A tensor has one."""
    error = UnsupportedError(
        f"numba-fused cannot fuse {what}: write it another way, or use another backend"
    )
    error.what = what
    if line:
        error.frames = [line]
    raise error


def checked(dtype: Any) -> DType:
    found: DType = np.dtype(dtype)
    if not dtypes.is_supported(found):
        refuse(f"{found} numbers")
    return found
