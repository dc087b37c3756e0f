"""The PyTorch jobs of accelerated_jobs.py."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from accelerated_jobs_support import Program, Row, accelerated, start_row, times_of
from support import TINY, interleaved
from torch import Tensor, nn

ADAM_STEPS, OVERHEAD_CALLS, BATCH = (3, 3, 1) if TINY else (20, 200, 16)
MAX_OVERHEAD_S = 30e-6
MAX_TELLING_S = 20


def adam(program: Program) -> Iterator[Row]:
    start, *data = program.arguments

    def train(loss: Any) -> float:
        variable = start.clone().requires_grad_()
        optimiser = torch.optim.Adam([variable], lr=1e-2)
        for _ in range(ADAM_STEPS):
            optimiser.zero_grad()
            value = loss(variable, *data)
            value.backward()
            optimiser.step()
        return float(value.detach())

    fast = accelerated(program.loss, *program.arguments)
    compiled = torch.compile(program.loss, backend="eager" if TINY else "inductor")
    jobs = [partial(train, loss) for loss in (program.loss, compiled, fast.function)]
    eager_s, compiled_s, fast_s = times_of(program.name, jobs, tolerance=1e-3)
    yield fast.speed_up(f"Adam on `{program.name}`", [eager_s, fast_s], program.target)
    yield fast.speed_up("the same, against `torch.compile`", [compiled_s, fast_s], target=1)


def transformer() -> Iterator[Row]:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2)
    model = nn.Sequential(nn.Embedding(1000, 128), encoder, nn.Linear(128, 1000), nn.Flatten(0, 1))
    tokens = torch.randint(1000, (BATCH, 65))
    yield left_alone("a small transformer", model, tokens[:, :-1], tokens[:, 1:].flatten())


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + super().forward(x))


def resnet() -> Iterator[Row]:
    def convolution(channels: int = 32) -> nn.Module:
        return nn.Sequential(nn.Conv2d(channels, 32, 3, padding=1), nn.BatchNorm2d(32))

    torch.manual_seed(0)
    blocks = [Residual(convolution(), nn.ReLU(), convolution()) for _ in range(3)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    model = nn.Sequential(convolution(3), *blocks, *head)
    images, labels = torch.randn(BATCH, 3, 32, 32), torch.randint(10, (BATCH,))
    yield left_alone("a small ResNet", model, images, labels)


def left_alone(title: str, model: nn.Module, inputs: Tensor, labels: Tensor) -> Row:
    def loss(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(inputs), labels)

    def gradient(f: Any) -> Tensor:
        return torch.autograd.grad(f(model, inputs, labels), [*model.parameters()])[0]

    fast = accelerated(loss, model, inputs, labels)
    times = times_of(title, [partial(gradient, f) for f in (loss, fast.function)], tolerance=1e-3)
    is_left = not fast.function.report.accelerated
    result, target = "unchanged" if is_left else "accelerated", f"unchanged, in {MAX_TELLING_S} s"
    return fast.row(title, times, result, target, is_left and fast.took_s < MAX_TELLING_S)


def overhead() -> Iterator[Row]:
    """Of forward and backward with a tiny kernel, beyond those of one operation of PyTorch's."""

    def polynomial(x: Tensor) -> Tensor:
        return torch.stack([(x - root) ** 2 for root in range(8)]).sum()

    def of_model(model: nn.Module, x: Tensor) -> Tensor:
        return polynomial(model(x))

    def calls(f: Callable[..., Tensor], *arguments: Any) -> None:
        for _ in range(OVERHEAD_CALLS):
            f(*arguments).backward()  # type: ignore[no-untyped-call]

    x, model = torch.ones(4, requires_grad=True), nn.Sequential(nn.Linear(4, 4, bias=False))
    cases: dict[str, tuple[Any, ...]] = {
        "a tiny PyTorch loss": (polynomial, x),
        "the same, of a module": (of_model, model, x.detach()),
    }
    for title, (loss, *arguments) in cases.items():
        fast = accelerated(loss, *arguments)
        jobs = [partial(calls, f, *arguments) for f in (loss, fast.function)]
        runs = interleaved([*jobs, partial(calls, torch.sum, x)], seconds=2)
        *times, least_s = (each / OVERHEAD_CALLS for each in runs)
        added_s = times[1] - least_s
        is_met = fast.function.report.accelerated and added_s < MAX_OVERHEAD_S
        yield fast.row(title, times, f"adds {added_s * 1e6:.0f} µs", "30 µs", is_met)


def start(program: Program) -> Iterator[Row]:
    """Tracing is counted as PyTorch's own, of the value alone, by `make_fx`."""
    variable, *data = program.arguments

    def first_gradient(loss: Any) -> None:
        loss(variable.clone().requires_grad_(), *data).backward()

    def trace() -> None:
        from torch.fx.experimental.proxy_tensor import make_fx

        make_fx(program.loss)(*program.arguments)

    yield start_row(program, first_gradient, trace)
