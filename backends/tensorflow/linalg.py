"""`xp`'s products, linear algebra and Fourier transforms, on tensors."""

import math
from collections import namedtuple
from typing import Any

import numpy as np
import tensorflow as tf

from gradmark.backends.tensorflow.promotion import (
    Tensor,
    asarray,
    common_dtype,
    floating,
    on_floats,
    promoted,
)
from gradmark.backends.tensorflow.shapes import (
    axes_of,
    broadcast_to,
    diagonal,
    integers,
    ravel,
    reshape,
    roll,
    swapaxes,
)
from gradmark.problems.definition import Function

Eigh = namedtuple("Eigh", "eigenvalues eigenvectors")
Qr = namedtuple("Qr", "Q R")
Slogdet = namedtuple("Slogdet", "sign logabsdet")
Svd = namedtuple("Svd", "U S Vh")


def _untransposed(a: Tensor) -> tuple[Tensor, bool]:
    """A product takes a flag in place of a transposed copy that was made in the same graph."""
    is_local = tf.is_symbolic_tensor(a) and a.graph is tf.compat.v1.get_default_graph()
    if is_local and a.op.type == "Transpose" and a.shape.rank == 2:
        source, order = a.op.inputs
        if np.array_equal(tf.get_static_value(order), [1, 0]):
            return source, True
    return a, False


def matmul(x1: Any, x2: Any) -> Tensor:
    x1, x2 = promoted(x1, x2)
    (a, transpose_a), (b, transpose_b) = _untransposed(x1), _untransposed(x2)
    if a.shape.rank == b.shape.rank == 1:
        a.shape.assert_is_compatible_with(b.shape)
        return tf.reduce_sum(a * b)
    if b.shape.rank == 1:
        return tf.linalg.matvec(a, b, transpose_a)
    if a.shape.rank == 1:
        return tf.linalg.matvec(b, a, not transpose_b)
    return tf.matmul(a, b, transpose_a, transpose_b)


def dot(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    if a.shape.rank == 0 or b.shape.rank == 0:
        return a * b
    return matmul(a, b) if b.shape.rank <= 2 else tensordot(a, b, (-1, -2))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    if not isinstance(axes, int):
        axes = [integers(each) for each in axes]
    return tf.tensordot(*promoted(a, b), axes)


def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Tensor:
    """TensorFlow always chooses the order of the contractions."""
    return tf.einsum(subscripts, *promoted(*operands))


def outer(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    return reshape(a, (-1, 1)) * ravel(b)


def kron(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b)
    ndim = max(a.shape.rank, b.shape.rank)
    left, right = ([1] * (ndim - each.shape.rank) + list(each.shape) for each in (a, b))
    a = reshape(a, [each for length in left for each in (length, 1)])
    b = reshape(b, [each for length in right for each in (1, length)])
    return reshape(a * b, np.multiply(left, right))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    [x] = floating(x)
    axes = axes_of(axis, x.shape.rank)
    if ord is None or ord == "fro":
        squares = tf.square(tf.abs(x) if x.dtype.is_complex else x)
        return tf.sqrt(tf.reduce_sum(squares, axes, keepdims))
    if len(axes) == 2:
        return tf.math.real(tf.norm(x, ord, tuple(axes), keepdims))
    if ord in (math.inf, -math.inf):
        return (tf.reduce_max if ord > 0 else tf.reduce_min)(tf.abs(x), axes, keepdims)
    if ord == 0:
        return tf.math.count_nonzero(x, axes, keepdims, x.dtype.real_dtype)
    return tf.reduce_sum(tf.abs(x) ** ord, axes, keepdims) ** (1 / ord)


def solve(a: Any, b: Any) -> Tensor:
    a, b = floating(a, b)
    if b.shape.rank == 1:
        return solve(a, b[:, None])[..., 0]
    batch = np.broadcast_shapes(tuple(a.shape[:-2]), tuple(b.shape[:-2]))
    return tf.linalg.solve(*(broadcast_to(each, (*batch, *each.shape[-2:])) for each in (a, b)))


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return tf.linalg.svd(*floating(a), compute_uv=False)
    values, left, right = tf.linalg.svd(*floating(a), full_matrices)
    return Svd(left, values, tf.linalg.adjoint(right))


def qr(a: Any, mode: str = "reduced") -> Any:
    factors = Qr(*tf.linalg.qr(*floating(a), full_matrices=mode == "complete"))
    return factors.R if mode == "r" else factors


def _with_length(a: Tensor, length: int) -> Tensor:
    """Its last axis is cut short, or padded with zeros."""
    if length <= a.shape[-1]:
        return a[..., :length]
    return tf.pad(a, [(0, 0)] * (a.shape.rank - 1) + [(0, length - a.shape[-1])])


def _fourier(name: str) -> Function:
    def transformed(a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Tensor:
        a = swapaxes(asarray(a, common_dtype(a, 0.0 if name == "rfft" else 0j)), axis, -1)
        if n is None:
            n = 2 * (a.shape[-1] - 1) if name == "irfft" else a.shape[-1]
        if name in ("rfft", "irfft"):
            result = getattr(tf.signal, name)(a, [n])
        else:
            result = getattr(tf.signal, name)(_with_length(a, n))
        if norm in ("ortho", "forward"):
            scale = math.sqrt(n) if norm == "ortho" else n
            result = result * scale if name.startswith("i") else result / scale
        return swapaxes(result, axis, -1)

    return transformed


def _on_each_axis(transform: Function) -> Function:
    def transformed(a: Tensor, s: Any = None, axes: Any = None, norm: Any = None) -> Tensor:
        if axes is None:
            axes = range(-len(a.shape if s is None else s), 0)
        for at, axis in enumerate(axes):
            a = transform(a, None if s is None else s[at], axis, norm)
        return a

    return transformed


def _shifting(sign: int) -> Function:
    def shifted(x: Tensor, axes: Any = None) -> Tensor:
        axes = axes_of(axes, x.shape.rank)
        return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)

    return shifted


MEMBERS: dict[str, Function] = {
    **{function.__name__: function for function in (matmul, dot, tensordot, einsum, outer, kron)},
    "trace": lambda *args, **kwargs: tf.reduce_sum(diagonal(*args, **kwargs), -1),
    **{f"linalg.{function.__name__}": function for function in (norm, solve, svd, qr)},
    **{
        f"linalg.{name}": on_floats(getattr(tf.linalg, name))
        for name in ("inv", "pinv", "cholesky", "det", "eigvalsh")
    },
    "linalg.slogdet": on_floats(lambda a: Slogdet(*tf.linalg.slogdet(a))),
    "linalg.eigh": on_floats(lambda a: Eigh(*tf.linalg.eigh(a))),
    **{f"fft.{name}": _fourier(name) for name in ("fft", "ifft", "rfft", "irfft")},
    "fft.fftn": _on_each_axis(_fourier("fft")),
    "fft.ifftn": _on_each_axis(_fourier("ifft")),
    "fft.fftshift": _shifting(1),
    "fft.ifftshift": _shifting(-1),
}
