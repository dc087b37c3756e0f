"""Gathers, as slices, as `xp.take` along one axis, or as the rows that a loop hands to its body."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradmark.backends.translation import clamps, layout, tables
from gradmark.backends.translation.code import MAX_FOLDED
from gradmark.backends.translation.layout import Compact
from gradmark.backends.translation.writer import Write, Writer
from gradmark.compiler.arrays import dtypes, tensors
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import Cut, cast, iota, placed

MAX_READ_AHEAD = 2**22  # entries, of a table of all steps' reads that is larger than its source


def slices_among(
    writer: Writer, lengths: Sequence[int], indices: Mapping[int, Tensor]
) -> dict[int, Cut]:
    """For each index that is a number, or counts along an axis that no other changes with."""
    forms = {axis: writer.form(index) for axis, index in indices.items()}
    uses = Counter(axis for each in forms.values() for axis in each.changing)
    cuts: dict[int, Cut] = {}
    for axis, form in forms.items():
        counted = tables.progression(form)
        if counted is None or any(uses[each] > 1 for each in form.changing):
            continue
        least, most = clamps.bounds(writer, indices[axis])
        if least >= 0 and most < lengths[axis]:
            cuts[axis] = (form.changing[0] if form.changing else None, *counted)
    return cuts


def flat_index(writer: Writer, indices: Sequence[Tensor], lengths: Sequence[int]) -> Tensor:
    """Into those axes, made one. It is negative if the first is, and out of range if any is."""
    flat, tests = indices[0], []
    for given, length in zip(indices[1:], lengths[1:], strict=True):
        index, (least, most) = from_the_start(writer, given, length), clamps.bounds(writer, given)
        if least < -length:
            tests.append(index >= 0)
        if most >= length:
            tests.append(index < length)
        flat = cast(flat, dtypes.INT64) * length + index
    for test in tests:
        flat = where(test, flat, math.prod(lengths))
    return flat


def from_the_start(writer: Writer, given: Tensor, length: int) -> Tensor:
    index = cast(given, dtypes.INT64)
    return (
        index if clamps.bounds(writer, given)[0] >= 0 else where(index < 0, index + length, index)
    )


def _gather(writer: Writer, x: Tensor) -> Compact:
    array, *given = x.args
    if not array.size:  # in a loop of no steps
        return writer.form(tensors.broadcast_to(cast(0, x.dtype), x.shape))
    source = writer.form(array)
    indices = {axis: given[axis] for axis in sorted(source.changing)}
    ahead = _read_ahead(writer, x, indices)
    if ahead is not None:
        return ahead
    cuts = slices_among(writer, array.shape, indices)
    # The axes that are left go after those of the result, until they are indexed.
    left = [axis for axis in source.changing if axis not in cuts]
    places = tuple(range(x.ndim, x.ndim + len(left)))
    cuts |= {axis: (place, 0, 1) for axis, place in zip(left, places, strict=True)}
    lengths = [array.shape[axis] for axis in left]
    all_cuts = [cuts.get(axis, (None, 0, 1)) for axis in range(array.ndim)]
    source = layout.viewed(writer.code, source, (*x.shape, *lengths), all_cuts)
    joint = {}
    for axis, place in zip(left, places, strict=True):
        index = clamps.trusted(writer, x, given[axis], array.shape[axis])
        if writer.form(index).changing:
            joint[place] = index
        else:  # one number
            source = _taken(writer, source, (place,), index)
    if joint:
        index = flat_index(writer, [*joint.values()], [source.shape[it] for it in joint])
        source = _taken(writer, source, tuple(joint), index)
    return replace(source, shape=x.shape)


def _taken(writer: Writer, source: Compact, places: tuple[int, ...], index: Tensor) -> Compact:
    """Along the source's axes at those places, as if they were one."""
    code, first = writer.code, source.axes.index(places[0])
    before = source.axes[:first]
    after = tuple(axis for axis in source.axes[first:] if axis not in places)
    value = layout.arranged(code, source, (*before, *places, *after))
    outer, merged, inner = (layout.lengths_of(it, source.shape) for it in (before, places, after))
    value = layout.reshaped(
        code, value, (*outer, *merged, *inner), (*outer, math.prod(merged), *inner)
    )
    rows = writer.cast(writer.form(index), layout.held_as(writer.form(index).dtype))
    own = tuple(rows.changing)
    axes = (*before, *own, *after)
    size = math.prod(layout.lengths_of(axes, source.shape))
    is_small = size <= max(MAX_FOLDED, math.prod(source.lengths))
    make = code.rearranged if is_small else code.value
    taken = make(f"xp.take({{0}}, {{1}}, {first})", value, layout.arranged(code, rows, own))
    return replace(source, value=taken, axes=axes)


def _read_ahead(writer: Writer, x: Tensor, indices: Mapping[int, Tensor]) -> Compact | None:
    """What each step reads of an array from outside its loop is read for all the steps at once.

    Otherwise each step's gradient would be as large as the whole array.
    """
    array = x.args[0]
    forms = {axis: writer.form(index) for axis, index in indices.items()}
    steps = {  # None for a constant
        axis: writer.rows[form.value].step if form.value in writer.rows else None
        for axis, form in forms.items()
        if _is_known_ahead(writer, form, array.shape[axis])
    }
    outside = [
        it for it in steps.values() if it is not None and array.open_steps <= writer.around[it]
    ]
    if not outside:
        return None
    step = min(outside, key=lambda it: len(writer.around[it]))
    own = [axis for axis, its in steps.items() if its is step or its is None]
    if len(own) == len(indices):
        return _for_all_steps(writer, array, forms, step, x.shape)

    # Its row is read ahead, and the other indices are applied to that.
    picked = [it for it in own if steps[it] is step and not forms[it].changing]
    if not picked:
        return None
    others = [axis for axis in range(array.ndim) if axis not in picked]
    shape = tuple(array.shape[axis] for axis in others)
    forms = {axis: replace(forms[axis], shape=shape) for axis in picked}
    for place, axis in enumerate(others):
        forms[axis] = writer.form(placed(iota(shape[place]), shape, [place]))
    row = _for_all_steps(writer, array, forms, step, shape)
    if row is None:
        return None
    rest = tensors.gather(
        writer.tensor(row, x.dtype, array, step), [x.args[1 + it] for it in others]
    )
    found = writer.form(rest)
    if rest in writer.trusted:
        writer.trusted[x] = writer.trusted[rest]
    return found


def _is_known_ahead(writer: Writer, index: Compact, length: int) -> bool:
    """A known index that is out of range is left to the step that has it, which may not run."""
    table = tables.table_of(writer, index)
    if table is not None:
        return bool(-length <= table.rows.min() and table.rows.max() < length)
    return index.value in writer.rows and writer.rows[index.value].step in writer.lengths


def _for_all_steps(
    writer: Writer,
    array: Tensor,
    indices: Mapping[int, Compact],
    step: Tensor,
    shape: layout.Shape,
) -> Compact | None:
    whole_shape = (writer.lengths[step], *shape)
    if math.prod(whole_shape) > max(MAX_READ_AHEAD, array.size):
        return None
    wholes = [tensors.broadcast_to(0, whole_shape)] * array.ndim
    for axis, index in indices.items():
        whole = tables.with_steps(writer, index, whole_shape[0])
        wholes[axis] = writer.tensor(whole, dtypes.INT64)
    return tables.at_step(writer, writer.form(tensors.gather(array, wholes)), step)


def _strict_index(writer: Writer, x: Tensor) -> Compact:
    [index], [length] = x.args, x.detail
    if clamps.bounds(writer, index)[0] >= 0:
        return writer.form(index)
    return writer.form(where(index < 0, length, cast(index, dtypes.INT64)))


WRITERS: dict[str, Write] = {"gather": _gather, "strict_index": _strict_index}
