"""The memory of kernels' larger arrays, some of which is kept from one call for the next.

It comes from Python's raw heap. That is `malloc`, needs no GIL, and shows in memory profilers.
But `malloc` hands large blocks back to the system, and to fault their pages in again can take
longer than the kernel. So freed blocks wait on shelves, one for each power of two. A block changes
hands by one atomic instruction, which is safe from any thread and after a fork.
"""

import mmap
import os
from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.allocating import RESIZE, SITE_WORDS
from gradmark.compiler.runtime.building import (
    ADDRESS,
    CACHE_LINE,
    LONG,
    VOID,
    Frame,
    Operand,
    Pointer,
    Unit,
    as_value,
    assign,
    defining,
    external,
    frame,
    from_llvm,
    loop,
    only_if,
    read,
    repeat,
    variable,
)
from gradmark.compiler.runtime.memory import read_at, write_at
from gradmark.compiler.runtime.values import WORD, Value

FREE_KEPT = "gradmark_free_kept"
MIN_KEPT_BYTES = 32 * 1024  # in one block
MAX_KEPT_BYTES = 256 * 2**20  # in all
BLOCKS_PER_SHELF = 64
MIN_BYTES_FOR_HUGE_PAGES = 4 * 2**20  # as in NumPy
# Large blocks all lie alike in their pages, where their arrays would compete for the same places in
# the cache. So each array starts up to so many cache lines in.
MAX_STAGGER = 61
_SHELVES = MAX_KEPT_BYTES.bit_length()
_BLOCK, _ROOM, _START = range(SITE_WORDS)


def heap_module() -> Any:
    """Its functions are RESIZE, which `allocating.py` describes, and FREE_KEPT."""
    # Whoever has told `malloc` when to hand memory back gets just that. gradmark's workers have.
    limit = 0 if "MALLOC_TRIM_THRESHOLD_" in os.environ else MAX_KEPT_BYTES
    module, unit = ir.Module(), Unit(may_contract=False, complaints=())
    table = ir.ArrayType(LONG, 1 + _SHELVES * BLOCKS_PER_SHELF)  # the bytes kept, then the shelves
    kept = ir.GlobalVariable(module, table, "kept")
    kept.linkage, kept.initializer = "internal", table(None)
    kept.type = ADDRESS
    ir.Function(module, ir.FunctionType(WORD, [LONG]), FREE_KEPT)
    with defining(Frame(module.globals[FREE_KEPT], unit)):
        _empty_shelves()
    change = ir.Function(module, ir.FunctionType(WORD, [ADDRESS, LONG]), "change")
    change.linkage = "internal"
    with defining(Frame(change, unit)):
        site, needed = change.args
        _change_site(Pointer(site, np.dtype(np.int64)), from_llvm(needed, np.int64), limit)
    resize = ir.Function(module, ir.FunctionType(ADDRESS, [ADDRESS, LONG]), RESIZE)
    builder = ir.IRBuilder(resize.append_basic_block())
    builder.call(change, resize.args)
    start = builder.gep(resize.args[0], [LONG(_START)], source_etype=LONG)
    builder.ret(builder.load(start, typ=ADDRESS))
    return module


def _change_site(site: Pointer, needed: Value, limit: int) -> None:
    def is_kept(size: Value) -> Value:
        return (size >= MIN_KEPT_BYTES) & (size <= limit)

    block, room = read_at(site + _BLOCK), read_at(site + _ROOM)
    with only_if((needed == 0) | (needed > room)):
        with only_if(block != 0):
            left = variable(block)
            with only_if(is_kept(room)):
                assign(left, _shelve(block, room, limit))
            _free_block(read(left))
        found, size = variable(0), variable(needed)
        with only_if(is_kept(needed)):
            assign(size, as_value(1) << _shelf_for(needed))
            assign(found, _take_from_shelf(read(size)))
        with only_if((read(found) == 0) & (needed > 0)):
            assign(found, _new_block(read(size)))
        stagger = _staggered(read(found), read(size))
        write_at(site + _BLOCK, read(found))
        write_at(site + _ROOM, (read(found) == 0).where(0, read(size)))
        write_at(site + _START, (read(found) + stagger + CACHE_LINE - 1) & -CACHE_LINE)


def _staggered(block: Value, room: Value) -> Value:
    page = block / mmap.PAGESIZE
    lines = page - page / MAX_STAGGER * MAX_STAGGER
    return (room >= MIN_KEPT_BYTES).where(lines * CACHE_LINE, 0)


def _new_block(room: Value) -> Value:
    """Zero if there is no memory."""
    spare = (room >= MIN_KEPT_BYTES).where(MAX_STAGGER * CACHE_LINE, CACHE_LINE)
    block = from_llvm(external("PyMem_RawMalloc", LONG, room + spare), np.int64)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with only_if((block != 0) & (room >= MIN_BYTES_FOR_HUGE_PAGES)):
            first_page = (block + mmap.PAGESIZE - 1) & -mmap.PAGESIZE
            external("madvise", WORD, first_page, room - mmap.PAGESIZE, WORD(mmap.MADV_HUGEPAGE))
    return block


def _free_block(block: Value) -> None:
    external("PyMem_RawFree", VOID, block)


def _shelf_for(size: Value) -> Value:
    """The least power of two that is as large."""
    zeros = external("llvm.ctlz.i64", LONG, size - 1, ir.IntType(1)(0))
    return 64 - from_llvm(zeros, np.int64)


def _take_from_shelf(room: Value) -> Value:
    """A block, or zero."""
    found, at = variable(0), variable(0)
    with repeat() as stop_unless:
        stop_unless((read(found) == 0) & (read(at) < BLOCKS_PER_SHELF))
        assign(found, _take_from_place(_shelf_for(room), read(at)))
        assign(at, read(at) + 1)
    return read(found)


def _take_from_place(shelf: Value, at: Value) -> Value:
    builder, place, found = frame().builder, _place_on(shelf, at), variable(0)
    is_filled = from_llvm(builder.load_atomic(place, "monotonic", 8, typ=LONG), np.int64) != 0
    with only_if(is_filled):
        assign(found, from_llvm(builder.atomic_rmw("xchg", place, LONG(0), "acquire"), np.int64))
        with only_if(read(found) != 0):
            _count_kept(-(as_value(1) << shelf))
    return read(found)


def _shelve(block: Value, room: Value, limit: int) -> Value:
    """Zero, or the block again if it is not kept. At the limit, all older blocks make way."""
    builder, left, at = frame().builder, variable(block), variable(0)
    with only_if(_count_kept(room) > limit):
        builder.call(builder.module.globals[FREE_KEPT], [LONG(0)])
    with repeat() as stop_unless:
        stop_unless((read(left) != 0) & (read(at) < BLOCKS_PER_SHELF))
        place = _place_on(_shelf_for(room), read(at))
        swap = builder.cmpxchg(place, LONG(0), block.llvm, "release", "monotonic")
        assign(left, from_llvm(builder.extract_value(swap, 1), bool).where(0, block))
        assign(at, read(at) + 1)
    with only_if(read(left) != 0):
        _count_kept(-room)
    return read(left)


def _empty_shelves() -> None:
    for shelf in loop(0, _SHELVES):
        for at in loop(0, BLOCKS_PER_SHELF):
            _free_block(_take_from_place(shelf, at))


def _place_on(shelf: Value, at: Operand) -> Any:
    table = Pointer(frame().function.module.globals["kept"], np.dtype(np.int64))
    return (table + (1 + shelf * BLOCKS_PER_SHELF + at)).llvm


def _count_kept(change: Value) -> Value:
    """The new total, in bytes."""
    builder = frame().builder
    before = builder.atomic_rmw("add", builder.module.globals["kept"], change.llvm, "monotonic")
    return from_llvm(before, np.int64) + change
