"""`gradmark.measure` and `%gradmark`: a function and its arguments, as their user has them."""

import copy
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support import make_cell

import gradmark
from gradmark.reports.text import summary

X = np.array([1.0, -2.0, 3.0], np.float32)


def assert_right(cell, value, norm):
    assert (cell.status, cell.check) == ("ok", "full"), (cell.reason, cell.notes)
    assert (cell.value, cell.derivative_norm) == pytest.approx((value, norm), rel=1e-5)


def test_it_infers_the_framework_and_keeps_the_dtype(measure):
    scale = jnp.float32(3)
    cells = measure(lambda x: scale * jnp.sum(x**2), jnp.asarray(X))
    assert cells.keys() == {"jax-reverse", "jax-eager"}
    for cell in cells.values():
        assert_right(cell, 42, 6 * 14**0.5)
        assert cell.identity.dtype == "float32" and cell.value_time_s


def test_quick_gives_up_the_function_alone_and_not_the_check(measure):
    @jax.custom_jvp
    def square(x):
        return x * x

    square.defjvp(lambda x, t: (square(*x), x[0] * t[0]))
    functions = {"right": lambda x: jnp.sum(x * x), "halved": lambda x: square(x).sum()}
    cells = measure(functions, X, backend="jax-reverse", quick=True)
    assert cells["right"].time_s and cells["right"].value_time_s is None
    assert cells["halved"].status == "wrong" and "0.5 times" in cells["halved"].reason


def test_partial_jitted_and_keyword_arguments(measure):
    @partial(jax.jit, static_argnames="power")
    def loss(shift, x, *, weight, power):
        return jnp.sum(weight * x**power) + shift

    given = {"weight": jnp.full(3, 2.0)}
    cells = measure(
        partial(loss, 1.0, power=2), X, kwargs=given, wrt=(0, "weight"), backend="jax-reverse"
    )
    assert_right(cells["jax-reverse"], 29, (16 * 14 + 98) ** 0.5)


def test_numpy_arrays_with_autograd(measure):
    import autograd.numpy as anp

    [cell] = measure(lambda x: anp.sum(x**2), X.astype(float)).values()
    assert_right(cell, 14, 2 * 14**0.5)
    assert (cell.identity.backend, cell.identity.dtype) == ("autograd-reverse", "float64")


def test_a_module_with_state_is_the_loss_and_is_left_as_it_was(measure):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.tied, self.frozen = (torch.nn.Linear(4, 4) for _ in range(3))
            self.tied.weight, self.norm = self.first.weight, torch.nn.BatchNorm1d(4)
            self.frozen.requires_grad_(False)

        def forward(self, x):
            loss = self.frozen(self.tied(self.norm(self.first(x)).tanh())).square().mean()
            return {"loss": loss, "steps": self.norm.num_batches_tracked}

    model, x = Model(), torch.randn(8, 4)
    twin, state = copy.deepcopy(model), torch.get_rng_state()
    cell = measure(model, x, backend="torch-reverse")["torch-reverse"]
    assert torch.equal(state, torch.get_rng_state())
    assert all(map(torch.equal, model.state_dict().values(), twin.state_dict().values()))
    assert all(each.grad is None for each in model.parameters())
    (loss := twin(x)["loss"]).backward()
    gradient = torch.cat([each.grad.ravel() for each in twin.parameters() if each.requires_grad])
    assert_right(cell, loss.item(), gradient.norm().item())


def test_alternatives_may_be_modules_with_equal_weights(measure):
    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.tensor(X))

        def forward(self, x):
            return (self.weight * x).square().sum()

    class Renamed(torch.nn.Module):
        def __init__(self, values):
            super().__init__()
            self.w = torch.nn.Parameter(torch.tensor(values))

        def loss(self, x):
            return self.w.square() @ x.square()

    cells = measure({"a": Plain(), "b": Renamed(X).loss}, torch.ones(3), backend="torch-reverse")
    for name in "ab":
        assert_right(cells[name], 14, 2 * 14**0.5)
    with pytest.raises(gradmark.UsageError, match="b has other weights"):
        measure({"a": Plain(), "b": Renamed(2 * X).loss}, torch.ones(3))


def test_an_equinox_model_with_state_and_dropout(measure):
    def make(key):
        layers = eqx.nn.Linear(3, 3, key=key), eqx.nn.BatchNorm(3, "b", mode="batch")
        return eqx.nn.Sequential([*layers, eqx.nn.Dropout(0.3)])

    def loss(model, state, x, key):
        each = jax.vmap(partial(model, key=key), (0, None), (0, None), axis_name="b")
        y, state = each(x, state)
        return jnp.sum(jnp.sin(y)), state

    model, state = eqx.nn.make_with_state(make)(jax.random.key(0))
    rest = state, jax.random.normal(jax.random.key(1), (6, 3)), jax.random.PRNGKey(2)
    (value, _), gradient = eqx.filter_value_and_grad(loss, has_aux=True)(model, *rest)
    norm = np.linalg.norm(np.concatenate([*map(np.ravel, jax.tree.leaves(gradient))]))
    assert_right(
        measure(loss, model, *rest, backend="jax-reverse")["jax-reverse"], float(value), norm
    )


def test_arguments_of_several_dtypes_keep_them(measure):
    def loss(w, x):
        assert w.dtype != x.dtype or w.dtype == torch.float64
        return (w * x.float()).square().sum()

    cells = measure(loss, torch.tensor(X), torch.ones(3).bfloat16(), backend="torch-reverse")
    assert_right(cells["torch-reverse"], 14, 2 * 14**0.5)


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (np.float64(3), {}, r"not gradmark.measure\(loss\(params, x\)\)"),
        (lambda x: x, {"wrt": 1}, "wrt=1 is no argument"),
        (lambda x, y: x, {}, "missing a required argument: 'y'"),
        (lambda x, train=True: x, {"train": False}, r"kwargs=\{'train'"),
        ({"a": 1}, {}, "alternatives are functions by name"),
    ],
)
def test_a_slip_shows_the_right_call(f, options, message):
    with pytest.raises(gradmark.UsageError, match=message):
        gradmark.measure(f, X, **options)


def test_a_dict_for_inputs_shows_the_right_call():
    with pytest.raises(Exception, match=r'problem\(lambda rng: \{"w": w\}, wrt="w"\)'):
        gradmark.problem({"w": X}, wrt="w")


def test_the_magic(measure):
    from IPython.core.error import UsageError
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell(user_ns={"loss": lambda x, y, k: k["a"] * jnp.sum(x * y), "x": X})
    shell.run_line_magic("load_ext", "gradmark")
    line = "loss(*[x, 2 * x], k={'a': 1.0}), wrt=1, backend='jax-reverse', progress=False  # y"
    assert_right(shell.run_line_magic("gradmark", line).cells[0], 28, 14**0.5)
    with pytest.raises(UsageError, match="write one call"):
        shell.run_line_magic("gradmark", "loss")


@pytest.mark.parametrize(
    ("time_s", "margin", "peak", "expected"),
    [
        (
            1.9,
            0.03,
            59,
            "a call. torch-compile needs 41% less memory for 1.90× (1.79–2.02) the time.",
        ),
        (
            1.9,
            0.6,
            59,
            "too wide. torch-compile needs 41% less memory for 1.90× (0.738–3.13) the time.",
        ),
        (1.01, 0.03, 59, "a call. torch-compile needs 41% less memory in about the same time."),
        (1.01, 0.03, 95, "tied with torch-compile, at 1.00 s a call."),
        (1.9, 0.03, 95, "torch-reverse, at 1.00 s a call."),
    ],
)
def test_the_summary_names_a_trade_of_time_for_memory(time_s, margin, peak, expected):
    cells = [
        make_cell("torch-reverse", 1.0, peak_bytes=100 << 20, memory_method="memray"),
        make_cell("torch-compile", time_s, margin, peak_bytes=peak << 20, memory_method="memray"),
    ]
    assert summary.answer(cells).endswith(expected)
    assert ("tied" in summary.answer(cells)) == ("tied" in expected)
