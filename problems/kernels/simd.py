"""Short vectors in registers, for kernels whose rows are too short for the compiler to vectorise.

`load(array, at, width)` reads `width` numbers from a C-contiguous array, starting at the flat
position `at`. `width` must be a constant. Nothing checks bounds, or wraps a negative position.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model
from numba.np.numpy_support import as_dtype

from gradmark.compiler.runtime.values import WORD, Value, call_function, llvm_type
from gradmark.problems.kernels.jit import FASTMATH

_INLINED = {"forceinline": True, "fastmath": FASTMATH}


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"{dtype}x{width}")


@register_model(_Vector)
class _InRegisters(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, llvm_type(as_dtype(kind.dtype), kind.width))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    at = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [at]), context.get_value_type(kind).as_pointer())


def _fits(array: Any, width: Any) -> bool:
    return array.layout == "C" and isinstance(width, types.IntegerLiteral)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, signature.return_type)
        return builder.load(address, align=1)

    if _fits(array, width):
        return _Vector(array.dtype, width.literal_value)(array, at, width), generate
    return None


@intrinsic(prefer_literal=True)
def zeros(_: Any, like: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    if _fits(like, width):
        return _Vector(like.dtype, width.literal_value)(like, width), generate
    return None


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), 1)

    return (types.none(array, at, vector), generate) if array.dtype == vector.dtype else None


@intrinsic
def add_to(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, vector)
        total = builder.fadd(builder.load(address, align=1), arguments[2])
        builder.store(total, address, 1)

    return (types.none(array, at, vector), generate) if array.dtype == vector.dtype else None


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Asks for a cache line early. Unlike a load, it may point past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, types.uint8)
        hints = WORD(0), WORD(3), WORD(1)  # to read, and keep, as data
        call_function(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    return types.none(array, at), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole = Value(builder, arguments[0], as_dtype(vector.dtype))
        lanes = [*map(whole.lane, range(vector.width))]
        while len(lanes) > 1:
            lanes = [*lanes[2:], lanes[0] + lanes[1]]
        return lanes[0].llvm

    return vector.dtype(vector), generate


def _arithmetic(operation: Any, *in_place: Any) -> None:
    """Between two vectors, or a vector and a number, which goes into every lane."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, _Vector) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            def value(llvm: Any, its: Any) -> Value:
                if its != kind:
                    llvm = context.cast(builder, llvm, its, kind.dtype)
                return Value(builder, llvm, as_dtype(kind.dtype))

            return operation(*map(value, arguments, signature.args)).llvm

        return kind(left, right), generate

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, _Vector) or isinstance(right, _Vector):
            return lambda left, right: apply(left, right)
        return None

    for each in (operation, *in_place):
        overload(each, jit_options=_INLINED, strict=False)(choose)


_arithmetic(operator.add, operator.iadd)
_arithmetic(operator.sub, operator.isub)
_arithmetic(operator.mul)
