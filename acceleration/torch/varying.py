"""A stand-in for a float that changes from call to call, such as an annealed weight.

Python still does the float's own arithmetic, before the call. Each number that then meets a tensor
is an input of the kernel, rounded as PyTorch would round it. Any other use of the float raises.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from gradmark.compiler.arrays.refusals import refuse

MAX_FORMULA_SIZE = 64  # a loop could double it at each step
Name = int | str  # of an argument: its position or its keyword
Formula = Any  # None for the float itself, a number, or an operator and then its operands


class Term(NamedTuple):
    formula: Formula
    dtype: torch.dtype

    def at(self, number: float) -> Tensor:
        return torch.scalar_tensor(_evaluated(self.formula, number), dtype=self.dtype)


class NewTermError(Exception):
    def __init__(self, name: Name, term: Term) -> None:
        self.name, self.term = name, term


def _evaluated(formula: Formula, number: float) -> Any:
    if isinstance(formula, tuple):
        function, *operands = formula
        return function(*[_evaluated(each, number) for each in operands])
    return number if formula is None else formula


def _size_of(formula: Formula) -> int:
    return sum(map(_size_of, formula)) if isinstance(formula, tuple) else 1


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return (
        lambda self, other: self._combined(function, self, other),
        lambda self, other: self._combined(function, other, self),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Varying:
    name: Name
    tensors: Mapping[Term, Tensor]
    formula: Formula = None

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow)

    def __neg__(self) -> "Varying":
        return self._with((operator.neg, self.formula))

    def _with(self, formula: Formula) -> "Varying":
        if _size_of(formula) > MAX_FORMULA_SIZE:
            self._refuse()
        return Varying(self.name, self.tensors, formula)

    def _combined(self, function: Callable[[Any, Any], Any], *operands: Any) -> Any:
        tensor = next((each for each in operands if isinstance(each, Tensor)), None)
        if tensor is None:
            return self._with((function, *map(self._formula_of, operands)))
        # PyTorch takes some powers as roots, which differ from them at infinity.
        if function is operator.pow or not tensor.is_floating_point():
            self._refuse()
        term = Term(self.formula, tensor.dtype)
        if term not in self.tensors:
            raise NewTermError(self.name, term)
        return function(*[self.tensors[term] if it is self else it for it in operands])

    def _formula_of(self, operand: Any) -> Formula:
        if type(operand) is Varying and operand.name == self.name:
            return operand.formula
        return operand if type(operand) in (int, float) else self._refuse()

    def _refuse(self, *_: Any) -> NoReturn:
        refuse("this use of a float that changes from call to call")

    __bool__ = __eq__ = __hash__ = __repr__ = _refuse

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that code which asks goes on as it would for the float."""
        return float
