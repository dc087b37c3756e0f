"""Between arrays and vectors. Positions count numbers from an array's start, and are not checked.

A `count` says how many rows are left. Lanes beyond it repeat the first lane, so that they hold
nothing that a real row would not, and they are never written.
"""

import platform
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.allocating import temporary
from gradmark.compiler.runtime.building import (
    CACHE_LINE,
    VOID,
    Operand,
    Pointer,
    as_value,
    external,
    frame,
    from_llvm,
    known,
    loop,
)
from gradmark.compiler.runtime.lanes import REGISTER_BYTES, full_or_partial, lane_mask
from gradmark.compiler.runtime.mathematics.arithmetic import maximum
from gradmark.compiler.runtime.values import WORD, Value, llvm_type

PREFETCH_BYTES = 1024  # a block's loads come in bursts, which the processor does not foresee
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_NOT_VOLATILE = ir.IntType(1)(0)


@dataclass(frozen=True, eq=False)
class Stretch(Value):
    """A vector of an input's numbers. Nothing writes them, so they can be read again."""

    place: Pointer
    count: Operand | None


def read_at(place: Pointer, lanes: int = 0) -> Value:
    """As the array stores it."""
    kind = llvm_type(place.stored, lanes)
    return from_llvm(frame().builder.load(place.llvm, typ=kind, align=1), place.stored)


def write_at(place: Pointer, x: Value) -> None:
    x = x.to(place.stored)
    if x.is_float and x.lanes and isinstance(x.llvm, ir.SelectInstr | ir.ShuffleVector):
        # Or LLVM may make a masked store of a choice, which is ten times as slow on AMD's cores.
        x = x.intrinsic("arithmetic.fence")
    frame().builder.store(x.llvm, place.llvm, align=1)


def widened(x: Value, array: Pointer) -> Value:
    """From how the array stores it to a value's dtype."""
    return x.to(np.int64 if array.dtype.kind in "iu" else array.dtype)


def load(array: Pointer, at: Operand, lanes: int = 0, count: Operand | None = None) -> Value:
    place = array + at
    if not lanes:
        return widened(read_at(place), array)
    found = full_or_partial(
        count, lanes, lambda: read_at(place, lanes), lambda left: _read_part(place, lanes, left)
    )
    if count is not None:
        for offset in range(0, lanes * array.dtype.itemsize, CACHE_LINE):
            prefetch(place, PREFETCH_BYTES + offset)
    found = widened(found, array)
    return (
        Stretch(found.builder, found.llvm, found.dtype, place, count) if array.is_input else found
    )


def prefetch(place: Pointer, ahead: int) -> None:
    """Unlike a load, it may point past the array's end."""
    address = Pointer(place.llvm, np.dtype(np.uint8)) + ahead
    external("llvm.prefetch.p0", VOID, address, WORD(0), WORD(3), WORD(1))  # read, keep, data


def store(array: Pointer, at: Operand, x: Operand, count: Operand | None = None) -> None:
    place, value = array + at, as_value(x).to(array.stored)
    full_or_partial(
        count if value.lanes else None,
        value.lanes,
        lambda: write_at(place, value),
        lambda left: _write_part(place, value, left),
    )


def add_to(array: Pointer, at: Operand, x: Operand, count: Operand | None = None) -> None:
    place, value = array + at, as_value(x).to(array.stored)
    full_or_partial(
        count if value.lanes else None,
        value.lanes,
        lambda: write_at(place, read_at(place, value.lanes) + value),
        lambda left: _write_part(place, _read_part(place, value.lanes, left) + value, left),
    )


def _has_masked_moves(array: Pointer) -> bool:
    """Without them, LLVM would write out a branch for each lane, which is slow to compile."""
    return IS_X86 and array.dtype.itemsize >= 4


def _read_part(place: Pointer, lanes: int, count: Value) -> Value:
    first = read_at(place).spread(lanes)
    if _has_masked_moves(place):
        name, mask = f"llvm.masked.load.{first.suffix}.p0", lane_mask(count, lanes, first.dtype)
        return first.made(external(name, first.llvm.type, place, WORD(1), mask, first))
    block = temporary("tail", place.stored, lanes)
    write_at(block, first)
    for lane in loop(1, count):
        write_at(block + lane, read_at(place + lane))
    return read_at(block, lanes)


def _write_part(place: Pointer, x: Value, count: Value) -> None:
    if _has_masked_moves(place):
        mask = lane_mask(count, x.lanes, x.dtype)
        external(f"llvm.masked.store.{x.suffix}.p0", VOID, x, place, WORD(1), mask)
        return
    block = temporary("tail", place.stored, x.lanes)
    write_at(block, x)
    for lane in loop(0, count):
        write_at(place + lane, read_at(block + lane))


def fill(array: Pointer, size: Operand, x: Operand) -> None:
    value = as_value(x)
    if _is_all_zero_bits(value):
        zero = ir.IntType(8)(0)
        external("llvm.memset.p0.i64", VOID, array, zero, _bytes_of(array, size), _NOT_VOLATILE)
        return
    lanes = REGISTER_BYTES // array.dtype.itemsize
    vector = value.to(array.stored).spread(lanes)
    for at in loop(0, size, lanes):
        store(array, at, vector, as_value(size) - at)


def _is_all_zero_bits(x: Value) -> bool:
    return isinstance(x.llvm, ir.Constant) and not any(x.dtype.type(x.llvm.constant).tobytes())


def copy(array: Pointer, source: Pointer, size: Operand) -> None:
    if array is source:
        return
    if array.dtype == source.dtype:
        name = "llvm.memcpy.p0.p0.i64"
        external(name, VOID, array, source, _bytes_of(array, size), _NOT_VOLATILE)
        return
    lanes = REGISTER_BYTES // min(array.dtype.itemsize, source.dtype.itemsize)
    for at in loop(0, size, lanes):
        left = as_value(size) - at
        store(array, at, load(source, at, lanes, left), left)


def _bytes_of(array: Pointer, size: Operand) -> Any:
    count = known(size)
    if count is None:
        return maximum(size, 0) * array.dtype.itemsize
    return as_value(max(count, 0) * array.dtype.itemsize)
