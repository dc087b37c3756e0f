"""The function that is being built: its stack, its exits, its loops and its calls.

Running a Python function that calls these builds an LLVM function. Each such function returns a
status, which is zero unless it failed.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir

from gradmark.compiler.runtime.values import (
    WORD,
    ContractingBuilder,
    Value,
    call_function,
    llvm_type,
)

ADDRESS, LONG, VOID = ir.PointerType(), ir.IntType(64), ir.VoidType()
CACHE_LINE = 64
ENTRY = "gradmark_kernel"
Operand = Value | np.generic | int


class Status(IntEnum):
    DONE = 0
    STRAY_INDEX = 1
    NO_MEMORY = 2
    TOO_LARGE_FOR_BLAS = 3
    NARROW_INDEX = 4
    OTHER_INPUTS = 5  # never an entry's own; see `calling.py`
    FIRST_COMPLAINT = 6  # each message of `require` has a status of its own, from here on


@dataclass(frozen=True, eq=False)
class Pointer:
    """To the start of an array. A bool takes a byte."""

    llvm: Any
    dtype: np.dtype[Any]
    is_input: bool = False  # or a constant

    def made(self, llvm: Any) -> "Pointer":
        return Pointer(llvm, self.dtype, self.is_input)

    @property
    def stored(self) -> np.dtype[Any]:
        return np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype

    def __add__(self, at: Operand) -> "Pointer":
        offset, element = as_value(at).llvm, llvm_type(self.stored)
        return self.made(frame().builder.gep(self.llvm, [offset], source_etype=element))


@dataclass
class Unit:
    """What a module's functions share."""

    may_contract: bool
    complaints: Sequence[str]
    functions: dict[Any, Any] = field(default_factory=dict)  # by what built them


class Frame:
    """One function, while it is being built."""

    def __init__(self, function: Any, unit: Unit) -> None:
        self.function, self.unit = function, unit
        self.stack_bytes = 0
        self.on_exit: list[Callable[[], Any]] = []
        self.temporaries: dict[Any, Pointer] = {}
        self.prologue = ir.IRBuilder(function.append_basic_block())
        self._start = function.append_basic_block()
        self._exit = function.append_basic_block()
        self._status = ir.IRBuilder(self._exit).phi(WORD)
        self.builder = (ContractingBuilder if unit.may_contract else ir.IRBuilder)(self._start)
        self.threads = Value(self.builder, function.args[-1], np.dtype(np.int64))

    def slot(self, kind: Any, count: int = 1, alignment: int | None = None) -> Any:
        """On the stack, for the whole call."""
        slot = self.prologue.alloca(ir.ArrayType(kind, count))
        slot.type, slot.align = ADDRESS, alignment
        return slot

    def fail_if(self, test: Any, status: Any) -> None:
        onward = self.builder.append_basic_block()
        self._status.add_incoming(status, self.builder.block)
        self.builder.cbranch(test, self._exit, onward).set_weights([1, 100_000])
        self.builder.position_at_end(onward)

    def finish(self) -> None:
        self.prologue.branch(self._start)
        self._status.add_incoming(WORD(Status.DONE.value), self.builder.block)
        self.builder.branch(self._exit)
        self.builder.position_at_end(self._exit)
        for action in self.on_exit:
            action()
        self.builder.ret(self._status)


_current_frame = ContextVar[Frame]("frame")


def frame() -> Frame:
    return _current_frame.get()


@contextmanager
def defining(new: Frame) -> Iterator[Frame]:
    token = _current_frame.set(new)
    try:
        yield new
        new.finish()
    finally:
        _current_frame.reset(token)


def constant(number: Any, dtype: Any) -> Value:
    return Value.constant(frame().builder, number, dtype)


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Value):
        return operand
    return constant(operand, operand.dtype if isinstance(operand, np.generic) else np.int64)


def from_llvm(llvm: Any, dtype: Any) -> Value:
    return Value(frame().builder, llvm, np.dtype(dtype))


def known(operand: Operand) -> int | None:
    """An integer's number, if that is known when compiling."""
    if not isinstance(operand, Value):
        return int(operand)
    return int(operand.llvm.constant) if isinstance(operand.llvm, ir.Constant) else None


def external(name: str, returns: Any, *arguments: Any) -> Any:
    """Calls a function of the process's, or an intrinsic."""
    given = [each.llvm if isinstance(each, Value | Pointer) else each for each in arguments]
    return call_function(frame().builder, name, returns, *given)


def fail_if(test: Value, status: Status) -> None:
    frame().fail_if(test.llvm, WORD(status.value))


def require(test: Operand, message: str) -> None:
    status = Status.FIRST_COMPLAINT + frame().unit.complaints.index(message)
    frame().fail_if((~as_value(test)).llvm, WORD(status))


def pass_on(status: Any) -> None:
    """Fail with another function's status, unless that is zero."""
    frame().fail_if(frame().builder.icmp_unsigned("!=", status, WORD(0)), status)


def loop(start: Operand, stop: Operand, step: int = 1) -> Iterator[Value]:
    """`for counter in loop(...)` runs its block once, which builds the body of a loop."""
    builder, first, end = frame().builder, as_value(start), as_value(stop)
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch((first < end).llvm, body, after)
    builder.position_at_end(body)
    counter = builder.phi(LONG)
    counter.add_incoming(first.llvm, before)
    yield first.made(counter)
    following = first.made(builder.add(counter, LONG(step), flags=["nsw"]))
    counter.add_incoming(following.llvm, builder.block)
    builder.cbranch((following < end).llvm, body, after)
    builder.position_at_end(after)


@contextmanager
def repeat() -> Iterator[Callable[[Operand], None]]:
    """A loop that goes on until its block calls `stop_unless` with a test that fails."""
    builder = frame().builder
    head, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(head)
    builder.position_at_end(head)

    def stop_unless(test: Operand) -> None:
        body = builder.append_basic_block()
        builder.cbranch(as_value(test).llvm, body, after)
        builder.position_at_end(body)

    yield stop_unless
    builder.branch(head)
    builder.position_at_end(after)


@contextmanager
def only_if(test: Value, is_likely: bool | None = None) -> Iterator[None]:
    with frame().builder.if_then(test.llvm, likely=is_likely):
        yield


def either(
    test: Value, then: Callable[[], Any], otherwise: Callable[[], Any], is_likely: Any = None
) -> Any:
    """Runs one of the two. They return a value, a pointer or None, and so does this."""
    builder, ends = frame().builder, []
    with builder.if_else(test.llvm, likely=is_likely) as branches:
        for branch, build in zip(branches, (then, otherwise), strict=True):
            with branch:
                ends.append((build(), builder.block))
    first = ends[0][0]
    if first is None:
        return None
    merged = builder.phi(first.llvm.type)
    for value, block in ends:
        merged.add_incoming(value.llvm, block)
    return first.made(merged)


@dataclass(frozen=True, eq=False)
class StackVariable:
    """LLVM turns it into registers."""

    slot: Any
    dtype: np.dtype[Any]
    lanes: int


def variable(x: Operand) -> StackVariable:
    value = as_value(x)
    target = StackVariable(frame().slot(value.llvm.type), value.dtype, value.lanes)
    assign(target, value)
    return target


def read(target: StackVariable) -> Value:
    kind = llvm_type(target.dtype, target.lanes)
    return from_llvm(frame().builder.load(target.slot, typ=kind), target.dtype)


def assign(target: StackVariable, x: Operand) -> None:
    frame().builder.store(as_value(x).spread(target.lanes).llvm, target.slot)


def as_arguments(operands: Sequence[Operand | Pointer]) -> list[Value | Pointer]:
    return [each if isinstance(each, Pointer) else as_value(each) for each in operands]


def function_for(build: Callable[..., Any], arguments: Sequence[Value | Pointer]) -> Any:
    """The LLVM function for arguments like these. Its last parameter is the number of threads."""
    caller, kinds = frame(), [each.llvm.type for each in arguments]
    inputs = [isinstance(each, Pointer) and each.is_input for each in arguments]
    key = (build, *map(str, kinds), *inputs, *(each.dtype for each in arguments))
    if key not in caller.unit.functions:
        module = caller.function.module
        signature = ir.FunctionType(WORD, [*kinds, LONG])
        function = ir.Function(module, signature, module.get_unique_name("part"))
        function.linkage = "internal"
        function.attributes.add("nounwind")
        with defining(Frame(function, caller.unit)):
            build(*map(_parameter_like, arguments, function.args))
        caller.unit.functions[key] = function
    return caller.unit.functions[key]


def _parameter_like(argument: Value | Pointer, llvm: Any) -> Value | Pointer:
    if isinstance(argument, Value):
        return from_llvm(llvm, argument.dtype)
    llvm.add_attribute("noalias")
    return argument.made(llvm)


def call(build: Callable[..., Any], *operands: Operand | Pointer) -> None:
    """An array that it writes must overlap no other."""
    arguments = as_arguments(operands)
    given = [each.llvm for each in (*arguments, frame().threads)]
    pass_on(frame().builder.call(function_for(build, arguments), given))


def module_of(
    main: Callable[..., Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    scalars: Sequence[Any],
    unit: Unit,
) -> Any:
    """`main` takes inputs, outputs and scalars of these dtypes. The module's one public function is

        int32_t gradmark_kernel(void **arrays, void *scalars, int64_t threads)

    Each scalar takes eight bytes, as a double or an int64_t. It returns a `Status`.
    """
    module = ir.Module()
    entry = ir.Function(module, ir.FunctionType(WORD, [ADDRESS, ADDRESS, LONG]), ENTRY)
    entry.attributes.add("nounwind")
    with defining(Frame(entry, unit)) as built:

        def unpacked(table: Any, at: int, kind: Any) -> Any:
            place = built.builder.gep(table, [LONG(at)], source_etype=kind)
            return built.builder.load(place, typ=kind, align=1)

        arguments: list[Value | Pointer] = []
        for at, dtype in enumerate([*inputs, *outputs]):
            address = unpacked(entry.args[0], at, ADDRESS)
            arguments.append(Pointer(address, np.dtype(dtype), is_input=at < len(inputs)))
        for at, dtype in enumerate(scalars):
            wide = np.float64 if np.dtype(dtype).kind == "f" else np.int64
            arguments.append(
                from_llvm(unpacked(entry.args[1], at, llvm_type(wide)), wide).to(dtype)
            )
        call(main, *arguments)
    return module


def clock() -> Value:
    """In nanoseconds, as `time.monotonic_ns` on Linux."""
    builder, moment = frame().builder, frame().slot(LONG, 2)
    external("clock_gettime", WORD, WORD(time.CLOCK_MONOTONIC), moment)
    both = from_llvm(builder.load(moment, typ=llvm_type(np.int64, 2), align=8), np.int64)
    return both.lane(0) * 1_000_000_000 + both.lane(1)
