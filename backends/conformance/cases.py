"""The cases, as expressions over a few small inputs."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradmark.backends import namespace
from gradmark.problems.definition import Function

_rng = np.random.default_rng(0)
# Between 0.1 and 0.9, which is inside nearly every function's domain.
FLOATS = {
    name: _rng.uniform(0.1, 0.9, shape).astype(np.float32)
    for name, shape in {"a": (2, 3), "b": (2, 3), "v": (3,), "m": (3, 3), "t": (2, 3, 2)}.items()
}
INTEGERS = {
    "rows": np.array([2, 0, 2, 1]),
    "grid": np.array([[2, 0, 2], [1, 1, 0]]),
    "back": np.array([-1, 0, -1]),
}


@dataclass(frozen=True)
class Case:
    expression: str

    @property
    def functions(self) -> set[str]:
        return set(re.findall(r"xp\.([\w.]+)\(", self.expression))

    @cached_property
    def names(self) -> list[str]:
        used = compile(self.expression, "<case>", "eval").co_names
        return [name for name in (*FLOATS, *INTEGERS) if name in used]

    @cached_property
    def function(self) -> Function:
        made: Function = eval(f"lambda xp, {', '.join(self.names)}: {self.expression}")
        return made


_ELEMENTWISE = [
    *(f"xp.{name}(a)" for name in namespace.UNARY if name != "arccosh"),
    *(f"xp.{name}(a, v)" for name in namespace.BINARY),
    *"""
    xp.arccosh(1 + a)
    xp.abs(a - 0.5) + xp.sign(b - 0.5)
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
    xp.zeros((2, 3)) + xp.ones(3) * a
    xp.full((2, 3), 2.5) * a
    xp.zeros_like(a) + xp.ones_like(a) * xp.full_like(a, 2.0) * a
    m[xp.arange(2)] * xp.arange(0.0, 1.5, 0.5)
    xp.linspace(0, 1, 3) * v + xp.linspace(0, 1, 3, endpoint=False)
    xp.eye(3) * m + xp.eye(3, k=1)
""".splitlines()

CASES = [
    Case(line.strip())
    for line in (*_ELEMENTWISE, *_REDUCTIONS, *_SHAPES_AND_INDICES, *_PRODUCTS, *_CREATION)
    if line.strip()
]
