"""`torch.compile(f, backend="gradmark")`, against the plain function."""

import copy
import logging

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from gradmark.acceleration.torch.operation import Operation  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_dynamo(monkeypatch):
    """Dynamo turns the distributions' validation off for good."""
    distribution = torch.distributions.Distribution
    monkeypatch.setattr(distribution, "_validate_args", distribution._validate_args)
    yield
    torch.compiler.reset()


@pytest.fixture
def kernels(monkeypatch):
    """Gets the forward kernel of each call that one answers."""
    ran, run_forward = [], Operation.run_forward

    def counted(self, tensors):
        ran.append(self.forward)
        return run_forward(self, tensors)

    monkeypatch.setattr(Operation, "run_forward", counted)
    return ran


def numbers(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def settled(x, rate=0.1):
    for _ in range(10):
        x = x + rate * torch.sin(x)
    return x


def outcome(f, *args):
    given = [
        it.detach().clone().requires_grad_(it.requires_grad) if torch.is_tensor(it) else it
        for it in args
    ]
    torch.manual_seed(0)
    outputs = f(*given)
    moving = [it for it in outputs if torch.is_tensor(it) and it.requires_grad]
    if moving:
        sum(each.cos().sum() for each in moving).backward()
    return outputs, given, [each.grad for each in given if torch.is_tensor(each)]


def count_in(kernels, fast, f, *args):
    """How many kernels a call runs, once it is known to be right."""
    for _ in range(3):
        kernels.clear()
        torch.testing.assert_close(outcome(fast, *args), outcome(f, *args))
    return len(kernels)


def test_a_module_trains_as_it_does_eagerly(kernels, caplog):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout(0.2))

        def forward(self, x):
            return settled(self.layers(x))

    plain, x = Model().double(), numbers(6, 3).detach()
    model = copy.deepcopy(plain)
    with caplog.at_level(logging.INFO, "gradmark.accelerate"):
        for f in plain, torch.compile(model, backend="gradmark"):
            torch.manual_seed(0)
            optimiser = torch.optim.SGD(f.parameters(), 0.1)
            for _ in range(5):
                kernels.clear()
                optimiser.zero_grad()
                (f(x) - 1).square().mean().backward()
                optimiser.step()
    assert len(kernels) == 1
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    [report] = [record.report for record in caplog.records if hasattr(record, "report")]
    assert "dropout" in report.reason.partition("(at test_dynamo_backend.py")[0]
    assert report.reason.count("return settled(self.layers(x))") == 1

    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert count_in(kernels, lambda x: [f.eval()(x)], lambda x: [plain.eval()(x)], x) == 1


def test_graph_breaks_and_writes_across_them(kernels):
    def f(x, counts):
        y = settled(x * counts.cos()) + 1
        row = y[0]
        counts += 1
        if y.sum() > 0:
            row.mul_(2)
        return settled(y), counts[1:]

    fast, x = torch.compile(f, backend="gradmark"), numbers(4, 3).abs()
    assert count_in(kernels, fast, f, x, torch.zeros(3, dtype=x.dtype)) >= 1
    assert count_in(kernels, fast, f, -9 * x - 9, torch.zeros(3, dtype=x.dtype)) == 2


def test_dynamic_shapes_and_numbers(kernels):
    def f(x, rate):
        return settled(x.reshape(len(x) * 3), rate).sum() / len(x), len(x) + 1

    fast, used = torch.compile(f, backend="gradmark", dynamic=True), []
    for length, rate in (5, 0.1), (7, 0.1), (11, 0.1), (7, 0.25):
        assert count_in(kernels, fast, f, numbers(length, 3), rate) == 1
        used += kernels
    assert used[2] is used[1]


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, cotangent):
        return 3 * cotangent


def test_higher_order_operators(kernels):
    def f(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x.detach(),))
        return [settled(Rounded.apply(x) + y)]

    fast, x = torch.compile(f, backend="gradmark", fullgraph=True), numbers(3).abs()
    assert count_in(kernels, fast, f, x) == count_in(kernels, fast, f, -x) == 1


@pytest.mark.parametrize("transform", [torch.func.grad, torch.vmap, torch.autocast("cpu")])
def test_a_graph_that_changes_a_mode_leaves_none_on(transform):
    f, x = transform(lambda x: settled(x).sum()), numbers(4, 3).detach()
    torch.testing.assert_close(torch.compile(f, backend="gradmark", mode="max-autotune")(x), f(x))
    assert not torch.is_autocast_enabled("cpu")
    assert not torch._C._are_functorch_transforms_active()


def test_a_graph_that_loses_runs_eagerly(kernels, race):
    def f(x):
        return [settled(x)]

    race.new_s = race.own_s
    assert count_in(kernels, torch.compile(f, backend="gradmark"), f, numbers(3)) == 0
    assert race.count == 1


def test_a_write_to_an_input_with_a_history_is_differentiated():
    def step(state):
        state += settled(state.cos().detach()) * state.clone()

    def f(x, step=step):
        state = 2 * x
        step(state)
        return [state]

    fast, x = torch.compile(step, backend="gradmark"), numbers(3)
    torch.testing.assert_close(outcome(lambda x: f(x, fast), x), outcome(f, x))
