"""How a long function gets into a module: once for each type, with its rare cases set aside."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from gradmark.compiler.runtime.values import WORD, Value, alike, call_function

_REGISTER_BITS = 256
# A function is inlined unless its copies would have more machine instructions than this.
MAX_INLINED_INSTRUCTIONS = 1200


class _LibraryBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Inside a function of the library, another one is written out in place."""


class _LibraryFunction(ir.Function):  # type: ignore[misc]
    """Its operands and its result have one type."""

    def __init__(self, name: str, body: Callable[..., Value], like: Sequence[Value]) -> None:
        first = like[0]
        signature = ir.FunctionType(first.llvm.type, [first.llvm.type] * len(like))
        super().__init__(first.builder.module, signature, name)
        self.linkage, self.calling_convention = "internal", "fastcc"
        self.attributes.add("nounwind")
        builder = _LibraryBuilder(self.append_basic_block())
        builder.ret(body(*(Value(builder, each, first.dtype) for each in self.args)).llvm)
        registers = max(1, first.lanes * first.width // _REGISTER_BITS)
        self.size = registers * sum(len(block.instructions) for block in self.blocks)
        self.calls = 0

    @staticmethod
    def of(name: str, body: Callable[..., Value], like: Sequence[Value]) -> "_LibraryFunction":
        symbol = f"{name}.{like[0].suffix}"
        return like[0].builder.module.globals.get(symbol) or _LibraryFunction(symbol, body, like)

    def called(self, operands: Sequence[Value], may_inline: bool) -> Value:
        self.calls += 1
        is_cheap = self.calls == 1 or self.calls * self.size <= MAX_INLINED_INSTRUCTIONS
        self.attributes.difference_update({"alwaysinline", "noinline"})
        self.attributes.add("alwaysinline" if may_inline and is_cheap else "noinline")
        first = operands[0]
        return first.made(first.builder.call(self, [each.llvm for each in operands]))


def _in_whole_registers(x: Value) -> Value:
    """With copies of its first lane. LLVM would divide a vector of three in two pieces."""
    step = min(_REGISTER_BITS // x.width, 1 << (x.lanes - 1).bit_length())
    spare = -x.lanes % step
    return x.picked([*range(x.lanes), *[0] * spare]) if spare else x


def library_function(body: Callable[..., Value]) -> Callable[..., Value]:
    """Makes a function of floats an LLVM function of its own, which nothing contracts."""

    @functools.wraps(body)
    def call(*given: Any) -> Value:
        operands = alike(*given)
        if isinstance(operands[0].builder, _LibraryBuilder):
            return body(*operands)
        lanes = operands[0].lanes
        if lanes:
            operands = [*map(_in_whole_registers, operands)]
        result = _LibraryFunction.of(body.__name__, body, operands).called(operands, True)
        return result if result.lanes == lanes else result.picked(range(lanes))

    return call


def mended_if(
    is_rare: Value, usual: Sequence[Value], mend: Callable[[], Sequence[Value]]
) -> list[Value]:
    """`mend` runs only if some lane is rare. It must give the other lanes their usual values."""
    builder, is_any = is_rare.builder, is_rare.llvm
    if is_rare.lanes:
        flags = builder.bitcast(is_rare.llvm, ir.IntType(is_rare.lanes))
        is_any = builder.icmp_unsigned("!=", flags, flags.type(0))
    usual = [each.spread(is_rare.lanes) for each in usual]
    before = builder.block
    with builder.if_then(is_any, likely=False):
        mended, after = mend(), builder.block
    merged = []
    for old, new in zip(usual, mended, strict=True):
        either = builder.phi(old.llvm.type)
        either.add_incoming(old.llvm, before)
        either.add_incoming(new.llvm, after)
        merged.append(old.made(either))
    return merged


def _lane_by_lane(function: Callable[..., Value], *operands: Value) -> Value:
    """In a loop, so that the function is compiled only once."""
    first, builder = operands[0], operands[0].builder
    if not first.lanes:
        return function(*operands)
    before, head = builder.block, builder.append_basic_block()
    builder.branch(head)
    builder.position_at_end(head)
    lane, so_far = first.made(builder.phi(WORD), "int32"), first.made(builder.phi(first.llvm.type))
    result = so_far.with_lane(lane, function(*(each.lane(lane) for each in operands)))
    following = lane + 1
    for phi, start, later in [(lane, lane.beside(0), following), (so_far, first, result)]:
        phi.llvm.add_incoming(start.llvm, before)
        phi.llvm.add_incoming(later.llvm, builder.block)
    end = builder.append_basic_block()
    builder.cbranch((following < first.lanes).llvm, head, end)
    builder.position_at_end(end)
    return result


def slowly_where(
    is_rare: Value, usual: Value, function: Callable[..., Value], *operands: Value
) -> Value:
    """Rare lanes get their result from a function that takes one number at a time."""

    def mend() -> list[Value]:
        body = functools.partial(_lane_by_lane, function)
        slow = _LibraryFunction.of(f"rare.{function.__name__}", body, operands)
        return [is_rare.where(slow.called(operands, False), usual)]

    return mended_if(is_rare, [usual], mend)[0]


def c_function(name: str) -> Callable[..., Value]:
    """The C library's, which takes numbers."""

    def function(x: Value, *others: Value) -> Value:
        symbol = f"{name}f" if x.width == 32 else name
        operands = [each.llvm for each in (x, *others)]
        return x.made(call_function(x.builder, symbol, x.llvm.type, *operands))

    function.__name__ = name
    return function
