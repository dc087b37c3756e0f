"""Kernels as an operation of autograd, against the plain function."""

import pytest
import torch

from gradmark.acceleration.torch.kernels import Kernels

close = torch.testing.assert_close


def arrays(x, w, unused, rows):
    h = torch.tanh(x[rows] * w)
    return [h, (h * h).sum(0), h.argmax(1)]


def inputs(n=5):
    generator = torch.Generator().manual_seed(n)
    x, w, unused = (torch.randn(shape, generator=generator) for shape in [(n, 3), (3,), (2,)])
    return [
        x.requires_grad_(),
        w.requires_grad_(),
        unused.requires_grad_(),
        torch.tensor([0, 2, 2]),
    ]


@pytest.fixture(scope="module")
def kernels():
    return Kernels()


@pytest.fixture(scope="module")
def operation(kernels):
    return kernels.operation(arrays, inputs())


def gradients(f, loss, n=5, **options):
    tensors = inputs(n)
    return torch.autograd.grad(loss(*f(*tensors)), tensors[:3], allow_unused=True, **options)


def of_both(h, squares, _):
    return h.sum() + squares.sin().sum()


def test_arrays_get_their_gradients_from_the_reverse_kernel(operation):
    calls = operation.calls
    close(operation(*inputs()), arrays(*inputs()))
    close(gradients(operation, of_both), gradients(arrays, of_both))
    assert (operation.calls, operation.replays_in_a_row) == (calls + 2, 0)


def test_an_output_without_a_cotangent_goes_to_the_original(operation):
    def of_one(h, *_):
        return h.exp().sum()

    close(gradients(operation, of_one), gradients(arrays, of_one))
    assert operation.replays_in_a_row


def test_second_derivatives_and_batches_of_cotangents(operation):
    def hessian(f):
        x, *others = inputs()
        return torch.autograd.functional.hessian(lambda x: of_both(*f(x, *others)), x)

    def jacobian(f):
        x, *others = inputs()
        return torch.autograd.functional.jacobian(
            lambda x: tuple(f(x, *others)[:2]), x, vectorize=True
        )

    close(hessian(operation), hessian(arrays))
    close(jacobian(operation), jacobian(arrays))


def test_other_lengths_reuse_the_kernels(kernels, operation):
    longer = kernels.operation(arrays, inputs(9))
    assert longer.forward is operation.forward
    assert longer.reverse is operation.reverse
    close(gradients(longer, of_both, 9), gradients(arrays, of_both, 9))


def test_mixed_dtypes_stay_as_they_are(kernels):
    def mixed(x, w):
        return [(x * w).sum(), (x * x).detach()]

    x, w = torch.tensor([1.0, 2.0]), torch.tensor([0.1, 0.3], dtype=torch.float64)
    tensors = x.requires_grad_(), w.requires_grad_()
    outputs = kernels.operation(mixed, tensors)(*tensors)
    close(outputs, mixed(*tensors))
    assert [each.requires_grad for each in outputs] == [True, False]
    close(torch.autograd.grad(outputs[0], tensors), (w.float(), x.double()))
