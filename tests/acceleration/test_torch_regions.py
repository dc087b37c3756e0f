"""PyTorch keeps some calls, and kernels take the rest: the whole must be the plain function."""

import copy
import inspect

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from gradmark.acceleration.torch.kernels import Kernels  # noqa: E402
from gradmark.acceleration.torch.regions import Regions  # noqa: E402

STEPS = 12


def numbers(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()


def settled(x):
    for _ in range(STEPS):
        x = x + 0.1 * torch.sin(x)
    return x


def unknown(x):
    return torch.special.i0e(x)


def outcome(f, tensors, seed=0):
    """The outputs, the first one's gradients, the tensors afterwards, and the next draw."""
    given = [each.detach().clone().requires_grad_(each.requires_grad) for each in tensors]
    torch.manual_seed(seed)
    outputs = f(*given)
    variables = [each for each in given if each.requires_grad]
    gradients = torch.autograd.grad(outputs[0], variables, allow_unused=True)
    return [*outputs], [it.requires_grad for it in outputs], gradients, given, torch.rand(3)


def kernel_calls(run):
    return sum(operation.calls for operation in run.operations)


def assert_same(run, f, tensors, runs_kernels=True):
    before = [operation.calls for operation in run.operations]
    torch.testing.assert_close(outcome(run, tensors), outcome(f, tensors))
    after = [operation.calls for operation in run.operations]
    assert (after == [count + 1 for count in before]) == runs_kernels
    assert not any(operation.replays_in_a_row for operation in run.operations)


def in_regions(f, *tensors):
    run, report = Regions(f).prepare(tensors)
    assert report.accelerated, report
    return run


def line_with(text, f):
    source, first = inspect.getsourcelines(f)
    return f"test_torch_regions.py:{first + next(at for at, it in enumerate(source) if text in it)}"


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(
            nn.Conv1d(2, 3, 3, padding=1), nn.BatchNorm1d(3), nn.ReLU(inplace=True), nn.Dropout(0.3)
        )
        self.transitions = nn.Parameter(0.1 * torch.randn(3, 3))

    def forward(self, x):
        emissions = self.encode(x)
        alpha = emissions[:, :, 0]
        for t in range(1, emissions.shape[2]):
            alpha = torch.logsumexp(alpha[:, :, None] + self.transitions, 1) + emissions[:, :, t]
        return [(alpha.logsumexp(1) - emissions[:, 0].sum(1)).mean()]


def test_a_seeded_training_run_is_the_same_and_preparing_leaves_no_mark():
    torch.manual_seed(0)
    plain, x = Tagger().double(), numbers(4, 2, STEPS).detach()
    model, state = copy.deepcopy(plain), torch.get_rng_state()
    run, report = Regions(model).prepare([x])
    assert torch.equal(torch.get_rng_state(), state)
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert "a convolution" in report.reason
    assert line_with("self.encode(x)", Tagger.forward) in report.reason
    assert line_with("torch.logsumexp", Tagger.forward) in str(report.parts[0])

    before = kernel_calls(run)
    for f, trained in (plain, plain), (run, model):
        torch.manual_seed(1)
        optimiser = torch.optim.SGD(trained.parameters(), 0.1, momentum=0.9)
        for _ in range(10):
            optimiser.zero_grad()
            f(x + torch.randn_like(x))[0].backward()
            optimiser.step()
    assert kernel_calls(run) == before + 10
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def noise_at_each_step(x):
    for _ in range(4 * STEPS):
        x = F.dropout(x + 0.1 * torch.sin(x), 0.1) + torch.randn_like(x)
        x = torch.tanh(x) + x.new_empty(3).uniform_()
    return [x.square().sum()]


def unknown_of_each_step(x):
    total = 0
    for _ in range(STEPS):
        x = torch.tanh(x + 0.1 * torch.sin(x))
        total = total + unknown(x)
    return [total.sum()]


def moves_an_index(x):
    at, y = torch.zeros((), dtype=torch.int64), settled(x)
    first = y[at]
    at += 1
    return [(unknown(first) * y[at]).sum()]


def dropout_of_a_transpose(x):
    return [(F.dropout(settled(x.T), 0.5) * torch.arange(len(x))).sum()]


def writes_to_a_kept_result(x):
    state = torch.fft.ifft(torch.fft.fft(x).square()).real
    total = torch.special.i1(x.detach())
    for t in range(STEPS):
        total += torch.sin(state * t)
        total[0] -= 1
    return [total.square().sum()]


def writes_around_a_kept_read(x):
    buffer = settled(x)
    row = buffer[0]
    early = unknown(buffer.detach())
    buffer[0] *= 2
    return [(settled(row) * early).sum()]


def writes_to_an_argument(x, counts):
    early = settled(x * counts.cos())
    counts[1:] += 1
    return [(early * counts).sum()]


def writes_after_a_region_has_read(x):
    shift = unknown(x.detach())
    y = settled(x + shift)
    shift.normal_()
    return [(y * shift).sum()]


def writes_to_a_detached_alias(x):
    alias = torch.zeros_like(x).detach()
    alias[0] = settled(x[1])
    return [settled(unknown(alias + 1) * alias).sum()]


def stops_gradients(x, unused):
    with torch.no_grad():
        scale = settled(x * unused)
    y = settled(unknown(x) * scale) * x.detach()
    return [y.sum(), scale, y.cos()]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, cotangent):
        return -2 * cotangent


class ByNumPy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.from_numpy(np.sinh(x.detach().numpy()))

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent * ctx.saved_tensors[0].cosh()


@torch.library.custom_op("gradmark_tests::ranks", mutates_args=())
def ranks(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy().argsort().argsort())


def has_custom_functions(x):
    return [settled(Reversed.apply(ByNumPy.apply(x)) * ranks(x.detach())).sum()]


def has_a_sparse_product(x):
    return [settled(torch.sparse.mm(ADJACENCY, x)).sum()]


ADJACENCY = torch.ones(4, 4, dtype=torch.float64).triu().to_sparse()
CASES = {
    noise_at_each_step: [],
    unknown_of_each_step: [],
    moves_an_index: [],
    dropout_of_a_transpose: [],
    writes_to_a_kept_result: [],
    writes_around_a_kept_read: [],
    writes_to_an_argument: [torch.arange(3.0, dtype=torch.float64)],
    writes_after_a_region_has_read: [],
    writes_to_a_detached_alias: [],
    stops_gradients: [numbers(3)],
    has_custom_functions: [],
    has_a_sparse_product: [],
}


@pytest.mark.parametrize("f", CASES)
def test_regions_keep_the_meaning(f):
    run = in_regions(f, numbers(4, 3), *CASES[f])
    assert_same(run, f, [numbers(4, 3, seed=1), *CASES[f]])


def test_a_loop_with_noise_is_rolled_up():
    _, report = Regions(noise_at_each_step).prepare([numbers(4, 3)])
    [part] = report.parts
    assert "1 loop" in part.what


def test_inputs_that_newly_share_memory_go_to_the_original():
    def f(x, counts, other):
        counts += 1
        return [settled(x * other.cos()).sum()]

    x, counts = numbers(3), torch.zeros(3, dtype=torch.float64)
    run = in_regions(f, x, counts, counts.clone())
    before, twin = kernel_calls(run), counts.clone()
    torch.testing.assert_close(run(x, counts, counts[:]), f(x, twin, twin[:]))
    assert kernel_calls(run) == before


def test_inputs_in_another_order_of_memory_go_to_the_original():
    def f(x):
        return [F.dropout(settled(x)).sum()]

    run = in_regions(f, numbers(3, 3, 3).transpose(0, 1))
    assert_same(run, f, [numbers(3, 3, 3).transpose(0, 1)])
    assert_same(run, f, [numbers(3, 3, 3).transpose(1, 2)], runs_kernels=False)


def test_results_are_views_and_have_gradients_as_in_the_original():
    def f(x):
        hidden = settled(unknown(x))
        return [settled(hidden * 2).sum(), hidden, hidden[0], x[1]]

    x = numbers(4, 3)
    run = in_regions(f, x)
    (loss, hidden, row, part), (own_loss, own_hidden, *_) = run(x), f(x)
    assert row._base is hidden
    assert part._base is x
    torch.testing.assert_close(
        torch.autograd.grad(loss, hidden), torch.autograd.grad(own_loss, own_hidden)
    )


def test_second_derivatives_are_the_originals():
    x = numbers(4, 3)
    run = in_regions(dropout_of_a_transpose, x)
    found = []
    for f in run, dropout_of_a_transpose:
        torch.manual_seed(0)
        found.append(torch.autograd.functional.hessian(lambda x, f=f: f(x)[0], x))
    assert found[0].any()
    torch.testing.assert_close(*found)


def test_a_checkpoint_around_regions_gives_the_same():
    def checkpointed(x):
        return checkpoint(run, x, use_reentrant=False)

    run = in_regions(dropout_of_a_transpose, numbers(4, 3))
    before = kernel_calls(run)
    found = [outcome(f, [numbers(4, 3)]) for f in (checkpointed, dropout_of_a_transpose)]
    torch.testing.assert_close(*found)
    assert kernel_calls(run) > before


def branches(x, counts):
    counts += 1
    y = settled(F.dropout(x, 0.2))
    return [y.sum() if x.sum() > 0 else y.square().sum()]


def counts_what_it_picks(x, counts):
    picked = x[x > 0]
    return [settled(x).sum() * picked.sum() / len(picked)]


def settles_what_it_picks(x, counts):
    return [settled(x[x > 0]).mean()]


def reads_an_integer(x, counts):
    return [settled(x).sum() * int((x > 0).sum())]


@pytest.mark.parametrize(
    "f", [branches, counts_what_it_picks, settles_what_it_picks, reads_an_integer]
)
def test_what_depends_on_numbers_is_never_baked_in(f):
    x, counts = torch.tensor([1.0, 2.0, -0.5], requires_grad=True), torch.zeros(2)
    run = in_regions(f, x, counts)
    assert_same(run, f, [2 * x, counts])
    torch.testing.assert_close(outcome(run, [-x, counts]), outcome(f, [-x, counts]))
    for _ in range(20):
        run(-x, counts)
    assert_same(run, f, [x, counts], runs_kernels=False)


def test_a_distribution_raises_as_in_the_original():
    def f(x, scale):
        mean, covariance = settled(unknown(x)), scale.diag()
        normal = torch.distributions.MultivariateNormal(mean, covariance, validate_args=True)
        return [normal.log_prob(x)]

    x, scale = numbers(3), torch.ones(3, dtype=torch.float64)
    run, report = Regions(f).prepare([x, scale])
    assert "cholesky" not in report.reason
    assert_same(run, f, [x, scale])
    with pytest.raises(ValueError, match="Expected parameter covariance_matrix"):
        run(x, -scale)


def reads_a_float(x):
    return [settled(x).sum() / x.abs().max().item()]


def goes_through_numpy(x):
    return [settled(x * torch.from_numpy(np.ones(3))).sum()]


def draws_in_python(x, rng=np.random.default_rng(0)):  # noqa: B008
    return [settled(x * rng.normal()).sum()]


def seeds(x):
    torch.manual_seed(0)
    return [settled(x * torch.randn_like(x)).sum()]


def hooks(x):
    y = settled(x)
    y.register_hook(torch.sign)
    return [y.sum()]


def takes_a_gradient(x):
    [slope] = torch.autograd.grad(settled(x).sum(), x, create_graph=True)
    return [unknown(slope).sum()]


def casts_by_itself(x):
    with torch.autocast("cpu"):
        return [settled(x).sum()]


def clips_a_result(x):
    y = settled(x) + 1
    total = (y + x).sum()
    y.detach().clamp_(max=0.5)
    return [total, y]


def writes_beneath_a_result(x):
    base = settled(x) + 1
    y = base[1:]
    base *= 2
    return [base.sum(), y]


def catches_the_refusal(x):
    try:
        scale = float(x.detach()[0])
    except Exception:  # noqa: BLE001
        scale = 1.0
    return [settled(x * scale).sum()]


@pytest.mark.parametrize(
    ("f", "words", "code"),
    [
        (reads_a_float, "reads a tensor's numbers", ".item()"),
        (goes_through_numpy, "NumPy", "from_numpy"),
        (draws_in_python, "different calls", "rng.normal"),
        (seeds, "random generator", "randn_like"),
        (hooks, "hook", "register_hook"),
        (takes_a_gradient, "gradient of its own", "autograd.grad"),
        (clips_a_result, "in place to a result", "clamp_"),
        (writes_beneath_a_result, "in place to a result", "base *= 2"),
        (casts_by_itself, "autocast", None),
        (catches_the_refusal, "reads a tensor's numbers", "float("),
    ],
)
def test_a_function_that_a_record_cannot_stand_for_is_left(f, words, code):
    state = torch.get_rng_state()
    run, report = Regions(f).prepare([numbers(3)])
    assert run is None
    assert words in report.reason
    assert code is None or line_with(code, f) in report.reason
    assert torch.equal(torch.get_rng_state(), state)


def test_a_buffer_that_would_get_a_history_is_left_untouched():
    total = torch.zeros(3, dtype=torch.float64)
    run, report = Regions(lambda x: [total.add_(settled(x)).sum()]).prepare([numbers(3)])
    assert run is None
    assert "history" in report.reason
    assert not total.requires_grad
    assert not total.any()


def test_a_generator_of_the_users_draws_the_same():
    generator = torch.Generator().manual_seed(0)

    def f(x):
        return [settled(x + torch.randn(3, generator=generator)).sum()]

    x, state = numbers(3), generator.get_state()
    run = in_regions(f, x)
    ours = run(x), run(x)
    generator.set_state(state)
    torch.testing.assert_close(ours, (f(x), f(x)))


def test_a_kernel_and_its_verdict_serve_other_lengths(race):
    def f(x):
        y = unknown(x).reshape(len(x) * 3)
        terms = (y.sin() * y.cos() + y.tanh() * y.exp()).square().log1p().sqrt().neg().exp()
        return [(terms.sigmoid() * terms.erf() - terms.atan()).abs().log().sum() / len(x)]

    regions = Regions(f)
    first, _ = regions.prepare([numbers(20, 3)])
    races = race.count
    second, _ = regions.prepare([numbers(31, 3)])
    assert second.operations[0].forward is first.operations[0].forward
    assert race.count == races
    assert_same(second, f, [numbers(31, 3)])


def test_a_region_that_loses_stays_with_pytorch(race):
    race.new_s = race.own_s
    run, report = Regions(dropout_of_a_transpose).prepare([numbers(4, 3)])
    assert run is None
    assert "not 1.1× as fast" in report.reason
    assert race.count == 1


@pytest.mark.parametrize(
    ("make", "shape", "words"),
    [
        (
            lambda: nn.TransformerEncoderLayer(32, 4, 64, 0, batch_first=True),
            (4, 32, 32),
            "attention",
        ),
        (lambda: nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8)), (4, 8, 9, 9), "convolution"),
        (lambda: nn.Sequential(nn.Linear(96, 96), nn.GELU()), (96, 96), "a large product"),
    ],
)
def test_layers_are_left_before_anything_is_compiled(make, shape, words, monkeypatch):
    monkeypatch.delattr(Kernels, "operation")
    model = make()
    regions = Regions(lambda x: [model(x).square().mean()])
    run, report = regions.prepare([torch.randn(shape)])
    assert run is None
    assert regions.is_hopeless
    assert words in report.reason.partition("(at test_torch_regions.py:")[0]
