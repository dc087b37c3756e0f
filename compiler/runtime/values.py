"""A number or a vector in a function that is being built. Its operators emit LLVM instructions."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

WORD = ir.IntType(32)


class ContractingBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Lets LLVM fuse a product with the sum that uses it, and so round once.

    LLVM decides this anew at each place. Where two copies of one expression must round alike,
    build with a plain `ir.IRBuilder`.
    """


@cache
def llvm_type(dtype: Any, lanes: int = 0) -> Any:
    """In a register, where a bool has one bit."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        element = {4: ir.FloatType(), 8: ir.DoubleType()}[dtype.itemsize]
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def call_function(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """Of llvmlite's own values and types. The function is declared at its first call."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(returns, [each.type for each in arguments])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


@dataclass(frozen=True, eq=False)
class Value:
    """Beside a vector, a number stands for its copies. A Python number takes the value's dtype.

    Integers keep their width and wrap round. `/` on them rounds towards zero, and may trap.
    """

    builder: Any
    llvm: Any
    dtype: np.dtype[Any]

    __array_ufunc__ = None  # so that NumPy's scalars leave `np.float32(2) * value` to this class

    @staticmethod
    def constant(builder: Any, number: Any, dtype: Any, lanes: int = 0) -> "Value":
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                number = float(dtype.type(number))
        else:
            number = int(number)
        return Value(builder, ir.Constant(llvm_type(dtype), number), dtype).spread(lanes)

    @property
    def lanes(self) -> int:
        """0 for a single number."""
        return self.llvm.type.count if isinstance(self.llvm.type, ir.VectorType) else 0

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def width(self) -> int:
        """Of one number, in bits."""
        return 1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize

    @property
    def suffix(self) -> str:
        """Of an LLVM intrinsic for its type, such as v8f32."""
        element = f"{'f' if self.is_float else 'i'}{self.width}"
        return f"v{self.lanes}{element}" if self.lanes else element

    def is_like(self, other: "Value") -> bool:
        return self.dtype == other.dtype and self.lanes == other.lanes

    def made(self, llvm: Any, dtype: Any = None) -> "Value":
        """Another value of the same function, by default of the same dtype."""
        return Value(self.builder, llvm, self.dtype if dtype is None else np.dtype(dtype))

    def beside(self, number: Any) -> "Value":
        """A constant that can meet this value. NumPy's scalars keep their own dtype."""
        if isinstance(number, Value):
            return number
        if isinstance(number, np.generic):
            return Value.constant(self.builder, number, number.dtype)
        if isinstance(number, float) and not self.is_float:
            return Value.constant(self.builder, number, np.float64)
        if self.dtype.kind == "b" and not isinstance(number, bool):
            return Value.constant(self.builder, number, np.int64)
        return Value.constant(self.builder, number, self.dtype)

    def to(self, dtype: Any) -> "Value":
        """As C converts it: a float that does not fit an integer has no defined result."""
        builder, dtype = self.builder, np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if dtype.kind == "b":
            return self != 0
        is_signed, width = self.dtype.kind == "i", 8 * dtype.itemsize
        if dtype.kind == "f" and self.is_float:
            convert = builder.fpext if width > self.width else builder.fptrunc
        elif dtype.kind == "f":
            convert = builder.sitofp if is_signed else builder.uitofp
        elif self.is_float:
            convert = builder.fptosi if dtype.kind == "i" else builder.fptoui
        elif width > self.width:
            convert = builder.sext if is_signed else builder.zext
        else:
            convert = builder.trunc  # which llvmlite leaves out between equal widths
        return self.made(convert(self.llvm, llvm_type(dtype, self.lanes)), dtype)

    def bits_as(self, dtype: Any) -> "Value":
        return self.made(self.builder.bitcast(self.llvm, llvm_type(dtype, self.lanes)), dtype)

    def spread(self, lanes: int) -> "Value":
        """A number in every lane. A vector of so many lanes stays as it is."""
        if lanes == self.lanes:
            return self
        if self.lanes:
            raise TypeError(f"a vector of {self.lanes} lanes meets one of {lanes}")
        vector = llvm_type(self.dtype, lanes)
        if isinstance(self.llvm, ir.Constant):
            return self.made(ir.Constant(vector, [self.llvm] * lanes))
        empty = ir.Constant(vector, ir.Undefined)
        return self.made(empty).with_lane(0, self).picked([0] * lanes)

    def picked(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """A vector of the lanes with these numbers. Those beyond its own are the other's."""
        numbers = [*lanes]
        mask = ir.Constant(ir.VectorType(WORD, len(numbers)), numbers)
        second = self if other is None else other
        return self.made(self.builder.shuffle_vector(self.llvm, second.llvm, mask))

    def lane(self, number: "int | Value") -> "Value":
        at = number.llvm if isinstance(number, Value) else WORD(number)
        return self.made(self.builder.extract_element(self.llvm, at))

    def with_lane(self, number: "int | Value", value: "Value") -> "Value":
        at = number.llvm if isinstance(number, Value) else WORD(number)
        return self.made(self.builder.insert_element(self.llvm, value.llvm, at))

    def intrinsic(self, name: str, *others: Any) -> "Value":
        """Calls llvm.NAME, whose operands and result have one type, such as sqrt or fma."""
        first, *rest = alike(self, *others)
        operands = [each.llvm for each in (first, *rest)]
        symbol = f"llvm.{name}.{first.suffix}"
        return first.made(call_function(self.builder, symbol, first.llvm.type, *operands))

    def where(self, chosen: Any, other: Any) -> "Value":
        """`chosen` where this test holds. Two Python numbers become float64 or int64."""
        if not isinstance(chosen, Value):
            chosen = (other if isinstance(other, Value) else self).beside(chosen)
        first, second = alike(chosen, other)
        lanes = max(self.lanes, first.lanes)
        operands = [each.spread(lanes).llvm for each in (self, first, second)]
        return first.made(self.builder.select(*operands))

    def _arithmetic(self, other: Any, on_floats: str, on_integers: str) -> "Value":
        left, right = alike(self, other)
        if not left.is_float:
            return left.made(getattr(self.builder, on_integers)(left.llvm, right.llvm))
        flags = ("contract",) if isinstance(self.builder, ContractingBuilder) else ()
        return left.made(getattr(self.builder, on_floats)(left.llvm, right.llvm, flags=flags))

    def _on_bits(self, other: Any, instruction: str) -> "Value":
        left, right = alike(self, other)
        return left.made(getattr(self.builder, instruction)(left.llvm, right.llvm))

    def _compared(self, other: Any, relation: str) -> "Value":
        left, right = alike(self, other)
        if left.is_float:
            compare = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        elif left.dtype.kind == "i":
            compare = self.builder.icmp_signed
        else:
            compare = self.builder.icmp_unsigned
        return left.made(compare(relation, left.llvm, right.llvm), bool)

    def __bool__(self) -> bool:
        raise TypeError("a value is known only when its code runs: choose with `where`")

    def __neg__(self) -> "Value":
        return self.made(self.builder.fneg(self.llvm)) if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.is_float else (self < 0).where(-self, self)

    def __invert__(self) -> "Value":
        return self ^ (True if self.dtype.kind == "b" else -1)

    def __add__(self, other: Any) -> "Value":
        return self._arithmetic(other, "fadd", "add")

    def __sub__(self, other: Any) -> "Value":
        return self._arithmetic(other, "fsub", "sub")

    def __rsub__(self, other: Any) -> "Value":
        return self.beside(other) - self

    def __mul__(self, other: Any) -> "Value":
        return self._arithmetic(other, "fmul", "mul")

    def __truediv__(self, other: Any) -> "Value":
        return self._arithmetic(other, "fdiv", "udiv" if self.dtype.kind == "u" else "sdiv")

    def __rtruediv__(self, other: Any) -> "Value":
        return self.beside(other) / self

    def __and__(self, other: Any) -> "Value":
        return self._on_bits(other, "and_")

    def __or__(self, other: Any) -> "Value":
        return self._on_bits(other, "or_")

    def __xor__(self, other: Any) -> "Value":
        return self._on_bits(other, "xor")

    def __lshift__(self, other: Any) -> "Value":
        return self._on_bits(other, "shl")

    def __rshift__(self, other: Any) -> "Value":
        return self._on_bits(other, "ashr" if self.dtype.kind == "i" else "lshr")

    def __lt__(self, other: Any) -> "Value":
        return self._compared(other, "<")

    def __le__(self, other: Any) -> "Value":
        return self._compared(other, "<=")

    def __gt__(self, other: Any) -> "Value":
        return self._compared(other, ">")

    def __ge__(self, other: Any) -> "Value":
        return self._compared(other, ">=")

    def __eq__(self, other: Any) -> "Value":  # type: ignore[override]
        return self._compared(other, "==")

    def __ne__(self, other: Any) -> "Value":  # type: ignore[override]
        return self._compared(other, "!=")

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__


def alike(*operands: Any) -> list[Value]:
    """Values and Python numbers as values of one type. A float's dtype wins over an integer's."""
    first = operands[0]
    if all(isinstance(each, Value) and each.is_like(first) for each in operands):
        return [*operands]  # the usual case, and much of the time to build a long function
    known = [each for each in operands if isinstance(each, Value)]
    leader = next((each for each in known if each.is_float), known[0])
    values = [leader.beside(each) for each in operands]
    dtypes = {each.dtype for each in values if each.is_float} or {each.dtype for each in values}
    dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)
    lanes = max(each.lanes for each in values)
    return [each.to(dtype).spread(lanes) for each in values]
