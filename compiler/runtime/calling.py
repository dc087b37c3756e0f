"""Calls a kernel's entry with NumPy's arrays, and without the GIL.

In Python, checking an array and asking for its address take over a microsecond. So machine code
reads the objects themselves, as the macros of Python's and NumPy's C interfaces do.
"""

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.allocating import allocate
from gradmark.compiler.runtime.building import (
    ADDRESS,
    LONG,
    Frame,
    Operand,
    Pointer,
    Status,
    Unit,
    assign,
    defining,
    fail_if,
    frame,
    loop,
    pass_on,
    read,
    variable,
)
from gradmark.compiler.runtime.linking import NativeFunction, object_code_of
from gradmark.compiler.runtime.memory import read_at, write_at
from gradmark.compiler.runtime.values import WORD, Value

# Offsets in bytes: in any object, in a tuple, in an array and in a dtype.
_HEADER = object.__basicsize__
_TYPE = _HEADER - 8
_LENGTH, _ITEMS = _HEADER, tuple.__basicsize__
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEADER + each for each in (0, 8, 16, 40, 48))
_LETTER, _BYTE_ORDER = _HEADER + 9, _HEADER + 10
_IS_CONTIGUOUS = 1
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


def ticket_for(
    entry: NativeFunction, scalars: bytes, inputs: Sequence[tuple[Any, tuple[int, ...]]]
) -> bytes:
    """What the launcher needs besides the arrays. Each input has a dtype and a shape."""
    words = [entry.address, id(np.ndarray), len(scalars) // 8]
    expected = []
    for dtype, shape in inputs:
        letter = 0 if dtype == np.uint64 else ord(dtype.char)  # its numbers need checking too
        expected += [letter, len(shape), *shape]
    return struct.pack("3q", *words) + scalars + struct.pack(f"{len(expected)}q", *expected)


@cache
def launcher() -> tuple[Callable[..., int], NativeFunction]:
    """The function of (inputs, others, ticket, threads), and what keeps it in memory.

    The entry gets the arrays of those two tuples. Unless the inputs are contiguous and as the
    ticket has them, the status is OTHER_INPUTS. The others are not checked.
    """
    signature = ir.FunctionType(WORD, [ADDRESS, ADDRESS, ADDRESS, LONG])
    function = ir.Function(ir.Module(), signature, "launch")
    with defining(Frame(function, Unit(may_contract=False, complaints=()))):
        _launch(*function.args[:3])
    native = NativeFunction(object_code_of(function.module), "launch")
    parameters = ctypes.py_object, ctypes.py_object, ctypes.c_char_p, ctypes.c_int64
    return ctypes.CFUNCTYPE(ctypes.c_int32, *parameters)(native.address), native


def _launch(inputs: Any, others: Any, ticket: Any) -> None:
    builder, words = frame().builder, Pointer(ticket, np.dtype(np.int64))
    entry, array_type, scalars = (read_at(words + at) for at in range(3))
    checked, unchecked = _field(inputs, _LENGTH), _field(others, _LENGTH)
    addresses, place = allocate(np.int64, checked + unchecked), variable(3 + scalars)
    for at in loop(0, checked):
        array, expected = _follow(inputs, _ITEMS + 8 * at), words + read(place)
        _expect(_field(array, _TYPE) == array_type)
        dtype, rank = _follow(array, _DTYPE), read_at(expected + 1)
        _expect(_field(dtype, _LETTER, np.uint8) == read_at(expected))
        _expect(_field(dtype, _BYTE_ORDER, np.uint8) != _SWAPPED)
        _expect(_field(array, _FLAGS, np.int32) & _IS_CONTIGUOUS != 0)
        _expect(_field(array, _RANK, np.int32) == rank)
        for axis in loop(0, rank):
            _expect(_field(_follow(array, _SHAPE), 8 * axis) == read_at(expected + 2 + axis))
        assign(place, read(place) + 2 + rank)
        write_at(addresses + at, _field(array, _DATA))
    for at in loop(0, unchecked):
        write_at(addresses + checked + at, _field(_follow(others, _ITEMS + 8 * at), _DATA))
    kind = ir.FunctionType(WORD, [ADDRESS, ADDRESS, LONG]).as_pointer()
    arguments = [addresses.llvm, (words + 3).llvm, frame().threads.llvm]
    pass_on(builder.call(builder.inttoptr(entry.llvm, kind), arguments))


def _field(holder: Any, offset: Operand, dtype: Any = np.int64) -> Value:
    place = Pointer(holder, np.dtype(np.uint8)) + offset
    return read_at(Pointer(place.llvm, np.dtype(dtype))).to(np.int64)


def _follow(holder: Any, offset: Operand) -> Any:
    return frame().builder.inttoptr(_field(holder, offset).llvm, ADDRESS)


def _expect(test: Value) -> None:
    fail_if(~test, Status.OTHER_INPUTS)
