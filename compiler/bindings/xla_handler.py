"""The machine code that XLA calls: it unpacks XLA's call frame, and runs a kernel's entry.

The call has one attribute, a string. Its first eight bytes are the number of threads, or zero for
as many as XLA's pool has, and the rest are the kernel's scalars.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from gradmark.compiler.bindings.xla_header import ABI_CONSTANTS, ABI_OFFSETS
from gradmark.compiler.runtime.allocating import allocate
from gradmark.compiler.runtime.building import (
    ADDRESS,
    LONG,
    VOID,
    Frame,
    Operand,
    Pointer,
    Status,
    Unit,
    as_value,
    assign,
    defining,
    either,
    fail_if,
    frame,
    from_llvm,
    function_for,
    loop,
    only_if,
    pass_on,
    read,
    variable,
)
from gradmark.compiler.runtime.launching import Kernel
from gradmark.compiler.runtime.linking import NativeFunction, object_code_of
from gradmark.compiler.runtime.memory import copy, fill, load, read_at, write_at
from gradmark.compiler.runtime.values import WORD, Value

_EXTENSION_TYPE = 8  # its offset, in a struct whose name differs between versions
_MISFIT = "an input has integers that do not fit in the dtype that it was traced with"
_REQUEST_WORDS = 4  # of the largest struct that is passed to XLA


class Conversion(NamedTuple):
    """Of an array that the kernel takes in a copy, as it must for 64 bits without x64."""

    position: int  # among all the entry's arrays
    in_xla: np.dtype[Any]
    in_kernel: np.dtype[Any]


class XlaStruct(NamedTuple):
    name: str
    address: Value

    def place(self, member: str) -> Value:
        return self.address + ABI_OFFSETS[self.name][member]

    def get(self, member: str) -> Value:
        return read_at(_pointer_to(self.place(member)))

    def put(self, member: str, x: Operand) -> None:
        value = as_value(x)
        write_at(_pointer_to(self.place(member), value.dtype), value)


def xla_handler(
    kernel: Kernel, entry: int, conversions: Sequence[Conversion], version: tuple[int, int]
) -> NativeFunction:
    """`entry` is the address of the kernel's code, which must be kept for as long as this."""
    run = partial(_run_entry, kernel, entry, conversions)
    module = ir.Module()
    respond = ir.Function(module, ir.FunctionType(WORD, [LONG, ADDRESS, LONG]), "respond")
    respond.linkage = "internal"
    with defining(Frame(respond, Unit(may_contract=False, complaints=()))):
        call_frame = XlaStruct("CallFrame", from_llvm(respond.args[0], np.int64))
        error = Pointer(respond.args[1], np.dtype(np.int64))
        either(
            _asks_for_metadata(call_frame),
            lambda: _give_metadata(call_frame, version),
            lambda: _report_failure(call_frame, _status_of(run, call_frame), kernel, error),
        )
    handler = ir.Function(module, ir.FunctionType(LONG, [LONG]), "handler")
    builder = ir.IRBuilder(handler.append_basic_block())
    result = builder.alloca(LONG)
    result.type = ADDRESS
    builder.store(LONG(0), result)
    builder.call(respond, [handler.args[0], result, LONG(1)])
    builder.ret(builder.load(result, typ=LONG))
    return NativeFunction(object_code_of(module), "handler")


def _asks_for_metadata(call_frame: XlaStruct) -> Any:
    extension, wanted = call_frame.get("extension_start"), ABI_CONSTANTS["Extension_Metadata"]
    return either(
        extension != 0,
        lambda: read_at(_pointer_to(extension + _EXTENSION_TYPE, np.int32)) == wanted,
        lambda: as_value(np.False_),
    )


def _give_metadata(call_frame: XlaStruct, version: tuple[int, int]) -> None:
    extension = XlaStruct("Metadata_Extension", call_frame.get("extension_start"))
    metadata = XlaStruct("Metadata", extension.get("metadata"))
    ours = XlaStruct("Api_Version", metadata.place("api_version"))
    ours.put("major_version", np.int32(version[0]))
    ours.put("minor_version", np.int32(version[1]))
    metadata.put("traits", np.int32(0))


def _status_of(run: Callable[..., None], call_frame: XlaStruct) -> Value:
    """It runs as a function of its own, which frees the copies on any exit."""
    attributes = XlaStruct("Attrs", call_frame.place("attrs")).get("attrs")
    ticket = XlaStruct("ByteSpan", read_at(_pointer_to(attributes))).get("ptr")
    named = read_at(_pointer_to(ticket))
    threads = either(named > 0, lambda: named, lambda: _threads_in_pool(call_frame))
    operands = XlaStruct("Args", call_frame.place("args")).get("args")
    results = XlaStruct("Rets", call_frame.place("rets")).get("rets")
    arguments = [operands, results, ticket + 8]
    function = function_for(run, arguments)
    status = frame().builder.call(function, [each.llvm for each in (*arguments, threads)])
    return from_llvm(status, np.int32)


def _run_entry(
    kernel: Kernel,
    entry: int,
    conversions: Sequence[Conversion],
    operands: Value,
    results: Value,
    scalars: Value,
) -> None:
    """`operands` and `results` are the addresses of XLA's tables of buffers."""
    inputs, outputs = len(kernel.input_dtypes) + len(kernel.constants), len(kernel.output_dtypes)
    addresses = allocate(np.int64, inputs + outputs)
    for at in loop(0, inputs):
        write_at(addresses + at, _buffer_in(operands, at).get("data"))
    for at in loop(0, outputs):
        write_at(addresses + inputs + at, _buffer_in(results, at).get("data"))
    to_copy_back = []
    for place, in_xla, in_kernel in conversions:
        is_input = place < inputs
        buffer = _buffer_in(operands, place) if is_input else _buffer_in(results, place - inputs)
        theirs, size = _pointer_to(buffer.get("data"), in_xla), _numbers_in(buffer)
        ours = allocate(in_kernel, size)
        write_at(addresses + place, _address_of(ours.llvm))
        if is_input:
            copy(ours, theirs, size)
            _require_the_same_integers(ours, theirs, size)
        else:
            to_copy_back.append((theirs, ours, size))
    arguments = _address_of(addresses.llvm), scalars, frame().threads
    pass_on(_call_at(as_value(entry), WORD, *arguments))
    for theirs, ours, size in to_copy_back:
        copy(theirs, ours, size)


def _buffer_in(table: Value, at: Operand) -> XlaStruct:
    return XlaStruct("Buffer", read_at(_pointer_to(table) + at))


def _require_the_same_integers(copied: Pointer, given: Pointer, size: Value) -> None:
    if given.dtype != np.uint64 and np.can_cast(given.dtype, copied.dtype):
        return
    for at in loop(0, size):
        number = load(given, at)
        fail_if(number != load(copied, at), Status.OTHER_INPUTS)
        if np.uint64 in (given.dtype, copied.dtype):  # a kernel computes in int64
            fail_if(number < 0, Status.OTHER_INPUTS)


def _numbers_in(buffer: XlaStruct) -> Value:
    count = variable(1)
    for axis in loop(0, buffer.get("rank")):
        assign(count, read(count) * read_at(_pointer_to(buffer.get("dims")) + axis))
    return read(count)


def _threads_in_pool(call_frame: XlaStruct) -> Value:
    count = allocate(np.int64, 1)
    write_at(count, as_value(1))
    place = _address_of(count.llvm)
    members = {"ctx": call_frame.get("ctx"), "num_threads": place}
    error = from_llvm(_ask_xla(call_frame, "ThreadPool_NumThreads", LONG, members), np.int64)
    with only_if(error != 0):  # there is no pool
        _ask_xla(call_frame, "Error_Destroy", VOID, {"error": error})
    return read_at(count)


def _report_failure(call_frame: XlaStruct, status: Value, kernel: Kernel, error: Pointer) -> None:
    with only_if(status != 0, is_likely=False):
        message = _c_string(_MISFIT)  # the only status that is not one of the kernel's
        code = as_value(np.int32(ABI_CONSTANTS["Error_Code_INVALID_ARGUMENT"]))
        for number, failure in kernel.failures.items():
            message = (status == number).where(_c_string(str(failure)), message)
            if isinstance(failure, MemoryError):
                code = (status == number).where(
                    ABI_CONSTANTS["Error_Code_RESOURCE_EXHAUSTED"], code
                )
        made = _ask_xla(call_frame, "Error_Create", LONG, {"message": message, "errc": code})
        write_at(error, from_llvm(made, np.int64))


def _ask_xla(call_frame: XlaStruct, name: str, returns: Any, members: Mapping[str, Value]) -> Any:
    """Calls one of XLA's functions. Each takes a struct that starts with its own size."""
    words = allocate(np.int64, _REQUEST_WORDS)
    fill(words, _REQUEST_WORDS, 0)
    request = XlaStruct(f"{name}_Args", _address_of(words.llvm))
    for member, value in members.items():
        request.put(member, value)
    ends = [ABI_OFFSETS[request.name][key] + it.dtype.itemsize for key, it in members.items()]
    write_at(words, as_value(max(ends)))
    return _call_at(XlaStruct("Api", call_frame.get("api")).get(name), returns, request.address)


def _call_at(address: Value, returns: Any, *arguments: Value) -> Any:
    builder, kind = frame().builder, ir.FunctionType(returns, [LONG for _ in arguments])
    function = builder.inttoptr(address.llvm, kind.as_pointer())
    return builder.call(function, [each.llvm for each in arguments])


def _c_string(text: str) -> Value:
    module, data = frame().function.module, bytearray(f"{text}\0".encode())
    kind = ir.ArrayType(ir.IntType(8), len(data))
    stored = ir.GlobalVariable(module, kind, module.get_unique_name("message"))
    stored.linkage, stored.global_constant, stored.initializer = "internal", True, kind(data)
    return _address_of(stored)


def _pointer_to(address: Value, dtype: Any = np.int64) -> Pointer:
    return Pointer(frame().builder.inttoptr(address.llvm, ADDRESS), np.dtype(dtype))


def _address_of(llvm: Any) -> Value:
    return from_llvm(frame().builder.ptrtoint(llvm, LONG), np.int64)
