"""Modules, trees of arguments, and whatever else a PyTorch loss reads or changes."""

import copy
import functools
import pickle
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import func, nn
from torch.utils.checkpoint import checkpoint

import gradmark
from gradmark.acceleration.torch import budget, operation, replaying
from gradmark.acceleration.torch.regions import preparing

close = torch.testing.assert_close
X = torch.linspace(-1, 2, 12).reshape(4, 3)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
        self.second.weight = self.first.weight
        self.unused = nn.Parameter(torch.ones(2))
        self.register_buffer("shift", torch.ones(3))
        self.weight = 0.5

    def forward(self, x):
        h = self.second(torch.tanh(self.first(x - self.shift)))
        return self.weight * (h.square() if self.training else h.cos()).mean()


@pytest.fixture(autouse=True)
def ample_budget(monkeypatch):
    monkeypatch.setattr(budget, "SHARE_OF_THE_ORIGINAL", 1e9)


@pytest.fixture
def models():
    model = Model()
    fast = gradmark.accelerate(model, X)
    assert fast.report.accelerated, fast.report
    return model, fast


def is_by_kernel(value):
    return value.grad_fn.name() == "_KernelsBackward"


def agrees(fast, f, args, variables):
    """Gives whether the kernel has answered."""
    ours, theirs = fast(*args), f(*args)
    close(ours, theirs)
    close(*[torch.autograd.grad(it.sum(), variables, allow_unused=True) for it in (ours, theirs)])
    return is_by_kernel(ours)


def agrees_as_a_module(fast, model):
    return agrees(fast, model, [X], [it for it in model.parameters() if it.requires_grad])


def test_a_module_comes_back_as_the_same_module(models):
    model, fast = models
    assert isinstance(fast, Model)
    assert type(model) is Model
    assert not hasattr(model, "report")
    assert [*map(id, fast.parameters())] == [*map(id, model.parameters())]
    assert all(each.grad is None for each in model.parameters())
    fast.load_state_dict(Model().state_dict())
    fast.shift = torch.zeros(3)
    assert agrees_as_a_module(fast, model)
    fast(X).backward()
    assert model.unused.grad is None
    for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        nn.init.zeros_(other.first.bias)
        assert is_by_kernel(other(X))
        assert other(X) != model(X)
        close(other(X), other.forward(X))


def test_each_mode_keeps_its_kernel(models):
    model, fast = models
    assert fast.eval() is fast
    assert [agrees_as_a_module(fast, model) for _ in range(8)][::7] == [False, True]
    assert agrees_as_a_module(fast.train(), model)
    assert agrees_as_a_module(fast.eval(), model)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.second, "weight", nn.Parameter(torch.eye(3))),
        lambda model: model.first.bias.requires_grad_(False),
        lambda model: model.first.register_forward_hook(lambda _, __, y: 2 * y),
        lambda model: model.second.register_full_backward_hook(lambda _, g, __: (2 * g[0],)),
    ],
)
def test_a_changed_module_counts_as_it_is(models, change):
    model, fast = models
    change(model)
    assert not agrees_as_a_module(fast, model)


def test_a_number_that_keeps_changing_compiles_nothing(race, models):
    model, fast = models
    for step in range(40):
        model.weight = 0.9**step
        assert not agrees_as_a_module(fast, model)
    assert race.count == 1


def test_functional_call(models):
    model, fast = models

    def gradients(module):
        parameters = {name: 2 * it.detach() for name, it in model.named_parameters()}
        return func.grad(lambda them: func.functional_call(module, them, X))(parameters)

    close(gradients(fast), gradients(model))
    assert fast._accelerated.dispatcher.answered == 1


@pytest.mark.parametrize("moves_on", [False, True])
def test_a_second_derivative_is_of_the_call_as_it_was(models, moves_on):
    model, fast = models

    def second_derivative(module):
        model.train()
        weight = (2 * model.first.weight).detach().requires_grad_()
        value = func.functional_call(module, {"first.weight": weight}, X)
        assert is_by_kernel(value) == (module is fast)
        model.train(not moves_on)
        [gradient] = torch.autograd.grad(value, weight, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), weight)

    close(second_derivative(fast), second_derivative(model))


def test_a_module_that_gives_arrays():
    layers = nn.Sequential(nn.Tanh(), nn.Linear(3, 3))
    fast = gradmark.accelerate(layers, X)
    assert agrees_as_a_module(fast, layers)
    assert type(fast[:1]) is nn.Sequential

    def residual(module):
        x = X.clone()
        x += module(x)
        return torch.autograd.grad(x.square().sum(), layers[1].weight)

    close(residual(fast), residual(layers))


def test_a_module_that_is_left_has_no_mark_on_it():
    layers = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())
    state, random_state = copy.deepcopy(layers.state_dict()), torch.get_rng_state()
    left = gradmark.accelerate(layers, X)
    assert isinstance(left, nn.Sequential)
    assert not left.report.accelerated
    close(left.state_dict(), state)
    assert torch.equal(torch.get_rng_state(), random_state)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.sin()

    @staticmethod
    def backward(_, cotangent):
        return 2 * cotangent


def test_outside_tensors_are_read_at_each_call():
    outside = SimpleNamespace(w=torch.ones(3, requires_grad=True), data=X.clone())

    def loss(x):
        return (Doubled.apply(outside.w) * x * outside.data).sum() / len(outside.data)

    fast = gradmark.accelerate(loss, X)
    outside.data.mul_(2)
    outside.w = torch.arange(3.0, requires_grad=True)
    assert agrees(fast, loss, [X], [outside.w])
    outside.data = X[:1]
    assert not agrees(fast, loss, [X], [outside.w])


def test_inputs_that_depend_on_each_other_or_are_one():
    def loss(a, b):
        return (a * b.sin()).sum()

    x = X.clone().requires_grad_()
    tied, apart = (gradmark.accelerate(loss, x, b) for b in (x, 2 * x))
    assert agrees(tied, loss, [x, x], [x])
    assert not agrees(tied, loss, [x, X.clone().requires_grad_()], [x])
    close(
        *[torch.autograd.functional.hessian(lambda x, f=f: f(x, 2 * x), X) for f in (apart, loss)]
    )
    assert apart.dispatcher.answered == 1


Batch = namedtuple("Batch", ["x", "weights"])


@dataclass(frozen=True)
class Parameters:
    w: torch.Tensor
    power: int
    scale: ClassVar[float] = 1.0


def test_trees_keywords_and_auxiliary_outputs(monkeypatch):
    def loss(parameters, *, batch):
        h = (batch.x * parameters.w) ** parameters.power * torch.as_tensor(batch.weights)
        return {"best": h.argmax(), "loss": parameters.scale * h.sum(), "rows": (h.sum(1), len(h))}

    w, batch = torch.ones(3, requires_grad=True), Batch(X, np.arange(3.0))
    fast = gradmark.accelerate(loss, Parameters(w.detach(), 2), kwargs={"batch": batch})
    for pick in (lambda it: it["loss"], lambda it: it["rows"][0][1]):
        ours, theirs = (f(Parameters(w, 2), batch=batch) for f in (fast, loss))
        assert is_by_kernel(ours["loss"])
        close(ours, theirs)
        close(torch.autograd.grad(pick(ours), w), torch.autograd.grad(pick(theirs), w))
    close(fast(Parameters(w, 3), batch=batch), loss(Parameters(w, 3), batch=batch))
    with monkeypatch.context() as patch:
        patch.setattr(Parameters, "scale", 3.0)
        close(fast(Parameters(w, 2), batch=batch), loss(Parameters(w, 2), batch=batch))
    batch.weights[0] = 7
    close(fast(Parameters(w, 2), batch=batch), loss(Parameters(w, 2), batch=batch))


def test_a_loss_that_differentiates_for_its_own_argument():
    def residual(w, x):
        x.requires_grad_()
        [slope] = torch.autograd.grad(torch.sin(w * x).sum(), x, create_graph=True)
        return slope.square().mean()

    w, x = torch.ones(3, requires_grad=True), X.clone()
    fast = gradmark.accelerate(residual, w, x)
    assert not x.requires_grad
    assert agrees(fast, residual, [w, x], [w, x])
    assert agrees(fast, residual, [w, x], [w, x])
    assert not is_by_kernel(fast(w * x[0], x))


def calls_backward(x, _):
    x.sum().backward()
    return x.sum()


def changes_its_list(x, found):
    found.append(x)
    return x.sum()


def seeds(x, _):
    torch.manual_seed(12345)
    return x.sum()


def returns_its_own_variable(x, _):
    variable = x.detach().requires_grad_()
    return (x * variable).sum(), variable


def branches(x, _):
    return x.sum() * x.max().item()


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (calls_backward, "x.sum().backward()"),
        (changes_its_list, "among the arguments"),
        (seeds, "random"),
        (returns_its_own_variable, "has made require a gradient"),
        (branches, "x.max().item()"),
    ],
)
def test_what_no_kernel_can_do_is_left_with_a_reason(f, words):
    x, found, random_state = X.clone().requires_grad_(), [], torch.get_rng_state()
    report = gradmark.accelerate(f, x, found).report
    assert not report.accelerated
    assert words in report.reason
    assert (x.grad, found) == (None, [])
    assert torch.equal(torch.get_rng_state(), random_state)


def test_outputs_that_keep_being_differentiated_get_a_kernel(monkeypatch):
    def losses(x):
        return x.sin().sum(), x.square().sum()

    x = X.clone().requires_grad_()
    fast = gradmark.accelerate(losses, x)
    for _ in range(operation.MAX_REPLAYS_IN_A_ROW + budget.STREAK):
        close(torch.autograd.grad(sum(fast(x)), x), (X.cos() + 2 * X,))
    monkeypatch.delattr(replaying, "pulled")
    first, second = fast(x)
    assert is_by_kernel(first)
    close(torch.autograd.grad(first - second, x), (X.cos() - 2 * X,))


def test_an_accelerated_module_within_another_function(models):
    model, inner = models

    def loss(x):
        return inner(x.sin()).exp()

    outer = gradmark.accelerate(loss, X)
    assert agrees(outer, lambda x: model(x.sin()).exp(), [X], [model.first.weight])
    model.weight = 3.0
    assert not agrees(outer, lambda x: model(x.sin()).exp(), [X], [model.first.weight])


def test_regions_are_compiled_around_what_the_compiler_lacks():
    outside = SimpleNamespace(w=torch.ones(7, requires_grad=True))

    def loss(x):
        state = spectrum = torch.fft.rfft(x.ravel()).abs()
        for _ in range(12):
            state = torch.tanh(state * outside.w + spectrum / 9)
        return state.sum()

    x = X.clone().requires_grad_()
    fast = gradmark.accelerate(loss, x)
    assert "fft" in fast.report.reason
    agrees(fast, loss, [x], [x, outside.w])
    outside.w = torch.zeros(7, requires_grad=True)
    agrees(fast, loss, [x], [x, outside.w])
    assert fast.dispatcher.answered == 1


def test_a_result_is_wholly_the_originals_when_regions_take_another_path():
    def loss(x):
        state, count = torch.special.i0e(x), int((x > 0).sum())
        for _ in range(12):
            state = torch.tanh(state + x)
        return state.sum(), {"count": count, "rows": state if count > 5 else None}

    x = X.clone().requires_grad_()
    fast = gradmark.accelerate(loss, x)
    for given in (x, -x):
        close(fast(given), loss(given))
    assert fast.dispatcher.answered == 1


def test_outputs_are_the_same_objects_and_lie_in_memory_as_the_originals(monkeypatch):
    def step(x):
        state = x.sin().T
        return state, state, x, X

    x = X.clone().requires_grad_()
    state, again, argument, outside = gradmark.accelerate(step, x)(x)
    assert again is state
    assert argument is x
    assert outside is X
    close(state, X.sin().T, check_stride=True)
    monkeypatch.delattr(replaying, "pulled")
    close(torch.autograd.grad(state.sum() + again.sum(), x), (2 * X.cos(),))
    assert "_KernelsBackward" in str(state.grad_fn.next_functions)


def test_a_crash_in_the_regions_is_reported(monkeypatch):
    monkeypatch.setattr(preparing, "plan_of", lambda *_: 1 / 0)
    reason = gradmark.accelerate(lambda x: torch.special.i0e(x).sum(), X).report.reason
    assert "i0e" in reason
    assert "in regions, ZeroDivisionError" in reason


def test_a_checkpoint_around_a_module_within_the_function():
    model = Model()

    def loss(x):
        return checkpoint(model, x.sin(), use_reentrant=False).exp()

    fast = gradmark.accelerate(loss, X)
    assert agrees(fast, loss, [X], [*model.parameters()]), fast.report


TRAINING = {"x": X}


def knows_its_batch(batch):
    return batch["x"].sum() * (2 if batch is TRAINING else 1)


def knows_its_tensor(batch):
    return batch["x"].sum() * (2 if batch["x"] is TRAINING["x"] else 1)


def knows_a_member(batches):
    return sum(each["x"].sum() for each in batches if id(each) == id(TRAINING)) + batches[0]["x"]


@pytest.mark.parametrize(
    ("f", "argument"),
    [(knows_its_batch, TRAINING), (knows_its_tensor, TRAINING), (knows_a_member, [TRAINING])],
)
def test_a_function_that_would_tell_a_copy_from_its_argument_is_left(f, argument, monkeypatch):
    monkeypatch.setitem(TRAINING, "x", X.clone().requires_grad_())
    fast = gradmark.accelerate(f, argument)
    close(fast(argument), f(argument))
    assert "by `is` or `id` (at test_accelerated_torch_state.py" in fast.report.reason


def test_other_tests_of_identity_are_no_hindrance():
    def loss(batch, squash=torch.tanh):
        is_given = batch is not None
        return squash(batch["x"]).sum() if is_given and squash is not torch.relu else None

    assert gradmark.accelerate(loss, {"x": X}).report.accelerated


def test_no_traced_tensor_stays_in_the_users_caches():
    @functools.cache
    def cached(n):
        return torch.arange(n) / 2

    kept = {}

    def by_hand(n):
        if n not in kept:
            kept[n] = torch.arange(n) / 2
        return kept[n]

    for weights in (cached, by_hand):
        fast = gradmark.accelerate(lambda x, of=weights: x.sin().sum(1) @ of(len(x)), X)
        assert fast.report.accelerated, fast.report
    assert (cached.cache_info().currsize, [*kept]) == (1, [len(X)])
