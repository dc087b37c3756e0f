"""A tensor with NumPy's operators and attributes, for code that is written with `xp`.

A graph has nothing of it. TensorFlow's own switch for NumPy's behaviour would change every tensor
in the process, and those of the user's own code too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, final

import numpy as np
import tensorflow as tf

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.tensorflow import elementwise, indexing, linalg, reductions, shapes
from gradmark.backends.tensorflow.promotion import Tensor, dtype_of, on_promoted
from gradmark.diagnostics import Diagnostic
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees
from gradmark.problems.inputs.trees import Tree

ON_TENSORS = (
    elementwise.MEMBERS | shapes.MEMBERS | indexing.MEMBERS | reductions.MEMBERS | linalg.MEMBERS
)

_replacements: dict[int, Tensor] = {}  # by the id of the tensor that each stands for


@contextmanager
def replacing(tensors: list[Tensor], others: list[Tensor]) -> Iterator[None]:
    """Within it, an array of one of the tensors has the other, even in a closure."""
    global _replacements
    before, new = _replacements, dict(zip(map(id, tensors), others, strict=True))
    _replacements = {key: new.get(id(tensor), tensor) for key, tensor in before.items()} | new
    try:
        yield
    finally:
        _replacements = before


def unwrap(leaf: Any) -> Any:
    return _replacements.get(id(leaf.tensor), leaf.tensor) if isinstance(leaf, Array) else leaf


def wrap(leaf: Any) -> Any:
    return Array(leaf) if tf.is_tensor(leaf) else leaf


def unwrapped(tree: Tree) -> Tree:
    return trees.map_leaves(unwrap, tree)


def wrapped(tree: Tree) -> Tree:
    return trees.map_leaves(wrap, tree)


def tensors_in(tree: Tree, model: Tree) -> list[Any]:
    """The leaves that `model` has, without its Nones. A number stays one."""
    pairs = zip(trees.leaves(model), trees.leaves_like(model, tree), strict=True)
    return [unwrap(leaf) for like, leaf in pairs if like is not None]


def tree_of(tensors: Any, model: Tree) -> Tree:
    stream = iter(tensors)
    return trees.map_leaves(lambda like: None if like is None else wrap(next(stream)), model)


def on_arrays(function: Function) -> Function:
    """`function` takes tensors, and returns them."""
    return lambda *args, **kwargs: wrapped(function(*unwrapped(args), **unwrapped(kwargs)))


def _method(name: str) -> Function:
    return on_arrays(ON_TENSORS[name])


def _both_ways(function: Function) -> tuple[Function, Function]:
    return on_arrays(function), on_arrays(lambda right, left: function(left, right))


def _bitwise(on_booleans: Function, on_integers: Function) -> Function:
    return on_promoted(lambda *x: (on_booleans if x[0].dtype.is_bool else on_integers)(*x))


@final
class Array:
    __slots__ = ("tensor",)
    __array_ufunc__ = None  # so that a NumPy array on the left leaves an operator to this one

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __repr__(self) -> str:
        return repr(self.tensor)

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        return tf.convert_to_tensor(unwrap(self), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.tensor)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(self.tensor.shape.num_elements())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return map(Array, tf.unstack(unwrap(self), len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """In a trace, only a constant has numbers."""
        known = tf.get_static_value(self.tensor)
        if known is None:
            raise UnsupportedError(Diagnostic("tensorflow-needs-numbers"))
        return np.array(known, dtype)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __index__(self) -> int:
        return np.asarray(self).__index__()

    def item(self) -> Any:
        return np.asarray(self).item()

    def reshape(self, *shape: Any) -> "Array":
        return Array(shapes.reshape(unwrap(self), shape[0] if len(shape) == 1 else shape))

    def transpose(self, *axes: Any) -> "Array":
        return Array(shapes.transpose(unwrap(self), axes[0] if len(axes) == 1 else axes or None))

    __getitem__ = on_arrays(indexing.getitem)
    __neg__, __pos__, __abs__ = _method("negative"), _method("positive"), _method("abs")
    __add__, __radd__ = _both_ways(ON_TENSORS["add"])
    __sub__, __rsub__ = _both_ways(ON_TENSORS["subtract"])
    __mul__, __rmul__ = _both_ways(ON_TENSORS["multiply"])
    __truediv__, __rtruediv__ = _both_ways(ON_TENSORS["divide"])
    __floordiv__, __rfloordiv__ = _both_ways(ON_TENSORS["floor_divide"])
    __mod__, __rmod__ = _both_ways(ON_TENSORS["remainder"])
    __pow__, __rpow__ = _both_ways(ON_TENSORS["power"])
    __matmul__, __rmatmul__ = _both_ways(ON_TENSORS["matmul"])
    __and__, __rand__ = _both_ways(_bitwise(tf.logical_and, tf.bitwise.bitwise_and))
    __or__, __ror__ = _both_ways(_bitwise(tf.logical_or, tf.bitwise.bitwise_or))
    __xor__, __rxor__ = _both_ways(_bitwise(tf.not_equal, tf.bitwise.bitwise_xor))
    __invert__ = on_arrays(_bitwise(tf.logical_not, tf.bitwise.invert))
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")

    T = property(_method("transpose"))
    mT = property(on_arrays(tf.linalg.matrix_transpose))
    real, imag = property(_method("real")), property(_method("imag"))
    astype, conj, dot = _method("astype"), _method("conj"), _method("dot")
    ravel, flatten, squeeze = _method("ravel"), _method("ravel"), _method("squeeze")
    sum, mean, prod = _method("sum"), _method("mean"), _method("prod")
    max, min, var, std = _method("max"), _method("min"), _method("var"), _method("std")
    all, any, cumsum = _method("all"), _method("any"), _method("cumsum")
    argmax, argmin, clip = _method("argmax"), _method("argmin"), _method("clip")
