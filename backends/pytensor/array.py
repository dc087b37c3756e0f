"""The array that `xp` code gets while its graph is built.

A PyTensor variable has a symbolic `shape`, no `len`, and an `==` that compares identities. It also
takes a Python number for the narrowest dtype that holds it. `Traced` behaves as NumPy's arrays do.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, final

import numpy as np
import pytensor.tensor as pt
from pytensor import config
from pytensor.graph import Variable, graph_replace
from pytensor.tensor.basic import infer_static_shape

from gradmark.backends.errors import UnsupportedError
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.types import Array


def variable_of(value: Any, dtype: Any = None) -> Variable:
    """Of an array, a number, or a nested list of either. Python's floats get the cell's dtype."""
    if isinstance(value, Traced):
        variable = value.variable
    elif isinstance(value, Variable):
        variable = value
    elif any(isinstance(leaf, Traced) for leaf in trees.leaves(value)):
        variable = pt.stack(promoted(value))
    else:
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype.kind == "f" and not isinstance(value, np.ndarray):
            array = array.astype(config.floatX)
        variable = pt.constant(array, dtype=array.dtype.name)
    if variable.dtype.startswith("complex"):
        raise UnsupportedError(Diagnostic("pytensor-has-no-complex-gradient"))
    return variable if dtype is None else variable.astype(np.dtype(dtype).name)


def is_float(variable: Variable) -> bool:
    return np.issubdtype(variable.dtype, np.floating)


def promoted(operands: Sequence[Any]) -> list[Variable]:
    """In one dtype, which neither a Python number nor an array of integers makes a wider float."""
    given = [each if isinstance(each, int | float) else variable_of(each) for each in operands]
    arrays = [each for each in given if isinstance(each, Variable)]
    if floats := [each.dtype for each in arrays if is_float(each)]:
        dtype = np.result_type(*floats)
    elif any(isinstance(each, float) for each in given):
        dtype = np.dtype(config.floatX)
    else:
        dtype = np.result_type(*(getattr(each, "dtype", each) for each in given))
    return [variable_of(each, dtype) for each in given]


def with_shape(variable: Variable, shape: Sequence[int]) -> "Traced":
    is_known = variable.type.shape == tuple(shape)
    return Traced(variable if is_known else pt.specify_shape(variable, shape))


def traced(variable: Variable, operands: Sequence[Variable] = ()) -> "Traced":
    """A length that its type leaves open is worked out, looking back as far as `operands`."""
    shape = variable.type.shape
    if None in shape:
        cuts = {operand: operand.type() for operand in operands if operand.owner}
        _, shape = infer_static_shape(tuple(graph_replace(variable, cuts, strict=False).shape))
    if None in shape:
        raise UnsupportedError(Diagnostic("pytensor-shape-from-values"))
    return with_shape(variable, shape)


def lifted(function: Function, arrays: int = 1) -> Any:
    """PyTensor's function, for `xp`. So many of its first arguments are arrays of one dtype."""

    def apply(*args: Any, **kwargs: Any) -> Any:
        operands = promoted(args[:arrays])
        float_dtype = operands[0].dtype if is_float(operands[0]) else config.floatX

        def finished(result: Variable) -> Traced:
            return traced(result.astype(float_dtype) if is_float(result) else result, operands)

        results = function(*operands, *args[arrays:], **kwargs)
        if isinstance(results, Variable):
            return finished(results)
        return tuple(map(finished, results))

    return apply


def _operator(function: Function) -> tuple[Any, Any]:
    """The method, and its reflection."""
    return lifted(function, 2), lifted(lambda right, left: function(left, right), 2)


@final
class Traced:
    """A variable whose type has every length."""

    __array_ufunc__ = None  # so that NumPy's arrays leave an operator to this class

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self.shape: tuple[int, ...] = tuple(map(int, variable.type.shape))
        self.dtype = np.dtype(variable.dtype)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    __add__, __radd__ = _operator(pt.add)
    __sub__, __rsub__ = _operator(pt.sub)
    __mul__, __rmul__ = _operator(pt.mul)
    __truediv__, __rtruediv__ = _operator(pt.true_div)
    __floordiv__, __rfloordiv__ = _operator(pt.floor_div)
    __mod__, __rmod__ = _operator(pt.mod)
    __pow__, __rpow__ = _operator(pt.pow)
    __matmul__, __rmatmul__ = _operator(pt.matmul)
    __and__, __rand__ = _operator(pt.bitwise_and)
    __or__, __ror__ = _operator(pt.bitwise_or)
    __xor__, __rxor__ = _operator(pt.bitwise_xor)
    __lt__, __gt__ = _operator(pt.lt)
    __le__, __ge__ = _operator(pt.le)
    __eq__, __ne__ = lifted(pt.eq, 2), lifted(pt.neq, 2)
    __neg__, __abs__, __invert__ = lifted(pt.neg), lifted(pt.abs), lifted(pt.invert)
    sum, mean, prod = lifted(pt.sum), lifted(pt.mean), lifted(pt.prod)
    max, min, ravel = lifted(pt.max), lifted(pt.min), lifted(pt.flatten)
    T = property(lifted(pt.transpose))

    def __pos__(self) -> "Traced":
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, index: Any) -> "Traced":
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(each.variable if isinstance(each, Traced) else each for each in parts)
        operands = [each for each in (self.variable, *parts) if isinstance(each, Variable)]
        return traced(self.variable[parts], operands)

    def reshape(self, *shape: Any) -> "Traced":
        no_data = np.empty(self.shape, dtype=[])  # NumPy works out a length of -1
        lengths = no_data.reshape(*shape).shape
        return with_shape(self.variable.reshape(lengths), lengths)

    def astype(self, dtype: Any) -> "Traced":
        return asarray(self, dtype)

    def _refuse_number(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(Diagnostic("pytensor-needs-numbers"))

    __bool__ = __int__ = __float__ = __index__ = __array__ = _refuse_number


def asarray(a: Array, dtype: Any = None) -> Traced:
    return traced(variable_of(a, dtype))
