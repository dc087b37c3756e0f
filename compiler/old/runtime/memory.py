"""Between arrays and vectors. Positions count numbers from an array's start, and are not checked.

A `count` says how many rows are left. Lanes beyond it repeat the first lane, so that they hold
nothing that a real row would not, and they are never written.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gradmark.compiler.old.runtime.vectors import (
    WORD,
    Vector,
    dtype_of,
    primitive,
    type_of,
)

CACHE_LINE = 64
PREFETCH_BYTES = 1024  # a block's loads come in bursts, which the processor does not foresee


def _literal(kind: Any) -> int | None:
    return kind.literal_value if isinstance(kind, types.IntegerLiteral) else None


def _read_type(array: Any, lanes: int | None) -> Any:
    return lanes and Vector(
        array.dtype if isinstance(array.dtype, types.Float) else types.int64, lanes
    )


def _address(array: Any, at: Any, kind: Any) -> Any:
    place = array.builder.gep(array.llvm, [at.to(types.int64).llvm])
    return array.builder.bitcast(place, array.context.get_value_type(kind).as_pointer())


def _read(array: Any, at: Any, lanes: int) -> Any:
    address = _address(array, at, type_of(array.dtype, lanes))
    return array.made(array.builder.load(address, align=1), lanes=lanes)


def _write(array: Any, at: Any, value: Any) -> None:
    array.builder.store(value.llvm, _address(array, at, value.type), align=1)


def _prefetch(array: Any, at: Any, ahead: int) -> None:
    """Unlike a load, it may point past the array's end."""
    address = array.builder.gep(_address(array, at, types.uint8), [WORD(ahead)])
    array.call(
        "llvm.prefetch.p0", ir.VoidType(), address, WORD(0), WORD(3), WORD(1)
    )  # read, keep, data


def _temporary(like: Any, dtype: Any, size: int) -> Any:
    slot = cgutils.alloca_once(like.builder, like.context.get_value_type(dtype), size)
    slot.align = 64
    return type(like)(like.context, like.builder, types.CPointer(dtype), slot)


@contextmanager
def _counting(stop: Any) -> Iterator[Any]:
    with cgutils.for_range(stop.builder, stop.to(types.int64).llvm) as loop:
        yield stop.made(loop.index, types.int64, 0)


def _kept_in_memory(slot: Any) -> Any:
    """Or LLVM would pick each lane out of its register, which is slower than a load."""
    kind = ir.FunctionType(ir.VoidType(), [slot.llvm.type])
    slot.builder.asm(kind, "", "r,~{memory}", [slot.llvm], side_effect=True)
    return slot


def _spilled(value: Any) -> Any:
    slot = _temporary(value, value.dtype, value.lanes)
    _write(slot, value.made(WORD(0), types.int32, 0), value)
    return _kept_in_memory(slot)


def _either(test: Any, usual: Callable[[], Any], rare: Callable[[], Any]) -> Any:
    builder, ends = test.builder, []
    with builder.if_else(test.llvm, likely=True) as branches:
        for branch, compute in zip(branches, (usual, rare), strict=True):
            with branch:
                ends.append((compute(), builder.block))
    if ends[0][0] is None:
        return None
    merged = builder.phi(ends[0][0].llvm.type)
    for value, block in ends:
        merged.add_incoming(value.llvm, block)
    return ends[0][0].made(merged)


def _numbered(like: Any, lanes: int, dtype: Any) -> Any:
    kind = like.context.get_value_type(Vector(dtype, lanes))
    return like.made(kind([*range(lanes)]), dtype, lanes)


def _mask(count: Any, lanes: int) -> Any:
    narrow = (count < lanes).where(count, lanes).to(Vector(types.int32, lanes))
    test = count.builder.icmp_signed("<", _numbered(count, lanes, types.int32).llvm, narrow.llvm)
    return count.made(test, types.boolean, lanes)


@primitive(lambda array: types.CPointer(array.dtype))
def pointer(array: Any) -> Any:
    return array.made(
        array.context.make_array(array.type)(array.context, array.builder, array.llvm).data
    )


@primitive(lambda size, like: _literal(size) and types.CPointer(dtype_of(like)))
def on_the_stack(size: Any, like: Any) -> Any:
    return _temporary(like, like.dtype, size.type.literal_value)


@primitive(lambda array, size, value: types.none)
def fill(array: Any, size: Any, value: Any) -> None:
    with _counting(size) as at:
        _write(array, at, value.to(array.dtype))


@primitive(lambda value, lanes: _literal(lanes) and Vector(dtype_of(value), lanes.literal_value))
def spread(value: Any, lanes: Any) -> Any:
    return value.to(Vector(value.dtype, lanes.type.literal_value))


@primitive(
    lambda start, lanes, count=None: _literal(lanes) and Vector(types.int64, lanes.literal_value)
)
def lane_numbers(start: Any, lanes: Any, count: Any = None) -> Any:
    numbers = _numbered(start, lanes.type.literal_value, types.int64)
    if count is not None:
        numbers = _either(
            count > numbers.lanes - 1,
            lambda: numbers,
            lambda: _mask(count, numbers.lanes).where(numbers, 0),
        )
    return numbers + start


@primitive(lambda value, count: value)
def first_lanes(value: Any, count: Any) -> Any:
    """The others become zero."""
    return _mask(count, value.lanes).where(value, 0)


@primitive(lambda array, at, lanes, count=None: _read_type(array, _literal(lanes)))
def load(array: Any, at: Any, lanes: Any, count: Any = None) -> Any:
    size = lanes.type.literal_value

    def masked() -> Any:
        first = _read(array, at, 0).to(Vector(array.dtype, size))
        arguments = _address(array, at, first.type), WORD(1), _mask(count, size).llvm, first.llvm
        return first.made(
            first.call(f"llvm.masked.load.{first.suffix}.p0", first.llvm.type, *arguments)
        )

    def plain() -> Any:
        return _read(array, at, size)

    value = plain() if count is None else _either(count > size - 1, plain, masked)
    for offset in range(0, size * array.dtype.bitwidth // 8, CACHE_LINE) if count else ():
        _prefetch(array, at, PREFETCH_BYTES + offset)
    return value.to(_read_type(array.type, size))


def _stored(array: Any, at: Any, value: Any, count: Any, adds: bool) -> None:
    value = value.to(array.dtype)

    def plain() -> None:
        _write(array, at, value + _read(array, at, value.lanes) if adds else value)

    def masked() -> None:
        address, mask = _address(array, at, value.type), _mask(count, value.lanes).llvm
        new = value
        if adds:
            name, zeros = f"llvm.masked.load.{value.suffix}.p0", value.llvm.type(None)
            new += value.made(value.call(name, value.llvm.type, address, WORD(1), mask, zeros))
        value.call(
            f"llvm.masked.store.{value.suffix}.p0", ir.VoidType(), new.llvm, address, WORD(1), mask
        )

    plain() if count is None else _either(count > value.lanes - 1, plain, masked)


@primitive(lambda *kinds: types.none)
def store(array: Any, at: Any, value: Any, count: Any = None) -> None:
    _stored(array, at, value, count, adds=False)


@primitive(lambda *kinds: types.none)
def add_to(array: Any, at: Any, value: Any, count: Any = None) -> None:
    _stored(array, at, value, count, adds=True)


def _combined(value: Any, combine: Callable[[Any, Any], Any], lanes: int) -> Any:
    """Its two halves, again and again. It needs a power of two."""
    while value.lanes > lanes:
        value = combine(
            value.picked(range(value.lanes // 2)),
            value.picked(range(value.lanes // 2, value.lanes)),
        )
    return value


def _padded(value: Any, spare: Any) -> Any:
    size = 1 << (value.lanes - 1).bit_length()
    return value.picked([min(at, value.lanes) for at in range(size)], spare.to(value.type))


def _collapsed(value: Any, combine: Callable[[Any, Any], Any], spare: Any) -> Any:
    return _combined(_padded(value, spare), combine, 1).lane(0)


@primitive(lambda value, lanes: _literal(lanes) and Vector(value.dtype, lanes.literal_value))
def fold(value: Any, lanes: Any) -> Any:
    """A shorter vector with the same total."""
    return _combined(value, lambda a, b: a + b, lanes.type.literal_value)


@primitive(dtype_of)
def total(value: Any) -> Any:
    return _collapsed(value, lambda a, b: a + b, value.beside(-0.0 if value.is_float else 0))


@primitive(dtype_of)
def largest(value: Any) -> Any:
    return _collapsed(value, lambda a, b: ((a > b) | (a != a)).where(a, b), value.lane(0))


@primitive(dtype_of)
def smallest(value: Any) -> Any:
    return _collapsed(value, lambda a, b: ((a < b) | (a != a)).where(a, b), value.lane(0))


@primitive(lambda array, at, size, sums, lanes: _literal(lanes) and types.none)
def collapse(array: Any, at: Any, size: Any, sums: Any, lanes: Any) -> None:
    """Store the total of each of so many vectors."""
    with _counting(size) as number:
        _write(array, at + number, total(_read(sums, number * lanes, lanes.type.literal_value)))
