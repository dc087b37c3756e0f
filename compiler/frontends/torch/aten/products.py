"""Products of vectors and matrices."""

from collections.abc import Sequence
from typing import Any

from gradmark.compiler.arrays import calls, products, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.symbolic import agree, value_of
from gradmark.compiler.frontends.torch.aten.arithmetic import multiply, scaled
from gradmark.compiler.frontends.torch.aten.axes import axis_of
from gradmark.compiler.frontends.torch.aten.promotion import check_same_dtype
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.views import Shape, reshaped


def _contracted(a: Tensor, b: Tensor, subscripts: str) -> tuple[Tensor, list[Any]]:
    """As einsum's result, but with the axes apart that a reshape has merged; and its true shape.

    PyTorch merges axes to make every product one of matrices, and splits them again afterwards. A
    loop over a merged axis would have to divide its index.
    """
    check_same_dtype(a, b)
    *terms, kept = subscripts.replace("->", ",").split(",")
    lengths, parts = dict[str, Any](), dict[str, Shape]()
    for x, term in zip((a, b), terms, strict=True):
        for label, length, factors in zip(term, x.shape, _factors(x), strict=True):
            if lengths.setdefault(label, length) != length:
                raise RuntimeError(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
            parts[label] = max(parts.get(label, ()), factors, key=len)

    def labels(term: str) -> list[tuple[str, int]]:
        return [(label, at) for label in term for at in range(len(parts[label]))]

    operands = [
        reshaped(x, [n for label in term for n in parts[label]])
        for x, term in zip((a, b), terms, strict=True)
    ]
    result = products.contract(operands, [*map(labels, terms)], labels(kept))
    return result, [lengths[label] for label in kept]


def _unmerged(x: Tensor) -> list[Shape]:
    return [(length,) for length in x.shape]


@calls.kept_as(_unmerged)
def _factors(x: Tensor) -> list[Shape]:
    """For each axis, the lengths of those that a reshape has merged into it."""
    plain = _unmerged(x)
    if x.op != "reshape" or not value_of(x.size):
        return plain
    waiting, found = [n for n in x.args[0].shape if not agree(n, 1)], list[Shape]()
    for length in x.shape:
        run, size = list[Any](), 1
        while waiting and value_of(size) < value_of(length):
            run.append(waiting.pop(0))
            size *= run[-1]
        if not agree(size, length):
            return plain
        found.append(tuple(run) or (length,))
    return found


def _product(a: Tensor, b: Tensor, subscripts: str) -> Tensor:
    return reshaped(*_contracted(a, b, subscripts))


def _added(x: Tensor, a: Tensor, b: Tensor, subscripts: str, beta: Any, alpha: Any) -> Tensor:
    """With a `beta` of zero, not even a NaN in x counts."""
    check_same_dtype(x, a)
    result, shape = _contracted(a, b, subscripts)
    result = scaled(result, alpha)
    if beta == 0:
        return reshaped(result, shape)
    is_a_bias = x.ndim == 1 and agree(x.shape[0], shape[-1])
    if is_a_bias and agree(shape[-1], result.shape[-1]):
        return reshaped(scaled(x, beta) + result, shape)
    return tensors.broadcast_to(scaled(x, beta), shape) + reshaped(result, shape)


@aten("dot", "vdot")
def dot(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b, "j,j->")


@aten("mv")
def matrix_vector(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b, "ij,j->i")


@aten("mm", layout="row-major")
def matrix_matrix(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b, "ij,jk->ik")


@aten("bmm", layout="row-major")
def batch_of_products(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b, "bij,bjk->bik")


@aten("addmv")
def add_matrix_vector(x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, a, b, "ij,j->i", beta, alpha)


@aten("addmm", layout="row-major")
def add_matrix_matrix(x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, a, b, "ij,jk->ik", beta, alpha)


@aten("baddbmm", layout="row-major")
def add_batch(x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, a, b, "bij,bjk->bik", beta, alpha)


@aten("addbmm")
def add_sum_of_batch(x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, a, b, "bij,bjk->ik", beta, alpha)


@aten("addr")
def add_outer(x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(x, a, b, "i,k->ik", beta, alpha)


@aten("_trilinear", layout="other")
def trilinear(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    *places: Sequence[int],
) -> Tensor:
    """`places` has the axes that each operand lacks, and then those that are summed over."""
    check_same_dtype(a, b, c)
    ndim = a.ndim + len(places[0])
    *labels, kept = ([at for at in range(ndim) if at not in each] for each in places[:4])
    return products.contract([a, b, c], labels, kept)


@aten("linalg_cross", layout="other")
def cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    axis = axis_of(dim, a.ndim)
    if a.ndim != b.ndim or a.shape[axis] != 3 or b.shape[axis] != 3:
        raise RuntimeError("a cross product needs two axes of length 3")
    u, v = ([tensors.along(x, axis, slice(at, at + 1)) for at in range(3)] for x in (a, b))
    parts = [multiply(u[i], v[j]) - multiply(u[j], v[i]) for i, j in ((1, 2), (2, 0), (0, 1))]
    return tensors.concatenate(parts, axis)
