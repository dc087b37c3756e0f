"""NumPy's functions for tensors, by their names in `xp`. Each is an attribute of this module."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gradmark.compiler.arrays import (
    indexing,
    linalg,
    methods,
    products,
    rules,
    shaping,
    sorting,
    tensors,
    updates,
)
from gradmark.compiler.arrays.functions import where
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import as_tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _cholesky(a: Any, *, upper: bool = False) -> Tensor:
    """It reads one triangle, as NumPy does. Its gradient is symmetric, as every framework's is."""
    x = as_tensor(a)
    if upper:
        return indexing.matrix_transpose(_cholesky(x.mT))
    return linalg.cholesky(rules.ruled(x, (x + x.mT) / 2) if x.moves else x)


def _solve(a: Any, b: Any) -> Tensor:
    right = as_tensor(b)
    return linalg.solve(a, right[:, None])[..., 0] if right.ndim == 1 else linalg.solve(a, right)


def _searchsorted(a: Any, v: Any, side: str = "left") -> Tensor:
    """A binary search. A NaN is larger than any number."""
    ordered, values = as_tensor(a), as_tensor(v)
    [length] = ordered.shape
    reaches, reach = [], 1
    while reach <= length:
        reaches.append(reach)
        reach *= 2
    count = tensors.broadcast_to(0, values.shape)  # of the entries that are known to come before
    for reach in reversed(reaches):
        further = tensors.apply("minimum", count + reach, length)
        entry = ordered[further - 1]
        is_before = _is_less(entry, values) if side == "left" else ~_is_less(values, entry)
        count = where(is_before, further, count)
    return count


def _is_less(a: Tensor, b: Tensor) -> Any:
    return (a < b) | ((b != b) & (a == a))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **methods.BY_NAME,
    "broadcast_to": tensors.broadcast_to,
    "concatenate": tensors.concatenate,
    "take_along_axis": indexing.take_along_axis,
    "einsum": products.einsum,
    "tensordot": products.tensordot,
    "asarray": shaping.asarray,
    "array": shaping.asarray,
    "diag": shaping.diag,
    "split": shaping.split,
    "hstack": shaping.hstack,
    "vstack": shaping.vstack,
    "tile": shaping.tile,
    "kron": shaping.kron,
    "sort": sorting.sort,
    "argsort": sorting.argsort,
    "searchsorted": _searchsorted,
    "scatter_add": lambda target, index, values: updates.scatter_rows("add", target, index, values),
    "linalg.cholesky": _cholesky,
    "linalg.solve": _solve,
    "linalg.inv": linalg.inv,
    "linalg.det": linalg.det,
    "linalg.slogdet": lambda a: SlogdetResult(*linalg.slogdet(a)),
}
# These give a tensor even if they are given none, so that a long array need not be compiled in.
CREATING: dict[str, Callable[..., Tensor]] = {
    "full": shaping.full,
    "zeros": lambda shape, dtype=None: shaping.full(shape, 0.0, dtype),
    "ones": lambda shape, dtype=None: shaping.full(shape, 1.0, dtype),
    "full_like": shaping.full_like,
    "zeros_like": lambda a, dtype=None: shaping.full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: shaping.full_like(a, 1, dtype),
    "eye": shaping.eye,
    "arange": shaping.arange,
}


def __getattr__(name: str) -> Callable[..., Any]:
    if (function := FUNCTIONS.get(name) or CREATING.get(name)) is None:
        raise AttributeError(f"there is no xp.{name} for tensors")
    return function
