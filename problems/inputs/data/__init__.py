"""Tables of numbers from users' files. Nothing is ever unpickled."""

import os
import warnings
from pathlib import Path

import numpy as np

from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.data import arrays, text
from gradmark.problems.inputs.data.table import Data, DataError, Label


def read_data(path: str | os.PathLike[str], label: Label = None) -> Data:
    """Read a `.npy`, `.npz`, CSV or TSV file, gzipped or not, as float64 rows.

    `label` is a column to set aside: its name, or its position from 0 (-1 is the last). What else
    is set aside is told in a warning, which becomes a note on the cells. A file that cannot be
    read for certain raises a ValueError that names the row or the cause.
    """
    path = Path(path).expanduser()
    try:
        with arrays.opened(path) as file:
            kind = arrays.kind_of(file)
            data = arrays.read(file, kind, label) if kind else text.read(file, label)
        _check(data.values)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except arrays.UNREADABLE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise DataError(Diagnostic("unreadable-file", path=str(path), why=cause)) from None
    for note in data.notes:
        warnings.warn(f"{path.name}: {note}", stacklevel=2)
    return data


def _check(values: np.ndarray) -> None:
    if not values.size:
        raise DataError("it holds no numbers: give it a row for each point")
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise DataError(
            f"row {row + 1}, column {column + 1} is {values[row, column]}, a missing value: "
            f"fill it in, or drop that row"
        )
