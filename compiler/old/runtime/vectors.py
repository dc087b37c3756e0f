"""A vector of numbers as one value in Numba, and a way to write functions of it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

WORD = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def dtype_of(kind: Any) -> Any:
    return types.unliteral(getattr(kind, "dtype", kind))


def lanes_of(kind: Any) -> int:
    """0 for a single number."""
    return getattr(kind, "lanes", 0)


def type_of(dtype: Any, lanes: int) -> Any:
    return Vector(dtype, lanes) if lanes else dtype


def common_type(*kinds: Any) -> Any:
    """A single number takes the dtype of a vector of floats."""
    floats = [each for each in kinds if isinstance(dtype_of(each), types.Float)]
    dtypes = [*map(dtype_of, [each for each in floats if lanes_of(each)] or floats or kinds)]
    widest = max(dtypes, key=lambda it: it.bitwidth) if floats else types.int64
    is_boolean = all(each == types.boolean for each in dtypes)
    return type_of(types.boolean if is_boolean else widest, max(map(lanes_of, kinds)))


@dataclass
class Value:
    """A number or a vector in a kernel that is being compiled. Its operators emit instructions."""

    context: Any
    builder: Any
    type: Any
    llvm: Any

    @property
    def dtype(self) -> Any:
        return dtype_of(self.type)

    @property
    def lanes(self) -> int:
        return lanes_of(self.type)

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    def made(self, llvm: Any, dtype: Any = None, lanes: int | None = None) -> "Value":
        kind = type_of(dtype or self.dtype, self.lanes if lanes is None else lanes)
        return Value(self.context, self.builder, kind, llvm)

    def beside(self, number: Any) -> "Value":
        """A Python number as a value."""
        if isinstance(number, Value):
            return number
        dtype = (
            self.dtype
            if self.is_float
            else types.float64
            if isinstance(number, float)
            else types.int64
        )
        return self.made(self.context.get_constant(dtype, number), dtype, 0)

    def to(self, kind: Any) -> "Value":
        builder, dtype, llvm = self.builder, dtype_of(kind), self.llvm
        if dtype != self.dtype:
            target = self.context.get_value_type(type_of(dtype, self.lanes))
            is_signed, bits = (
                getattr(self.dtype, "signed", False),
                getattr(self.dtype, "bitwidth", 1),
            )
            if isinstance(dtype, types.Float) and self.is_float:
                convert = builder.fpext if dtype.bitwidth > bits else builder.fptrunc
            elif isinstance(dtype, types.Float):
                convert = builder.sitofp if is_signed else builder.uitofp
            elif self.is_float:
                convert = builder.fptosi
            else:
                convert = (
                    builder.trunc
                    if dtype.bitwidth < bits
                    else builder.sext
                    if is_signed
                    else builder.zext
                )
            llvm = convert(llvm, target)
        if lanes_of(kind) and not self.lanes:
            empty = ir.Constant(self.context.get_value_type(kind), ir.Undefined)
            first = builder.insert_element(empty, llvm, WORD(0))
            llvm = builder.shuffle_vector(first, empty, ir.VectorType(WORD, kind.lanes)(None))
        return self.made(llvm, dtype, lanes_of(kind) or self.lanes)

    def bits_as(self, dtype: Any) -> "Value":
        target = self.context.get_value_type(type_of(dtype, self.lanes))
        return self.made(self.builder.bitcast(self.llvm, target), dtype)

    def picked(self, lanes: Any, other: "Value | None" = None) -> "Value":
        """Lanes beyond its own are the other's."""
        mask = ir.VectorType(WORD, len(lanes))([*lanes])
        return self.made(
            self.builder.shuffle_vector(self.llvm, (other or self).llvm, mask), lanes=len(lanes)
        )

    def lane(self, number: int) -> "Value":
        return self.made(self.builder.extract_element(self.llvm, WORD(number)), lanes=0)

    @property
    def suffix(self) -> str:
        """Of an LLVM function for its type."""
        element = f"{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"
        return f"v{self.lanes}{element}" if self.lanes else element

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [each.type for each in arguments])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), arguments
        )

    def binary(self, other: Any, on_floats: str, on_integers: str) -> "Value":
        left, right = alike(self, other)
        instruction = on_floats if left.is_float else on_integers
        if instruction.isalpha() or instruction.endswith("_"):
            return left.made(getattr(self.builder, instruction)(left.llvm, right.llvm))
        compare = self.builder.fcmp_unordered if instruction == "!=" else self.builder.fcmp_ordered
        compare = compare if left.is_float else self.builder.icmp_signed
        return left.made(compare(instruction, left.llvm, right.llvm), types.boolean)

    def where(self, chosen: Any, other: Any) -> Any:
        chosen, other = alike(chosen, other)
        kind = type_of(chosen.dtype, max(self.lanes, chosen.lanes))
        test = self.to(type_of(types.boolean, lanes_of(kind)))
        return chosen.made(
            self.builder.select(test.llvm, chosen.to(kind).llvm, other.to(kind).llvm),
            lanes=lanes_of(kind),
        )

    def __neg__(self) -> "Value":
        return (
            self.made(self.builder.fneg(self.llvm)) if self.is_float else self.binary(-1, "", "mul")
        )


def alike(one: Any, other: Any) -> tuple[Value, Value]:
    one, other = (one, one.beside(other)) if isinstance(one, Value) else (other.beside(one), other)
    kind = common_type(one.type, other.type)
    return one.to(kind), other.to(kind)


def primitive(typer: Callable[..., Any], key: Any = None, *signatures: Any) -> Callable[[Any], Any]:
    """Makes a function of Values callable in a kernel. `typer` gives its result's type."""

    def register(function: Any) -> Any:
        class Template(templates.AbstractTemplate):  # type: ignore[misc]
            prefer_literal = key is None

            def generic(self, arguments: Any, keywords: Any) -> Any:
                result = typer(*arguments)
                return None if result is None else templates.signature(result, *arguments)

        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            result = function(
                *(
                    Value(context, builder, *each)
                    for each in zip(signature.args, arguments, strict=True)
                )
            )
            if isinstance(result, list):
                return context.make_tuple(
                    builder, signature.return_type, [it.llvm for it in result]
                )
            return context.get_dummy_value() if result is None else result.llvm

        Template.key = key or function
        templates.builtin_registry.register_global(Template.key, types.Function(Template))
        for kinds in signatures or [[types.VarArg(types.Any)]]:
            lower_builtin(key or function, *kinds)(lower)
        return function

    return register


def _define_operator(name: str, on_floats: str, on_integers: str) -> None:
    def method(left: Value, right: Any) -> Value:
        return left.binary(right, on_floats, on_integers)

    def typer(left: Any, right: Any) -> Any:
        if not (isinstance(left, Vector) or isinstance(right, Vector)):
            return None  # nor for another derived file's vectors, which have operators of their own
        kind = common_type(left, right)
        return Vector(types.boolean, kind.lanes) if on_floats[:1] in [*"<>=!"] else kind

    setattr(Value, f"__{name}__", method)
    setattr(Value, f"__r{name}__", lambda right, left: method(right.beside(left), right))
    pairs = [(Vector, Vector), (Vector, types.Any), (types.Any, Vector)]
    for key in [f"__{name}__", *["__iadd__"] * (name == "add")]:
        primitive(typer, getattr(operator, key), *pairs)(method)


for _names in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", "sdiv"),
    ("and", "", "and_"),
    ("or", "", "or_"),
    *zip(["lt", "le", "gt", "eq", "ne"], *[["<", "<=", ">", "==", "!="]] * 2, strict=True),
]:
    _define_operator(*_names)
