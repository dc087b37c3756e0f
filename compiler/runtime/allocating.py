"""Arrays that last for a call: on the stack if they are small, and otherwise on the heap.

The heap is Python's raw one. That is `malloc`, needs no GIL, and shows in memory profilers.
"""

import mmap
from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.building import (
    ADDRESS,
    CACHE_LINE,
    LONG,
    VOID,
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
from gradmark.compiler.runtime.values import WORD, Value, call_function, llvm_type

# In bytes. A thread on a Mac has a stack of 512 KiB.
MAX_ARRAY_ON_STACK = 32 * 1024
MAX_ARRAYS_ON_STACK = 96 * 1024  # in one function
MAX_TINY_ARRAY = 512  # only on the stack can it become registers, so there is further room for it
ROOM_FOR_TINY_ARRAYS = 48 * 1024
MAX_ARRAY_BYTES = 2**60
MIN_BYTES_FOR_HUGE_PAGES = 4 * 2**20  # as in NumPy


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
    start = built.builder.call(_reserving_function(), [site, in_bytes.llvm])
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
    """It holds what the heap gave, and how many bytes that has room for."""
    built = frame()
    site = built.slot(LONG, 2)
    built.prologue.store(llvm_type(np.int64, 2)(None), site, align=8)
    built.on_exit.append(
        lambda: external("PyMem_RawFree", VOID, built.builder.load(site, typ=ADDRESS))
    )
    return site


def _reserving_function() -> Any:
    """Of a site and a number of bytes. It gives an address on a cache line's edge, or null."""
    module = frame().function.module
    if "reserve" in module.globals:
        return module.globals["reserve"]
    function = ir.Function(module, ir.FunctionType(ADDRESS, [ADDRESS, LONG]), "reserve")
    function.linkage = "internal"
    function.attributes.add("nounwind")
    function.return_value.add_attribute("noalias")
    builder = ir.IRBuilder(function.append_basic_block())
    site, needed = function.args[0], Value(builder, function.args[1], np.dtype(np.int64))
    room = builder.gep(site, [LONG(1)], source_etype=LONG)
    with builder.if_then((needed > needed.made(builder.load(room, typ=LONG))).llvm):
        call_function(builder, "PyMem_RawFree", VOID, builder.load(site, typ=ADDRESS))
        fresh = call_function(builder, "PyMem_RawMalloc", ADDRESS, (needed + CACHE_LINE).llvm)
        builder.store(fresh, site)
        builder.store(needed.llvm, room)
        _ask_for_huge_pages(fresh, needed)
    builder.ret(_rounded_up(builder, builder.load(site, typ=ADDRESS), CACHE_LINE))
    return function


def _ask_for_huge_pages(start: Any, size: Value) -> None:
    """`malloc` keeps no pages of a large array between calls, and huge ones come sooner."""
    builder = size.builder
    if hasattr(mmap, "MADV_HUGEPAGE"):
        is_there = size.made(builder.icmp_unsigned("!=", start, ADDRESS(None)), bool)
        with builder.if_then((is_there & (size >= MIN_BYTES_FOR_HUGE_PAGES)).llvm):
            pages = _rounded_up(builder, start, mmap.PAGESIZE), (size - mmap.PAGESIZE).llvm
            call_function(builder, "madvise", WORD, *pages, WORD(mmap.MADV_HUGEPAGE))


def _rounded_up(builder: Any, address: Any, alignment: int) -> Any:
    gap = builder.and_(builder.neg(builder.ptrtoint(address, LONG)), LONG(alignment - 1))
    return builder.gep(address, [gap], source_etype=ir.IntType(8))
