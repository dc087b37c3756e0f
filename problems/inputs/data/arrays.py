"""NumPy's own files. Their headers are read first, so that a huge one is refused at once."""

import gzip
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, cast

import numpy as np
from numpy.lib import format as npy

from gradmark.problems.inputs.data.table import (
    MAX_NUMBERS,
    Data,
    DataError,
    Label,
    label_column,
    too_large,
)
from gradmark.problems.inputs.values import NumpyArray

UNREADABLE = (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error)
_USUAL_NAMES = ("X", "x", "data")


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """By its content, whatever its name says."""
    with path.open("rb") as file:
        zipped = file.peek(2).startswith(b"\x1f\x8b")
        yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file


def kind_of(file: IO[bytes]) -> Literal["npy", "npz"] | None:
    start = file.read(6)
    file.seek(0)
    if start.startswith((b"\x80", b"PAR1", b"\x89HDF", b"\xd0\xcf")):
        raise DataError("it is a pickle or another binary format: save it as .npy or CSV")
    if start == npy.MAGIC_PREFIX:
        return "npy"
    return "npz" if start.startswith(b"PK\x03\x04") else None


def read(file: IO[bytes], kind: str, label: Label) -> Data:
    if kind == "npy":
        return _as_data(_array(file), label, [])
    with zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not names:
            raise DataError("it is a spreadsheet or a zip archive, not a .npz: save it as CSV")
        shapes = {name: _header(archive.open(f"{name}.npy"))[0] for name in names}
        chosen = _points_among(shapes, label)
        points = _array(archive.open(f"{chosen}.npy"))
        others = [name for name in names if name not in (chosen, label)]
        notes = [f"the points are {chosen}; {', '.join(others)} set aside"] if others else []
        if label not in names:
            return _as_data(points, label, notes)
        labels = _array(archive.open(f"{label}.npy")).ravel()
    if len(labels) != len(points):
        raise DataError(f"{label} has {len(labels):,} labels for {len(points):,} points")
    return Data(_as_data(points, None, notes).values, labels, notes=notes)


def _points_among(shapes: dict[str, tuple[int, ...]], label: Label) -> str:
    others = [name for name in shapes if name != label]
    tables = [name for name in others if len(shapes[name]) > 1] or others
    usual = [name for name in tables if name in _USUAL_NAMES]
    if len(tables) != 1 and len(usual) != 1:
        raise DataError(f"it holds {', '.join(shapes)}: save the points alone, or name them X")
    return (usual or tables)[0]


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    return shape, dtype


def _array(file: IO[bytes]) -> NumpyArray:
    shape, dtype = _header(file)
    if dtype.hasobject:
        raise DataError(
            "it holds pickled objects, which are never loaded: save array.astype(float)"
        )
    if (count := math.prod(shape)) * max(1, dtype.itemsize // 8) > MAX_NUMBERS:
        raise too_large(f"{count:,} numbers")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _as_data(array: NumpyArray, label: Label, notes: list[str]) -> Data:
    if array.dtype.kind not in "fiub" or not array.ndim or not array.size:
        raise DataError(f"it holds {array.dtype} of shape {array.shape}: save rows of real numbers")
    if array.ndim > 2:
        notes.append(f"each point, of shape {array.shape[1:]}, is flattened")
    values = array.reshape(len(array), -1).astype(np.float64)
    if label is None:
        return Data(values, notes=notes)
    column = label_column(label, values.shape[1], None)
    return Data(np.delete(values, column, axis=1), values[:, column], notes=notes)
