"""What a translation keeps of its original, what it prints, and how it refuses."""

import inspect
import subprocess
import sys
import traceback
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import lax
from translations import adapter_of, assert_alike, run_on, translated

from gradmark.backends.errors import UnsupportedError
from gradmark.backends.fused.xp import XP
from gradmark.backends.translation.origins import original_frame
from gradmark.backends.translation.translating import translate
from gradmark.source_lines import short_place
from gradmark.worker.structure import places

pytestmark = pytest.mark.usefixtures("default_dtypes")

X = np.array([1.0, 2.0, 3.0])


def line_of(function, offset):
    return __file__, inspect.getsourcelines(function)[1] + offset


def test_broadcasts_and_casts_are_left_to_the_framework():
    def distances(x, y):
        return jnp.sum(jnp.exp(-2 * (x[:, None] - y[None, :])))

    assert translated(distances, [X, X], "jax").source == (
        "def translated(x0, x1):\n"
        "    v0 = xp.sum(xp.exp(-2.0 * (x0[:, None] - x1)))\n"
        "    return [v0]\n"
    )


def test_what_needs_no_argument_is_computed_beforehand_and_what_is_unused_not_at_all():
    def loss(x):
        torch.tanh(x)
        return (x * torch.arange(1.0, 4.0).log()).sum()

    translation = translated(loss, [X], "torch")
    assert "log" not in translation.source and "tanh" not in translation.source
    assert_alike(run_on("autograd-reverse", translation, [X]), [X @ np.log(X), np.log(X)])


def test_an_array_is_freed_after_its_last_use(monkeypatch):
    def loss(x):
        for _ in range(3):
            y = jnp.sin(x)
            x = y * y
            x = x + jnp.cos(x)
        return jnp.sin(x).sum()

    adapter, sines, most_alive = adapter_of("numpy-rule"), [], 0

    def sine(x):
        nonlocal most_alive
        most_alive = max(most_alive, sum(each() is not None for each in sines))
        sines.append(weakref.ref(result := np.sin(x)))
        return result

    monkeypatch.setattr(adapter.xp, "sin", sine)
    translated(loss, [X], "jax").on(adapter)(X)
    assert (len(sines), most_alive) == (4, 0)


@pytest.mark.parametrize("backend", ["autograd-reverse", "torch-reverse", "jax-reverse"])
def test_an_index_of_jaxs_is_moved_into_range_and_then_passes_no_gradient(backend):
    translation = translated(lambda x, i: jnp.sum(x[i] ** 2), [X, np.zeros(3, int)], "jax")
    assert_alike(run_on(backend, translation, [X, np.array([0, -1, 0])]), [11.0, [4.0, 0, 6]])
    assert_alike(run_on(backend, translation, [X, np.array([1, 7, -9])]), [14.0, [0.0, 4, 0]])


def test_an_eager_framework_does_not_pay_for_moving_indices():
    translation = translated(lambda x, i: jnp.sum(x[i]), [X, np.zeros(3, int)], "jax")
    assert "xp.sum(xp.take(x0, x1, 0))" in translation.source_on(adapter_of("torch-reverse"))
    assert "xp.minimum" in translation.source_on(adapter_of("jax-reverse"))


def test_an_index_that_pytorch_refuses_gives_no_number():
    arrays = [X, np.array([0, -1])]
    translation = translated(lambda x, i: x.index_select(0, i).sum(), arrays, "torch")
    assert np.isnan(run_on("jax-reverse", translation, arrays)[0])
    with pytest.raises(IndexError):
        run_on("autograd-reverse", translation, arrays)


def test_an_index_beyond_its_row_does_not_read_the_next_row():
    arrays = [np.ones((2, 2)), np.array([0, 0]), np.array([1, 2])]
    translation = translated(lambda x, i, j: x[i, j].sum(), arrays, "torch")
    with pytest.raises(IndexError):
        run_on("autograd-reverse", translation, arrays)


def test_a_requirement_that_fails_gives_no_number():
    def loss(scale):
        return torch.distributions.Exponential(scale).rate.sum()

    translation = translated(loss, [X], "torch")
    assert_alike(run_on("autograd-reverse", translation, [X]), [6.0, np.ones(3)])
    assert all(np.isnan(each).all() for each in run_on("autograd-reverse", translation, [-X]))


def test_a_short_integer_wraps():
    arrays = [X, np.array([100, 200, 3], np.uint8)]
    translation = translated(lambda x, n: (x * (n + n)).sum(), arrays, "torch")
    assert_alike(run_on("autograd-reverse", translation, arrays)[1:], [[200.0, 144, 6]])


def test_the_branch_that_is_not_taken_gives_no_nan_even_where_all_are_run():
    translation = translated(lambda x: lax.cond(x > 0, jnp.sqrt, jnp.negative, x), [X[0]], "jax")
    program = translation.on(adapter_of("torch-reverse"))
    slopes = torch.func.vmap(torch.func.grad(lambda x: program(x)[0]))(torch.tensor([4.0, -4.0]))
    assert slopes.tolist() == [0.25, -1]


def test_a_bound_on_a_while_loop_lets_jax_reverse_it():
    def halved(x):
        return XP.while_loop(lambda it: it > 1, lambda it: it / 2, x.sum(), 10)

    found = run_on("jax-reverse", translated(halved, [X], "xp"), [X])
    assert_alike(found, [0.75, np.full(3, 0.125)])


def test_forward_mode_and_second_derivatives():
    translation = translated(lambda x, i: jnp.sum(jnp.sin(x[i][::-1])), [X, np.arange(3)], "jax")
    program, i = translation.on(adapter_of("torch-forward")), torch.arange(3)
    hessian = torch.func.hessian(lambda x: program(x, i)[0])(torch.tensor(X))
    assert translation.highest_order is None
    np.testing.assert_allclose(hessian, np.diag(-np.sin(X)))


def test_a_refusal_names_the_operation_and_its_line():
    def loss(x):
        y = x / 4
        return lax.erf_inv(y).sum()

    with pytest.raises(UnsupportedError, match="error function cannot be translated") as caught:
        translated(loss, [X], "jax")
    assert caught.value.frames[0] == line_of(loss, 2)


def test_a_refusal_while_tracing_does_not_speak_of_the_compiler():
    with pytest.raises(UnsupportedError, match="cannot be translated") as caught:
        translated(lambda x: x.sum() if x[0] > 0 else x[1], [X], "torch")
    assert "numba" not in str(caught.value)


@pytest.mark.parametrize(
    ("loss", "what"),
    [
        (lambda x, n: x.double().sum().float(), "float64 numbers"),
        (lambda x, n: (x * (n * 2**40 % 7)).sum(), "integers of 64 bits"),
    ],
)
def test_jax_in_float32_refuses_what_it_would_narrow(loss, what):
    translation = translated(loss, [X.astype("float32"), np.arange(3)], "torch")
    translation.on(adapter_of("autograd-reverse", "float32"))
    with pytest.raises(UnsupportedError, match=what):
        translation.on(adapter_of("jax-reverse", "float32"))


def test_an_input_keeps_a_dtype_of_its_own():
    arrays = [X, np.full(3, 1e-8, "float32")]
    translation = translated(lambda x, small: x @ (small + 1 - 1).double(), arrays, "torch")
    assert "xp.astype(x1 + 1.0 - 1.0, xp.float64)" in translation.source
    assert run_on("autograd-reverse", translation, arrays)[0] == 0


def test_a_function_that_the_target_lacks_leads_to_the_users_line(monkeypatch):
    def loss(x):
        y = jnp.sin(x)
        z = jnp.tanh(y)
        return z.sum()

    adapter = adapter_of("numpy-rule")
    monkeypatch.delattr(adapter.xp, "tanh")
    with pytest.raises(UnsupportedError, match=r"lacks xp\.tanh") as caught:
        translated(loss, [X], "jax").on(adapter)(X)
    frames = [(it.filename, it.lineno) for it in traceback.extract_tb(caught.tb)]
    assert line_of(loss, 2) in map(original_frame, frames)
    innermost = next(it for it in frames if it[0].startswith("<translation"))
    assert places.line_of(((*innermost, 0),)) == short_place(line_of(loss, 2))


def test_arrays_without_entries():
    def loss(x, empty):
        total, _ = lax.scan(lambda total, row: (total + row * x[0], None), x[1], empty)
        return [total + empty.sum(), empty * 2]

    arrays = [X, np.zeros(0)]
    adapter_of("jax-reverse")
    program = translate(loss, arrays, 1, "float64", "jax").on(adapter_of("numpy-rule"))
    assert_alike([*map(np.asarray, program(*arrays))], [2.0, np.zeros(0)])


def test_it_imports_no_numba():
    """A peer's environment may have another version of it."""
    code = "import sys, gradmark.backends.translation.translating; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
