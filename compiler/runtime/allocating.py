"""Arrays that last for a call: on the stack if they are small, and otherwise on the heap."""

from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.building import (
    ADDRESS,
    CACHE_LINE,
    LONG,
    Operand,
    Pointer,
    Status,
    as_value,
    external,
    fail_if,
    frame,
    from_llvm,
    known,
)
from gradmark.compiler.runtime.values import Value, llvm_type

# In bytes. A thread on a Mac has a stack of 512 KiB.
MAX_ARRAY_ON_STACK = 32 * 1024
MAX_ARRAYS_ON_STACK = 96 * 1024  # in one function
MAX_TINY_ARRAY = 512  # only on the stack can it become registers, so there is further room for it
ROOM_FOR_TINY_ARRAYS = 48 * 1024
MAX_ARRAY_BYTES = 2**60
RESIZE = "gradmark_resize"  # the function of `heap.py`, of which a process has one copy
SITE_WORDS = 3


def allocate(dtype: Any, size: Operand) -> Pointer:
    """Inside a loop, each pass gets the same memory, unless it needs more."""
    built, dtype, count = frame(), np.dtype(dtype), known(size)
    if count is not None:
        needed = max(count, 1) * dtype.itemsize
        room = MAX_ARRAYS_ON_STACK - built.stack_bytes
        if needed <= MAX_TINY_ARRAY:
            room += ROOM_FOR_TINY_ARRAYS
        if needed <= min(MAX_ARRAY_ON_STACK, room):
            return _on_the_stack(dtype, max(count, 1))
    site, wanted = _heap_site(), as_value(size)
    fail_if(wanted > MAX_ARRAY_BYTES // dtype.itemsize, Status.NO_MEMORY)
    in_bytes = (wanted > 0).where(wanted, 1) * dtype.itemsize
    start = _resized(site, in_bytes)
    is_missing = built.builder.icmp_unsigned("==", start, ADDRESS(None))
    fail_if(from_llvm(is_missing, bool), Status.NO_MEMORY)
    return Pointer(start, dtype)


def temporary(role: str, dtype: Any, size: int) -> Pointer:
    """For use within one instruction. All that ask for the same one share it."""
    shared, key = frame().temporaries, (role, np.dtype(dtype), size)
    if size * np.dtype(dtype).itemsize > MAX_ARRAY_ON_STACK:
        return allocate(dtype, size)
    if key not in shared:
        shared[key] = _on_the_stack(np.dtype(dtype), size)
    return shared[key]


def _on_the_stack(dtype: np.dtype[Any], size: int) -> Pointer:
    needed = size * dtype.itemsize
    frame().stack_bytes += needed
    element = llvm_type(np.uint8 if dtype.kind == "b" else dtype)
    alignment = min(CACHE_LINE, 1 << (needed - 1).bit_length())
    return Pointer(frame().slot(element, size, alignment), dtype)


def _heap_site() -> Any:
    """It holds one block of the heap's at a time, and gives that up when the function ends."""
    built = frame()
    site = built.slot(LONG, SITE_WORDS)
    built.prologue.store(ir.ArrayType(LONG, SITE_WORDS)(None), site, align=8)
    built.on_exit.append(lambda: _resized(site, as_value(0)))
    return site


def _resized(site: Any, size: Value) -> Any:
    """An address on a cache line's edge with room for so many bytes, or null. Zero frees it."""
    start = external(RESIZE, ADDRESS, site, size)
    start.callee.return_value.add_attribute("noalias")
    return start
