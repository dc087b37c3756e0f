"""Sharing a loop's rows among threads.

Each call starts threads of its own and waits for them, which takes some tens of microseconds.
Nothing outlives the call, so it is safe after a fork, and from several threads at once.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.allocating import allocate
from gradmark.compiler.runtime.building import (
    ADDRESS,
    CACHE_LINE,
    LONG,
    Operand,
    Pointer,
    as_arguments,
    as_value,
    assign,
    call,
    either,
    external,
    frame,
    from_llvm,
    function_for,
    loop,
    only_if,
    pass_on,
    read,
    variable,
)
from gradmark.compiler.runtime.lanes import REGISTER_BYTES
from gradmark.compiler.runtime.mathematics.arithmetic import maximum, minimum
from gradmark.compiler.runtime.memory import add_to, fill, load, read_at, write_at
from gradmark.compiler.runtime.values import WORD, Value

MIN_WORK_PER_THREAD = 100_000  # plain passes of an innermost loop; fewer do not pay for starting it
MIN_ADDED_PER_THREAD = 250_000  # numbers
PART_ALIGNMENT = 64  # rows; only the last part then ends with a partial vector
THREAD_STACK_BYTES = 8 * 2**20


def in_parts(
    function: Callable[..., Any],
    length: Operand,
    work: Operand,
    shared: Sequence[Operand | Pointer],
    summed: Sequence[tuple[Pointer, Operand]],
) -> None:
    """Each thread takes a part of the rows, and has sums of its own, which are added at the end."""
    arrays, sizes = [array for array, _ in summed], [size for _, size in summed]
    # A further thread must also pay for clearing its sums, and for adding them in.
    least_work = maximum(sum(map(as_value, sizes), as_value(0)), MIN_WORK_PER_THREAD)
    parts = minimum(minimum(frame().threads, length), as_value(work) / least_work)

    def run_part(part: Value, parts: Value, length: Value, *rest: Any) -> None:
        own = []
        for array, copies, size in _in_threes(rest[len(shared) :]):
            spare = _copy_for(part, copies, size)
            with only_if(part > 0):
                fill(spare, size, spare.dtype.type(0))
            chosen = frame().builder.select((part > 0).llvm, spare.llvm, array.llvm)
            own.append(Pointer(chosen, array.dtype))
        call(function, *_bounds_of(part, parts, length), *rest[: len(shared)], *own)

    def share_out(parts: Value, length: Value, *rest: Any) -> None:
        given, sums = rest[: len(shared)], rest[len(shared) :]
        triples, added = [], as_value(0)
        for array, size in zip(sums[: len(summed)], sums[len(summed) :], strict=True):
            triples += [array, allocate(array.dtype, (parts - 1) * _room_for(size)), size]
            added += (parts - 1) * size
        _in_threads(run_part, parts, length, *given, *triples)
        if triples:
            adders = maximum(minimum(parts, added / MIN_ADDED_PER_THREAD), 1)
            _in_threads(_add_copies, adders, parts, *triples)

    either(
        parts < 2,
        lambda: call(function, 0, length, *shared, *arrays),
        lambda: call(share_out, parts, length, *shared, *arrays, *sizes),
    )


def _in_threes(items: Sequence[Any]) -> list[tuple[Any, Any, Any]]:
    return [*zip(items[::3], items[1::3], items[2::3], strict=True)]


def _room_for(size: Value) -> Value:
    """No two threads' copies share a cache line."""
    return (size + CACHE_LINE - 1) & -CACHE_LINE


def _copy_for(part: Value, copies: Pointer, size: Value) -> Pointer:
    return copies + (part - 1) * _room_for(size)


def _bounds_of(part: Value, parts: Value, length: Value) -> list[Value]:
    mask = (length / parts >= 16 * PART_ALIGNMENT).where(-PART_ALIGNMENT, -1)
    start, stop = ((length * each / parts) & mask for each in (part, part + 1))
    return [start, (part + 1 == parts).where(length, stop)]


def _add_copies(adder: Value, adders: Value, parts: Value, *triples: Any) -> None:
    """In the order of the parts, so that the result depends only on their number."""
    for array, copies, size in _in_threes(triples):
        start, stop = _bounds_of(adder, adders, size)
        lanes = REGISTER_BYTES // array.dtype.itemsize
        for part in loop(1, parts):
            for at in loop(start, stop, lanes):
                addend = load(_copy_for(part, copies, size), at, lanes, stop - at)
                add_to(array, at, addend, stop - at)


def _in_threads(build: Callable[..., Any], parts: Value, *operands: Operand | Pointer) -> None:
    """Calls build(part, parts, *operands) for each part, and fails if one does."""
    builder, arguments = frame().builder, as_arguments([parts, *operands])
    packed = ir.LiteralStructType([each.llvm.type for each in arguments])
    job = frame().slot(packed)
    for at, argument in enumerate(arguments):
        builder.store(argument.llvm, builder.gep(job, [WORD(0), WORD(at)], source_etype=packed))
    routine = _thread_routine(function_for(build, [parts, *arguments]), packed)
    addresses = [builder.ptrtoint(each, LONG) for each in (routine, job)]
    call(_start_and_join, parts, *(from_llvm(each, np.int64) for each in addresses))


# What a thread is given: the job's address, its part, and places for its status and its handle.
_JOB, _PART, _STATUS, _HANDLE, _IS_STARTED = range(5)
_TICKET_SIZE = 8
_ROUTINE = ir.FunctionType(ADDRESS, [ADDRESS])


def _thread_routine(function: Any, packed: Any) -> Any:
    """What `pthread_create` takes. It unpacks a ticket and its job, and calls the function."""
    routine = ir.Function(function.module, _ROUTINE, function.module.get_unique_name("thread"))
    routine.linkage = "internal"
    builder = ir.IRBuilder(routine.append_basic_block())

    def field(number: int) -> Any:
        return builder.gep(routine.args[0], [LONG(number)], source_etype=LONG)

    job = builder.load(field(_JOB), typ=ADDRESS)
    arguments = [
        builder.load(builder.gep(job, [WORD(0), WORD(at)], source_etype=packed), typ=kind)
        for at, kind in enumerate(packed.elements)
    ]
    status = builder.call(function, [builder.load(field(_PART), typ=LONG), *arguments, LONG(1)])
    builder.store(builder.sext(status, LONG), field(_STATUS))
    builder.ret(ADDRESS(None))
    return routine


def _start_and_join(parts: Value, routine: Value, job: Value) -> None:
    """The calling thread takes the first part, and any whose thread could not be started."""
    builder, tickets = frame().builder, allocate(np.int64, parts * _TICKET_SIZE)
    start = builder.inttoptr(routine.llvm, _ROUTINE.as_pointer())
    settings = frame().slot(LONG, 16)  # twice the largest pthread_attr_t
    external("pthread_attr_init", WORD, settings)
    external("pthread_attr_setstacksize", WORD, settings, LONG(THREAD_STACK_BYTES))
    for part in loop(0, parts):
        ticket = tickets + part * _TICKET_SIZE
        write_at(ticket + _JOB, job)
        write_at(ticket + _PART, part)
        write_at(ticket + _IS_STARTED, as_value(0))
        with only_if(part > 0):
            error = external("pthread_create", WORD, ticket + _HANDLE, settings, start, ticket)
            write_at(ticket + _IS_STARTED, from_llvm(error, np.int32) == 0)
    external("pthread_attr_destroy", WORD, settings)
    worst = variable(0)
    for part in loop(0, parts):
        ticket = tickets + part * _TICKET_SIZE
        with builder.if_else((read_at(ticket + _IS_STARTED) != 0).llvm) as (started, left):
            with started:
                external("pthread_join", WORD, read_at(ticket + _HANDLE), ADDRESS(None))
            with left:
                builder.call(start, [ticket.llvm])
        assign(worst, maximum(read(worst), read_at(ticket + _STATUS)))
    pass_on(read(worst).to(np.int32).llvm)
