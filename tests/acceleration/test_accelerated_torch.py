"""An accelerated PyTorch loss under each transform and optimiser, against the plain function."""

import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gradmark
from gradmark.acceleration.torch import budget, replaying

close = torch.testing.assert_close
ROWS = torch.tensor([0, 2, 2, 1])


def loss(x, y, rows):
    """Of some rows."""
    return (torch.sin(x[rows]) * y).pow(2).sum() + (x**2).mean()


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


X, Y = normal(3, 2), normal(4, 2, seed=1)


@pytest.fixture(scope="module")
def fast():
    fast = gradmark.accelerate(loss, X, Y, ROWS)
    assert fast.report.accelerated, fast.report
    return fast


@contextmanager
def answered(fast, calls):
    before = fast.dispatcher.answered
    yield
    assert fast.dispatcher.answered - before == calls


def variable():
    return X.clone().requires_grad_()


def by_backward(f):
    x = variable()
    value = f(x)
    value /= 4
    value.backward()
    return value, x.grad


def twice(f):
    x = variable()
    value = f(x)
    torch.autograd.grad(value, x, retain_graph=True)[0].zero_()
    return torch.autograd.grad(value, x)


def through_other_operations(f):
    x = variable()
    return torch.autograd.grad(f(x.exp()) * f(x * 2), x)


def with_a_hook(f):
    x = variable()
    x.register_hook(lambda gradient: gradient * 3)
    f(x).backward()
    return x.grad


def checkpointed(f):
    x = variable()
    return torch.autograd.grad(checkpoint(lambda x: f(x.sin()).exp(), x, use_reentrant=False), x)


def with_a_penalty(f):
    x = variable()
    x.register_hook(lambda gradient: gradient * 3)
    value = f(x)
    [gradient] = torch.autograd.grad(value, x, create_graph=True)
    return torch.autograd.grad(value + gradient.square().sum(), x)


def grad_then_backward(f):
    x = variable()
    return torch.autograd.grad(func.grad(f)(x).square().sum(), x)


def autograd_within_grad(f):
    def penalty(x):
        return torch.autograd.grad(f(x), x, create_graph=True)[0].square().sum()

    return func.grad(penalty)(X)


def dual(f):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(variable(), X.cos()))).tangent


def within(context):
    def transform(f):
        with context():
            return by_backward(f)

    return transform


BY_THE_KERNEL_ALONE = {
    "backward": (by_backward, 1),
    "retain_graph": (twice, 1),
    "chain": (through_other_operations, 2),
    "hook": (with_a_hook, 1),
    "checkpoint": (checkpointed, 2),
    "grad": (lambda f: func.grad_and_value(f)(X), 1),
    "jacrev": (lambda f: func.jacrev(f)(X), 1),
    "default device": (within(lambda: torch.device("cpu")), 1),
}
WITH_THE_ORIGINAL = {
    "create_graph": (with_a_penalty, 1),
    "functional hessian": (lambda f: torch.autograd.functional.hessian(f, X), 1),
    "grad then backward": (grad_then_backward, 1),
    "autograd within grad": (autograd_within_grad, 1),
    "hessian": (lambda f: func.hessian(f)(X), 0),
    "vmap": (lambda f: func.vmap(func.grad(f))(torch.stack([X, X * 2])), 0),
    "jvp": (lambda f: func.jvp(f, (X,), (X.cos(),)), 0),
    "forward AD": (dual, 0),
    "autocast": (within(lambda: torch.autocast("cpu")), 0),
    "anomaly": (within(lambda: torch.autograd.set_detect_anomaly(True)), 0),
    "dispatch mode": (within(lambda: FlopCounterMode(display=False)), 0),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script.* is deprecated")
@pytest.mark.parametrize("name", [*BY_THE_KERNEL_ALONE, *WITH_THE_ORIGINAL])
def test_a_transform_gives_what_it_does_of_the_plain_function(fast, name, monkeypatch):
    transform, calls = (BY_THE_KERNEL_ALONE | WITH_THE_ORIGINAL)[name]
    if name in BY_THE_KERNEL_ALONE:
        monkeypatch.delattr(replaying, "pulled")
        monkeypatch.delattr(replaying, "transformed")
    with answered(fast, calls):
        ours = transform(lambda x: fast(x, Y, ROWS))
    close(ours, transform(lambda x: loss(x, Y, ROWS)))


@pytest.mark.parametrize(("fullgraph", "calls"), [(False, 1), (True, 0)])
def test_under_torch_compile(fast, fullgraph, calls):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: 2 * fast(x, Y, ROWS), backend="eager", fullgraph=fullgraph)
    with answered(fast, calls):
        ours = by_backward(compiled)
    close(ours, by_backward(lambda x: 2 * loss(x, Y, ROWS)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_value_alone_gets_a_kernel_once_it_recurs(fast, mode, monkeypatch):
    monkeypatch.setattr(fast.dispatcher._budget, "saved_s", 1e6)
    x = variable()
    with mode():
        for _ in range(budget.STREAK):
            fast(x, Y, ROWS)
        with answered(fast, 1):
            value = fast(x, Y, ROWS)
    assert not value.requires_grad
    close(value, loss(X, Y, ROWS))


@pytest.mark.parametrize("optimiser", [torch.optim.Adam, torch.optim.LBFGS])
def test_an_optimiser_takes_the_same_steps(fast, optimiser):
    def optimised(f):
        x = torch.nn.Parameter(X.clone())
        stepper = optimiser([x], lr=0.1)

        def closure():
            stepper.zero_grad()
            value = f(x, Y, ROWS)
            value.backward()
            return value

        for _ in range(3):
            stepper.step(closure)
        return x

    before = fast.dispatcher.answered
    close(optimised(fast), optimised(loss))
    assert fast.dispatcher.answered >= before + 3


def test_an_input_outside_wrt_gets_its_gradient(fast):
    inputs = variable(), Y.clone().requires_grad_()
    with answered(fast, 0):
        ours = torch.autograd.grad(fast(*inputs, ROWS), inputs)
    close(ours, torch.autograd.grad(loss(*inputs, ROWS), inputs))


def test_another_device_or_class_goes_to_the_original(fast):
    class Marked(torch.Tensor):
        pass

    with answered(fast, 0):
        assert fast(variable().to("meta"), Y.to("meta"), ROWS.to("meta")).is_meta
        assert type(fast(variable(), Y.as_subclass(Marked), ROWS)) is Marked


def test_errors_are_pytorchs_own(fast):
    with pytest.raises(IndexError, match="index 4 is out of bounds for dimension 0 with size 3"):
        fast(variable(), Y, ROWS * 2)
    value = fast(variable(), Y, ROWS)
    value.backward()
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        value.backward()


def test_endless_second_derivatives_stop_paying_for_the_kernel(fast):
    other = copy.deepcopy(fast)
    for _ in range(20):
        with_a_penalty(lambda x: other(x, Y, ROWS))
    assert 0 < other.dispatcher.answered < 10


def test_it_has_the_functions_face_and_can_be_pickled(fast):
    assert (fast.__name__, fast.__doc__) == ("loss", "Of some rows.")
    assert inspect.signature(fast) == inspect.signature(loss)
    loaded = pickle.loads(pickle.dumps(fast))
    with answered(loaded, 1):
        ours = by_backward(lambda x: loaded(x, Y, ROWS))
    close(ours, by_backward(lambda x: loss(x, Y, ROWS)))
    assert loaded.report == fast.report


def test_threads_share_it(fast):
    def gradient(f, seed):
        x = normal(3, 2, seed=seed).requires_grad_()
        return torch.autograd.grad(f(x, Y, ROWS), x)

    with ThreadPoolExecutor(4) as pool:
        ours = [*pool.map(lambda seed: gradient(fast, seed), range(40))]
    close(ours, [gradient(loss, seed) for seed in range(40)])


def test_new_lengths_reuse_the_kernel_once_they_recur(race):
    fast = gradmark.accelerate(loss, X, Y, ROWS)
    with answered(fast, 0):
        for n in range(4, 12):
            fast(normal(n, 2).requires_grad_(), Y, ROWS)
    x = normal(20, 2).requires_grad_()
    for _ in range(budget.STREAK):
        fast(x, Y, ROWS)
    with answered(fast, 1):
        value = fast(x, Y, ROWS)
    close(torch.autograd.grad(value, x), torch.autograd.grad(loss(x, Y, ROWS), x))
    assert race.count == 1


def test_a_kernel_that_loses_is_not_used(race):
    race.new_s = race.own_s
    left = gradmark.accelerate(loss, X, Y, ROWS)
    assert (left.report.accelerated, left.report.time_ratio) == (False, 1.0)
    assert left(variable(), Y, ROWS).grad_fn.name() == "AddBackward0"
