"""Views. Those that cut an array into pieces are made together, by `xp.unstack` or `xp.split`.

In PyTorch each slice has a gradient of the whole array's size, where all the pieces have one.
"""

import itertools
from dataclasses import replace

import numpy as np

from gradmark.backends.translation import layout
from gradmark.backends.translation.layout import Compact
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays import tensors
from gradmark.compiler.arrays.node import Tensor

MAX_SPLIT = 16  # pieces


def _view(writer: Writer, x: Tensor) -> Compact:
    source = writer.form(x.args[0])
    axes = [x.detail[axis][0] for axis in source.changing if x.detail[axis][0] is not None]
    if len(axes) > len({*axes}):
        return writer.form(_diagonal(x))
    piece = layout.piece_of(x)
    if piece and piece.axis in source.axes and x.moves and source.value.array is None:
        cut = _unstacked if piece.length is None else _split
        found = cut(writer, x, source, piece)
        if found is not None:
            return found
    return layout.viewed(writer.code, source, x.shape, x.detail)


def _diagonal(x: Tensor) -> Tensor:
    indices = []
    for axis, start, step in x.detail:
        if axis is None:
            indices.append(tensors.broadcast_to(start, x.shape))
        else:
            positions = tensors.as_tensor(start + step * np.arange(x.shape[axis]))
            indices.append(tensors.placed(positions, x.shape, [axis]))
    return tensors.gather(x.args[0], indices)


def _unstacked(writer: Writer, x: Tensor, source: Compact, piece: layout.Piece) -> Compact | None:
    """If most positions along that axis are picked."""
    code, [array], at = writer.code, x.args, source.axes.index(piece.axis)
    if 2 * len(writer.pieces[array, piece.axis, True]) <= array.shape[piece.axis]:
        return None
    rows = code.value(f"xp.unstack({{0}}, axis={at})", source.value)
    others = (*source.axes[:at], *source.axes[at + 1 :])
    row = replace(source, value=code.item(rows, piece.start), axes=others)
    return layout.viewed(code, row, x.shape, x.detail)


def _split(writer: Writer, x: Tensor, source: Compact, piece: layout.Piece) -> Compact | None:
    """If the slices along that axis cover it once."""
    code, [array], at = writer.code, x.args, source.axes.index(piece.axis)
    if len(writer.pieces[array, piece.axis, False]) > MAX_SPLIT:
        return None
    pieces = sorted(writer.pieces[array, piece.axis, False])
    starts = [each.start for each in pieces]
    ends = [*itertools.accumulate(each.length or 0 for each in pieces)]
    if [*starts, array.shape[piece.axis]] != [0, *ends]:
        return None
    parts = code.value(f"xp.split({{0}}, {starts[1:]}, {at})", source.value)
    shape = [*array.shape]
    shape[piece.axis] = piece.length
    part = replace(source, value=code.item(parts, pieces.index(piece)), shape=tuple(shape))
    return layout.viewed(code, part, x.shape, [(axis, 0, 1) for axis, _, _ in x.detail])


WRITERS: dict[str, Write] = {"view": _view}
