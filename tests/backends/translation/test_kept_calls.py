"""A translation keeps whole what `xp` has whole, with its source's value and derivatives."""

from functools import partial

import against_source
import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from against_source import compare, normal, translated
from flax import linen as nn
from jax import lax
from jax.scipy.special import logsumexp

from gradmark.backends.translation.translating import translate
from gradmark.backends.xp import extras
from gradmark.compiler.errors import UnsupportedError

MATRIX, CUBE, SQUARE = normal((3, 4)), normal((3, 3, 3)), normal((4, 4))
SYSTEM, SYSTEMS = normal((4, 4), (4, 2)), normal((2, 4, 4), (2, 4))
IMAGES = normal((2, 4, 6, 5), (6, 2, 3, 2))
KINKS = [np.array([0.0, 0.0, 1.0, -1.0, 1.0, 6.0, 0.5, -3.0, 3.0])]
TIES = [np.tile([1.0, 0.0, 2.0], 14)]  # too many for a sort by insertion
LEVELS = [np.arange(32.0).reshape(1, 2, 4, 4) // 3]


@pytest.fixture(scope="module")
def adapters():
    with against_source.adapters() as loaded:
        yield loaded


def lopsided(a, eye):
    """Its lower triangle is that of a positive definite matrix, and its upper one is another."""
    return a @ a.T + 4 * eye(4) + 0.1 * a


def relu(x):
    """It has the name of one of JAX's functions, and another meaning."""
    return 2 * x


def standardised(x, ddof=0):
    return (x - x.mean()) / jnp.sqrt(x.var(ddof=ddof) + 0.1)


def jax_convolution(x, kernel):
    x, layouts = x.transpose(0, 2, 3, 1), ("NHWC", "OIHW", "NHWC")
    padding = (1, 2), (0, 0)
    return lax.conv_general_dilated(x, kernel, (2, 1), padding, None, (1, 2), layouts, 2)


def jax_pool(start, combine, x):
    return lax.reduce_window(x, start, combine, (1, 3, 2, 1), (1, 2, 1, 1), "SAME")


# Each has the function, its arrays, and the function of `xp` that it must be printed with.
IN_JAX = {
    "matrix and vector": (lambda a: a @ a[0], MATRIX, "matmul"),
    "einsum": (lambda a: jnp.einsum("bij,kbj,kl->lbi", a, a, a[0]), CUBE, "matmul"),
    "softmax": (jax.vmap(partial(jax.nn.softmax, axis=0), 2), CUBE, "softmax"),
    "log_softmax": (jax.nn.log_softmax, MATRIX, "log_softmax"),
    "logsumexp": (jax.vmap(partial(logsumexp, axis=1), 1), CUBE, "logsumexp"),
    "logsumexp of all": (partial(logsumexp, keepdims=True), MATRIX, "logsumexp"),
    "logsumexp masked": (
        lambda a: logsumexp(jnp.where(a > -1, a, -jnp.inf), 1),
        MATRIX,
        "logsumexp",
    ),
    "sums on the other axis": (
        lambda a: (e := jnp.exp(a - lax.stop_gradient(a.max(1))[:, None])) / e.sum(1),
        SQUARE,
        "exp",
    ),
    "softplus": (jax.nn.softplus, KINKS, "logaddexp"),
    "logaddexp across": (lambda a: jax.vmap(jnp.logaddexp, (0, 1))(a, 2 * a), SQUARE, "exp"),
    "relu": (lambda x: jax.nn.relu(x) + 2 * jax.nn.relu6(x), KINKS, "relu"),
    "another relu": (jax.jit(relu), KINKS, "sin"),
    "gelu": (lambda x: jax.nn.gelu(jax.nn.gelu(x), approximate=False), KINKS, "gelu"),
    "silu": (jax.nn.silu, KINKS, "silu"),
    "kinks": (lambda x: abs(x) + 2 * jnp.clip(x, 0, 1) + lax.clamp(-1.0, x, 1.0), KINKS, "where"),
    "powers": (lambda x: x**3 + lax.rsqrt(1 + x * x) + (2 + x * x) ** 1.5, KINKS, "power"),
    "running": (lambda a: lax.cumsum(a, 1, reverse=True) + a.cumprod(0), MATRIX, "cumsum"),
    "nextafter": (lambda x: x * (jnp.nextafter(lax.stop_gradient(x), 9) > 1), KINKS, "nextafter"),
    "prod": (lambda a: a.prod(1), MATRIX, "prod"),
    "sort": (lambda x: jnp.sort(x) + x[jnp.argsort(-x)] * x.argmax(), TIES, "stable_argsort"),
    "top_k": (lambda x: lax.top_k(x, 20)[0], TIES, "top_positions"),
    "interp": (lambda x: jnp.interp(x, jnp.linspace(-2, 7, 9), x), KINKS, "searchsorted"),
    "searches": (lambda a: a * jax.vmap(jnp.searchsorted)(a.sort(), a), MATRIX, "scan"),
    "layer norm": (jax.vmap(standardised), MATRIX, "layer_norm"),
    "weighted layer norm": (
        lambda a: nn.LayerNorm().apply({"params": {"scale": a[0], "bias": a[1]}}, a),
        MATRIX,
        "layer_norm",
    ),
    "another variance": (lambda a: (a - a.mean(0)) / jnp.sqrt(a.var(1) + 0.1), SQUARE, "sqrt"),
    "sample variance": (partial(standardised, ddof=1), KINKS, "sqrt"),
    "solve": (jnp.linalg.solve, SYSTEM, "linalg.solve"),
    "solves": (jax.vmap(jnp.linalg.solve), SYSTEMS, "linalg.solve"),
    "inner gradient": (jax.grad(lambda a: jnp.linalg.inv(a)[0, 1]), SQUARE, "linalg.solve"),
    "slogdet": (
        lambda a, b: jax.vmap(jnp.linalg.slogdet)(a)[1] * b[0, 0],
        SYSTEMS,
        "linalg.slogdet",
    ),
    "det": (jnp.linalg.det, SQUARE, "linalg.det"),
    "cholesky": (lambda a: jnp.linalg.cholesky(lopsided(a, jnp.eye)), SQUARE, "linalg.cholesky"),
    "cho_solve": (
        lambda a, b: jsl.cho_solve(jsl.cho_factor(lopsided(a, jnp.eye)), b),
        SYSTEM,
        "linalg.solve_triangular",
    ),
    "eigh": (lambda a: jnp.linalg.eigh(a)[0] * jnp.linalg.eigh(a)[1] ** 2, SQUARE, "linalg.eigh"),
    "svd": (lambda a: jnp.linalg.norm(a, "nuc"), MATRIX, "linalg.svdvals"),
    "convolution": (jax_convolution, IMAGES, "convolve"),
    "max pool": (partial(jax_pool, -jnp.inf, lax.max), LEVELS, "max_pool"),
    "sum pool": (partial(jax_pool, 0.0, lax.add), IMAGES[:1], "average_pool"),
}

IN_TORCH = {
    "linear": (lambda a: F.linear(a, a[0], a[1, 0]), CUBE, "matmul"),
    "attention": (
        lambda a: F.scaled_dot_product_attention(a, a, a, is_causal=True),
        CUBE,
        "softmax",
    ),
    "cross entropy": (
        lambda a: F.cross_entropy(a, torch.tensor([0, 3, -100])),
        MATRIX,
        "log_softmax",
    ),
    "with logits": (
        lambda x: F.binary_cross_entropy_with_logits(x, x.sigmoid(), reduction="none"),
        KINKS,
        "logaddexp",
    ),
    "activations": (
        lambda x: F.gelu(x) + F.elu(x + 0.1) * F.softplus(x) + F.silu(x),
        KINKS,
        "gelu",
    ),
    "kinks": (lambda x: x.relu() + 2 * x.abs() + 4 * x.clamp(0, 1) + F.hardtanh(x), KINKS, "relu"),
    "powers": (lambda x: x**3 / (1 + x * x).rsqrt() + 2**x, KINKS, "power"),
    "norm of zeros": (lambda x: x[:8].reshape(4, 2).norm(dim=1), KINKS, "sqrt"),
    "moments": (lambda a: a.var(0) + a.std() + a.logsumexp(0) + a.cumsum(1), MATRIX, "var"),
    "extremes": (lambda x: x.max() + 2 * x.max(0).values + 4 * x.amin(), TIES, "argmax"),
    "sort": (lambda x: x.sort(descending=True, stable=True).values, TIES, "stable_argsort"),
    "topk": (
        lambda a: a.topk(2, 0, largest=False).values * (a > 0).any(0),
        MATRIX,
        "top_positions",
    ),
    "solve": (torch.linalg.solve, SYSTEMS, "linalg.solve"),
    "logdet": (lambda a: torch.logdet(a @ a.T) + a.inverse(), SQUARE, "linalg.slogdet"),
    "cholesky": (
        lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky(lopsided(a, torch.eye))),
        SYSTEM,
        "linalg.cholesky",
    ),
    "eigvalsh": (lambda a: torch.linalg.eigvalsh(a, "U"), SQUARE, "linalg.eigh"),
    "convolution": (
        lambda x, k: F.conv2d(x, k, k[:, 0, 0, 0], 2, 1, (1, 2), 2),
        IMAGES,
        "convolve",
    ),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1), LEVELS, "max_pool"),
    "average pool": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        IMAGES[:1],
        "average_pool",
    ),
}
# Their source's framework has no second derivative, or one that is NaN there.
FIRST_ORDER = {"norm of zeros", "eigvalsh"}


@pytest.mark.parametrize("name", IN_JAX)
def test_jaxs_operations_stay_whole(adapters, name):
    f, arrays, function = IN_JAX[name]
    translation = compare(adapters, "jax", f, arrays, ["torch", "autograd"])
    assert f"xp.{function}(" in translation.source
    assert translation.highest_order != 1


@pytest.mark.parametrize("name", IN_TORCH)
def test_pytorchs_operations_stay_whole(adapters, name):
    f, arrays, function = IN_TORCH[name]
    translation = compare(adapters, "torch", f, arrays, ["autograd"])
    assert f"xp.{function}(" in translation.source
    assert translation.highest_order != 1


@pytest.mark.slow
@pytest.mark.parametrize("name", IN_JAX)
def test_jaxs_operations_are_right_at_second_order(adapters, name):
    f, arrays, _ = IN_JAX[name]
    compare(adapters, "jax", f, arrays, ["torch"], ["jvp", "reverse-over-reverse"])


@pytest.mark.slow
@pytest.mark.parametrize("name", IN_TORCH)
def test_pytorchs_operations_are_right_on_jax_and_at_second_order(adapters, name):
    f, arrays, _ = IN_TORCH[name]
    operators = ["gradient"] if name in FIRST_ORDER else ["gradient", "reverse-over-reverse"]
    compare(adapters, "torch", f, arrays, ["jax"], operators)


@pytest.mark.parametrize(
    ("source", "f", "what"),
    [
        ("jax", lambda a: jsl.lu_factor(a)[0], "LU factors"),
        ("jax", lambda a: jnp.fft.fft(a).real, "fft|complex"),
        ("torch", lambda a: F.conv_transpose1d(a[None], a[..., None]), "transposed"),
        ("torch", lambda a: a * F.max_pool2d(a[None], 1, return_indices=True)[1], "positions"),
    ],
)
def test_what_cannot_be_carried_is_refused(adapters, source, f, what):
    with pytest.raises(UnsupportedError, match=what):
        translated(source, f, SQUARE)


SEGMENTS = np.array([0, 3, 0, 0, 3, 1])  # one is empty
SCORES = [np.array([[1.0, 2.0], [0.5, -1.0], [1.0, 0.0], [-2.0, 3.0], [4.0, -1.0], [7.0, 7.0]])]


def scattered(x, reduce, start, **options):
    index = torch.tensor(SEGMENTS)[:, None].expand(6, 2)
    return torch.full((4, 2), start).scatter_reduce(0, index, x, reduce, **options)[SEGMENTS]


@pytest.mark.parametrize(
    ("source", "f"),
    [
        ("jax", lambda x: jax.ops.segment_max(x, SEGMENTS, 4)[SEGMENTS]),
        ("jax", lambda x: jax.ops.segment_min(x, SEGMENTS, 2)),
        ("jax", lambda x: jnp.flip(x).at[SEGMENTS - 1].max(x)),
        ("torch", lambda x: scattered(x, "amax", -np.inf)),
        ("torch", lambda x: scattered(x, "amin", np.inf)),
        ("torch", lambda x: scattered(x, "amax", 9.0, include_self=False)),
    ],
)
def test_the_extremes_of_segments_need_no_loop_and_keep_their_gradient(adapters, source, f):
    targets = [name for name in adapters if name != source]
    assert "xp.scan(" not in compare(adapters, source, f, SCORES, targets).source


def test_a_framework_without_a_scattered_maximum_gets_one_by_sorting(adapters):
    target, values = np.array([0.0, 8.0, -5.0, 0.0, 6.0]), SCORES[0][:, 0]
    found = extras.scatter_max(adapters["autograd"].xp, target, SEGMENTS + 1, values)
    assert found.tolist() == [0, 8, 7, 0, 6]
    found = extras.scatter_max(adapters["autograd"].xp, target, SEGMENTS, values)
    assert found.tolist() == [1, 8, -5, 4, 6]


def test_a_batch_norm_in_training_returns_its_new_statistics(adapters):
    def loss(x, mean, variance):
        return [F.batch_norm(x, mean, variance, training=True, momentum=0.25)[0, 0]]

    x, adapter = np.array([[1.0], [5.0]]), adapters["autograd"]
    arrays = [x, np.ones(1), np.full(1, 4.0)]
    found = translate(loss, arrays, 1, "float64", "torch").on(adapter)(*arrays)
    np.testing.assert_allclose(np.hstack(found), [-1, 1.5, 5], rtol=1e-5)


def test_a_loss_that_reads_the_buffer_that_it_changes_is_refused(adapters):
    def loss(x, count):
        count += 1
        return [(x * count).sum()]

    with pytest.raises(UnsupportedError, match="in place") as caught:
        translate(loss, [np.ones(2), np.ones(2)], 1, "float64", "torch")
    assert caught.value.frames == [(__file__, loss.__code__.co_firstlineno + 1)]


def test_a_deviation_is_right_at_second_order(adapters):
    """The compiler's form of it holds the mean fixed, which only a gradient does not notice."""
    compare(adapters, "torch", torch.std, MATRIX, ["autograd"], ["reverse-over-reverse"])


def test_pytorch_code_may_ask_for_the_numbers_of_a_kept_constant(adapters):
    def f(a):
        return a[torch.ones(4, 4).tril() > 0] * float(torch.ones(3).cumsum(0)[-1])

    compare(adapters, "torch", f, SQUARE, ["autograd"])


def test_jaxs_softmax_stays_whole_when_it_has_a_rule(adapters):
    before = jax.config.jax_softmax_custom_jvp
    jax.config.update("jax_softmax_custom_jvp", True)
    try:
        source = compare(adapters, "jax", jax.nn.softmax, MATRIX, ["autograd"]).source
    finally:
        jax.config.update("jax_softmax_custom_jvp", before)
    assert "xp.softmax(" in source
    assert "xp.with_rule(" not in source
