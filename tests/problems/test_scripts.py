"""What a script or a notebook defines reaches the workers whole."""

import functools

import pytest
import torch

import gradmark
from gradmark.problems.torch_compiled import is_compiled, uncompiled


def lbfgs(model, x):
    optimiser = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def step(model, x):
        def closure():
            optimiser.zero_grad()
            (loss := model(x).square().mean()).backward()
            return loss

        return optimiser.step(closure)

    return step, (model, x)


def scaled(model, x):
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")

    def step(model, x):
        optimiser.zero_grad()
        scaler.scale(model(x).square().mean()).backward()
        scaler.step(optimiser)
        scaler.update()

    return step, (model, x)


def in_a_closure(model, x):
    step, _ = scaled(model, x)
    return lambda x: step(model, x), (x,)


@pytest.mark.parametrize(
    ("make", "doubt"),
    [(scaled, None), (lbfgs, "several gradients"), (in_a_closure, "wrt leaves out")],
)
def test_a_step_says_what_its_check_leaves_out(measure, make, doubt):
    torch.manual_seed(0)
    model = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(3, 2))
    step, arguments = make(model, torch.randn(8, 3))
    [cell] = measure(step, *arguments, op="step", backend="torch-reverse").values()
    assert (cell.status, cell.check) == ("ok", "partial" if doubt else "full"), (
        cell.reason,
        cell.notes,
    )
    assert not doubt or doubt in " ".join(cell.notes)


def test_a_gradient_for_the_data_by_default_gets_a_note(measure):
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

        @staticmethod
        def backward(ctx, cotangent):
            return 2 * cotangent

    model, x = torch.nn.Linear(3, 1).bfloat16(), torch.ones(2, 3).bfloat16()
    [cell] = measure(lambda x: Doubled.apply(model(x)).sum(), x, backend="torch-reverse").values()
    assert "the gradient is for x" in " ".join(cell.notes)
    assert "def backward" in cell.reason


def test_a_layer_that_parameters_does_not_reach_is_refused(measure):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3))
    model[0].extra = [torch.nn.Linear(3, 1)]
    with pytest.raises(gradmark.UsageError, match=r"leave out model\.0\.extra\[0\]\.weight"):
        measure(lambda model: model[0].weight.sum(), model, backend="torch-reverse")


def test_only_the_compilers_own_wrapper_is_taken_off():
    class Model(torch.nn.Linear):
        @torch.compile
        def loss(self, x):
            return self(x).sum()

    def square(x):
        return x * x

    model, compiled = Model(1, 1), torch.compile(square)
    tenfold = functools.wraps(compiled)(lambda x: 10 * compiled(x))
    quiet = torch.no_grad()(square)
    assert [*map(uncompiled, (compiled, tenfold, quiet))] == [square, tenfold, quiet]
    assert uncompiled(torch.compile(model)) is model
    assert uncompiled(model.loss).__self__ is model
    assert [is_compiled(each) for each in (model.loss, model.forward)] == [True, False]
