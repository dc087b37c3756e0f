"""The cases, as expressions over a few small inputs."""

import ast
import re
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from gradmark.backends.xp import names
from gradmark.problems.definition import Function

_rng = np.random.default_rng(0)
# Between 0.1 and 0.9, which is inside nearly every function's domain.
FLOATS = {
    name: _rng.uniform(0.1, 0.9, shape).astype(np.float32)
    for name, shape in {"a": (2, 3), "b": (2, 3), "v": (3,), "m": (3, 3), "t": (2, 3, 2)}.items()
}
FLOATS["p"] = FLOATS["m"] + np.diag([1, 2, 3]).astype(np.float32)
held = {name: array.astype(np.float64) for name, array in FLOATS.items()}
INTEGERS = {
    "rows": np.array([2, 0, 2, 1]),
    "grid": np.array([[2, 0, 2], [1, 1, 0]]),
    "back": np.array([-1, 0, -1]),
}


@dataclass(frozen=True)
class Case:
    expression: str
    same_as: str | None = None  # for what NumPy cannot run: the same, worked out by hand

    @property
    def subject(self) -> str | None:
        """The function that the case is about: its first."""
        found = re.search(r"xp\.([\w.]+)\(", self.expression)
        return found[1] if found else None

    @cached_property
    def names(self) -> list[str]:
        used = {
            node.id for node in ast.walk(ast.parse(self.expression)) if isinstance(node, ast.Name)
        }
        return [name for name in (*FLOATS, *INTEGERS) if name in used]

    @property
    def function(self) -> Function:
        return _compiled(self.expression, *self.names)

    @property
    def on_numpy(self) -> Function:
        return _compiled(self.same_as or self.expression, *self.names)


@cache
def _compiled(expression: str, *arguments: str) -> Function:
    if re.match(r"xp\.fft\.(i?fftn?|rfft)\(", expression):
        expression = f"xp.real((1 + 2j) * {expression})"  # real, and with both parts in it
    made: Function = eval(f"lambda xp, {', '.join(arguments)}: {expression}")
    return made


_ELEMENTWISE = [
    *(f"xp.{name}(a)" for name in names.UNARY if name not in ("arccosh", "imag", "angle")),
    *(f"xp.{name}(a, v)" for name in names.BINARY if "logical" not in name),
    *(f"xp.logical_{name}(a > 0.5, v > 0.3)" for name in ("and", "or")),
    *"""
    xp.arccosh(1 + a)
    xp.abs(a - 0.5) + xp.sign(b - 0.5)
    xp.imag(a + 1j * b)
    xp.angle(a + 1j * b)
    xp.real(xp.conj(a + 1j * b) * (v + 2j))
    xp.abs(a + 1j * b)
    xp.copysign(a, v - 0.5)
    xp.erf(a)
    xp.erfc(a)
    xp.expit(a)
    xp.logit(a)
    xp.gammaln(a)
    xp.digamma(a)
    xp.ndtr(a)
    xp.xlogy(a, v)
    xp.log(2 * xp.pi) * a + xp.sqrt(2)
    xp.maximum(a, 0.5) + xp.minimum(0.5, b)
    xp.power(a, 3) + xp.power(2.0, b)
    xp.logaddexp(0, a)
    -a * b / (1 + v) ** 2
    xp.where(a > 0.5, a, b)
    xp.where(a > 0.5, v, 0.0)
    xp.where(v > 0.5, 1.0, a)
    xp.where(a > 0.5, xp.sum(v), a)
    xp.clip(a, 0.3, 0.7)
    xp.clip(a, 0.3, None)
    xp.clip(a, v / 2, 0.7)
    """.splitlines(),
]

_REDUCTIONS = [
    *(
        f"xp.{name}(t{arguments})"
        for name in "sum mean prod max min var std logsumexp".split()
        for arguments in ("", ", axis=1", ", axis=(0, -1), keepdims=True")
    ),
    *"""
    xp.sum(t, 1)
    xp.sum(a, keepdims=True)
    xp.mean(a > 0.5)
    xp.var(t, axis=1, ddof=1)
    xp.logsumexp(1000 + xp.floor(10 * a))
    xp.all(a > 0.3, axis=0)
    xp.any(a > 0.7)
    xp.argmax(a, axis=1)
    xp.argmin(a)
    xp.softmax(a)
    xp.softmax(t, axis=1)
    xp.log_softmax(t, axis=-1)
    xp.cumprod(a - 0.5)
    xp.cumprod(t, axis=1)
    xp.cumulative_sum(a, axis=1, include_initial=True)
    xp.cumulative_prod(v)
    xp.cumsum(a)
    xp.cumsum(t, axis=1)
    xp.linalg.norm(a)
    xp.linalg.norm(t, axis=1, keepdims=True)
    xp.linalg.norm(v - 0.5, 1)
    a.sum(axis=0) + b.mean()
    """.splitlines(),
]

_SHAPES_AND_INDICES = """
    xp.reshape(t, (3, -1))
    xp.ravel(a.T)
    xp.transpose(t)
    xp.transpose(t, (1, 0, 2))
    xp.swapaxes(t, 0, 1)
    xp.moveaxis(t, 0, -1)
    xp.expand_dims(a, 1)
    xp.expand_dims(a, (0, -1))
    xp.squeeze(a[:1, None])
    xp.squeeze(a[:1, None], 1)
    xp.broadcast_to(v, (2, 2, 3))
    xp.concatenate([a, m])
    xp.concatenate((a, b), axis=-1)
    xp.stack([a, b], axis=1)
    xp.matrix_transpose(t)
    xp.broadcast_arrays(v, a)[0]
    xp.hstack([a, b])
    xp.vstack([a, m])
    xp.unstack(t, axis=1)[2]
    xp.split(t, 3, axis=1)[1]
    xp.split(v, [1])[1]
    xp.searchsorted(xp.linspace(0, 1, 5), v)
    xp.diagonal(m, 1)
    xp.diagonal(t, 0, -1, 0)
    xp.flip(t)
    xp.flip(t, 1)
    xp.roll(a, 1)
    xp.roll(t, -1, axis=1)
    xp.tile(v, 2)
    xp.tile(a, (2, 1))
    xp.repeat(a, 2)
    xp.repeat(a, 2, axis=1)
    a[1] + m[:, 0] + t[-1, :, 1]
    t[..., None, 1:] * t[:, ::2, None].sum()
    m[rows] + m[rows, rows][:, None]
    m[grid] + a[:, back][..., None]
    xp.take(m, rows, axis=0)
    xp.take(t, grid, axis=-2)
    xp.take(a, back)
    xp.take_along_axis(a, grid, axis=1)
    xp.scatter_add(v, rows, xp.ravel(a)[:4])
    xp.scatter_add(m, back, m * m)
    xp.scatter_add(m[:, :2], grid, t)
    xp.scatter_add(m, rows, v)
    xp.scatter_add(v, rows, 1.0)
    xp.scatter_add(xp.tile(a, (1, 4)), rows // 2, xp.tile(m[rows], (1, 4)))
    xp.sort(a)
    xp.sort(a, axis=0)
    xp.argsort(a)
    xp.diff(a)
    xp.diff(m, 2, axis=0)
""".splitlines()

_PRODUCTS = """
    a @ m @ v
    xp.matmul(t, a)
    xp.dot(v, v)
    xp.dot(a, m)
    xp.dot(a, t)
    xp.outer(v, a[0])
    xp.tensordot(t, a.T)
    xp.tensordot(t, m, axes=(1, 0))
    xp.einsum("ij,jk->ik", a, m)
    xp.einsum("ijk,j,kj->i", t, v, b)
    xp.einsum("...j,j", a, v)
    xp.einsum("ii->i", m)
    xp.vecdot(a, v)
    xp.kron(a, m)
    xp.cross(a, b)
    xp.trace(m)
    xp.diag(m)
    xp.diag(v, 1)
    xp.tril(m, -1)
    xp.triu(m)
""".splitlines()

_CREATION = """
    xp.asarray(a) * xp.asarray([1.0, 2.0, 3.0])
    xp.array([v[0], v[1] * v[2]])
    xp.astype(grid, a.dtype) * a
    xp.zeros((2, 3)) + a
    xp.ones(3) * a
    xp.meshgrid(v, a[:, 0])[0]
    xp.full((2, 3), 2.5) * a
    xp.zeros_like(a) + a
    xp.ones_like(a) * a
    xp.full_like(a, 2.0) * a
    m[xp.arange(2)] * xp.arange(0.0, 1.5, 0.5)
    xp.linspace(0, 1, 3) * v + xp.linspace(0, 1, 3, endpoint=False)
    xp.eye(3) * m + xp.eye(3, k=1)
""".splitlines()

# p is well conditioned, and p @ p.T positive definite. Signs that a factor may choose are squared.
_LINEAR_ALGEBRA = """
    xp.linalg.vector_norm(t, axis=(0, 2))
    xp.linalg.vector_norm(v - 0.5, ord=1)
    xp.linalg.matrix_norm(t)
    xp.linalg.solve(p, v)
    xp.linalg.solve(p, a.T)
    xp.linalg.inv(p)
    xp.linalg.pinv(p[:2])
    xp.linalg.cholesky(p @ p.T)
    xp.linalg.det(p)
    xp.linalg.slogdet(p)[1]
    xp.linalg.eigh(p + p.T)[1] ** 2
    xp.linalg.eigvalsh(p + p.T)
    xp.linalg.qr(p)[1] ** 2
    xp.linalg.svd(p[:2], full_matrices=False)[0] ** 2
    xp.linalg.svdvals(p)
    xp.linalg.matrix_power(m, 3)
    xp.linalg.diagonal(t)
    xp.linalg.trace(t)
    xp.fft.fft(a, axis=0)
    xp.fft.ifft(a + 1j * b)
    xp.fft.rfft(m[rows], axis=0)
    xp.fft.irfft(a + 1j * b)
    xp.fft.fftn(a)
    xp.fft.ifftn(a + 1j * b)
    xp.fft.fftshift(m)
    xp.fft.ifftshift(m, axes=0)
""".splitlines()


def _doubled(product: Any) -> Any:
    """Gives x·y a rule that says twice its true derivative, which shows that the rule is used."""
    product.defvjp(lambda x, y: (x * y, (x, y)), lambda kept, g: (2 * g * kept[1], 2 * g * kept[0]))
    return product


# Each with its closed form, in which `held` holds the unmoved inputs.
_TRANSFORMS = """
    xp.grad(lambda x: xp.sum(xp.sin(x) * b))(a) ≡ xp.cos(a) * b
    xp.grad(lambda x, y: xp.sum(x["w"] ** 3 * y), mode="forward")({"w": a}, b)["w"] ≡ 3 * a**2 * b
    xp.grad(lambda x: x * xp.grad(lambda y: x + y)(x))(v[0]) + 0 * v[0] ≡ 1 + 0 * v[0]
    xp.scan(lambda c, x: (c * x, c + x), v, a)[1] ≡ xp.stack([v + a[0], v * a[0] + a[1]])
    xp.scan(lambda c, x: (c * x, c + x), v, a, reverse=True)[1][0] ≡ v * a[1] + a[0]
    xp.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * v), (0, a), 5)[1] ≡ a * v * v
    xp.while_loop(lambda s: s[0] < 9, lambda s: (s[0] + 1, s[1] * v), (0, a), 1)[1] ≡ a * v
    xp.scan(lambda c, _: (xp.sin(c) * v, None), a, length=2)[0] ≡ xp.sin(xp.sin(a) * v) * v
    xp.vmap(lambda x, y: xp.sin(x) @ y, in_axes=(0, None))(a, m) ≡ xp.sin(a) @ m
    xp.vmap(lambda x: x * xp.sum(x), in_axes=1, out_axes=1)(a) ≡ a * a.sum(0)
    xp.vmap(lambda x: x["w"] * x["b"], in_axes=({"w": 0, "b": None},))({"w": a, "b": v}) ≡ a * v
    xp.checkpoint(lambda x, n: (xp.sin(x), n + 1))(a, rows)[0] ≡ xp.sin(a)
    xp.checkpoint(lambda x, y: xp.sin(x * y["w"]))(a, {"w": b}) ≡ xp.sin(a * b)
    xp.stop_gradient(a) * a * b ≡ held["a"] * a * b
    _doubled(xp.custom_vjp(lambda x, y: x * y))(a, b) ≡ 2 * a * b - held["a"] * held["b"]
""".splitlines()

CASES = [
    Case(*map(str.strip, line.split("≡")))
    for line in (
        *_ELEMENTWISE,
        *_REDUCTIONS,
        *_SHAPES_AND_INDICES,
        *_PRODUCTS,
        *_CREATION,
        *_LINEAR_ALGEBRA,
        *_TRANSFORMS,
    )
    if line.strip()
]
