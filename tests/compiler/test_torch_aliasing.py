"""Views, writes in place, and the ways in which PyTorch code cuts a gradient off."""

import numpy as np
import pytest
import torch
from torch_programs import assert_as_pytorch, normal, traced, with_a_loss

from gradmark import UnsupportedError
from gradmark.compiler.arrays.walking import in_order

X, Y, INDICES = normal(4, 3), normal(4, 3, seed=1), np.array([2, 0, 2, 1])


def rows_in_a_loop(x, y, i):
    h = torch.zeros(5, 3)
    for t in range(4):
        h[t + 1] = torch.tanh(h[t].clone() * y[t] + x[t])
    return h


def augmented(x, y, i):
    z = x * 2
    z[1] += y[0]
    z[:, ::2] -= y[:, 1:]
    total = z.sum()
    total += y.sum()
    total /= 3
    return z, total


def a_view_sees_later_writes(x, y, i):
    z = x.clone()
    column, flat = z[:, 1], z.view(-1)
    z[2] = y[0]
    flat[4:6].copy_(y[1, :2])
    z.t()[0, 1:] = y[3]
    return column, flat, z


def a_copy_does_not(x, y, i):
    z = x + 1
    copies = z.clone(), z.t().contiguous(), z[i], z.to(torch.float32), z[:, :2].contiguous()
    z.add_(y)
    return *copies[:3], copies[3].detach(), copies[4], z


def contiguous_is_no_copy_of_a_row(x, y, i):
    z = x + 1
    z[1:3].contiguous().view(-1)[0] = y[0, 0]
    return z


def the_diagonal(x, y, i):
    z = x @ y.T
    z.diagonal().add_(x[:, 0])
    z.diagonal(1).zero_()
    return z


def by_indices(x, y, i):
    z = x.clone()
    z[i] += y
    z[i[1:], i[:3]] = y[0]
    z[1:].index_add_(0, i, y)
    z.index_put_((i,), y * y, accumulate=True)
    z[y > 0] = 0
    return z


def by_one_index(x, y, i):
    z = x.clone()
    for t in range(4):
        z[i[t]] += y[t]
        z[t, i[t]] = y[t, 0]
    return z


def into_out(x, y, i):
    z = torch.zeros(2, 4, 3)
    torch.mul(x.detach(), y.detach(), out=z[1])
    return z * x


def detached(x, y, i):
    return x.detach() * x + (x * y).data * y + x.detach().requires_grad_()[0] * y


def straight_through(x, y, i):
    return (x + (x.round() - x).detach()) * y


def without_grad(x, y, i):
    with torch.no_grad():
        scale, row = x.exp(), x[0]
        with torch.enable_grad():
            inner = x * y
    return scale * x + row * y + inner


def a_write_that_autograd_misses(x, y, i):
    z = x + y
    with torch.no_grad():
        z.clamp_(min=0)
    z.detach()[0] = 5
    return z * z


def a_write_to_a_detached_tensor(x, y, i):
    z = x + 1
    cut = z.detach()
    cut[0] += y[0]
    return z * 2, cut * 3


def detached_in_place(x, y, i):
    z = x * y
    z.detach_()
    return z * x


def a_frozen_argument(x, y, i):
    x.requires_grad_(False)
    frozen = x[0] * y
    x.requires_grad_(True)
    return frozen + x


def a_tensor_of_numbers(x, y, i):
    return torch.tensor([[x[0, 0], 2.0], [y[0, 0], x[1, 1]]]) @ x[:2]


def python_reads_constants(x, y, i):
    steps = torch.tensor([3, 1])
    steps[1] += 1
    return [x[t] * float(torch.ones(3).sum()) for t in steps.sort().values if t > 0]


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize(
    "f",
    [
        rows_in_a_loop,
        augmented,
        a_view_sees_later_writes,
        a_copy_does_not,
        contiguous_is_no_copy_of_a_row,
        the_diagonal,
        by_indices,
        by_one_index,
        into_out,
        detached,
        straight_through,
        without_grad,
        a_write_that_autograd_misses,
        a_write_to_a_detached_tensor,
        detached_in_place,
        a_frozen_argument,
        a_tensor_of_numbers,
        python_reads_constants,
    ],
)
def test_it_does_as_pytorch(f):
    assert_as_pytorch(f, X, Y, INDICES)


def test_a_write_of_one_window_is_one_update():
    def f(x):
        z = torch.zeros(4, 4, 3)
        z[2, :, 1:][1:] += x[1:, :2]
        return [z]

    assert [x.op for x in in_order(traced(f, [X])) if "_" in x.op] == ["update_slice"]


def random_view(rng, z):
    for _ in range(rng.integers(4)):
        axis = int(rng.integers(z.ndim))
        start = int(rng.integers(z.shape[axis]))
        how = rng.choice(
            "slice stride select transpose flatten contiguous ravel detach new".split()
        )
        if how in ("slice", "stride"):
            z = z[(slice(None),) * axis + (slice(start, None, 1 if how == "slice" else 2),)]
        elif how == "select" and z.ndim > 1:
            z = z.select(axis, start)
        elif how == "transpose":
            z = z.transpose(0, axis)
        elif how == "new":
            z = z + 1
        elif how != "select":
            z = getattr(z, how)()
    return z


@pytest.mark.parametrize("count", [15, pytest.param(300, marks=pytest.mark.slow)])
def test_random_views_and_writes_are_right_or_refused(count):
    refusals = []
    for seed in range(count):

        def f(x, seed=seed):
            rng, made = np.random.default_rng(seed), [x + 1]
            for _ in range(4):
                made.append(view := random_view(rng, made[rng.integers(len(made))]))
                view.add_(x.flatten()[: view.numel()].view(view.shape), alpha=len(made))
            return made

        try:
            assert_as_pytorch(f, normal(2, 3, 4))
        except UnsupportedError as error:
            refusals.append(str(error))
    assert len(refusals) < count / 3
    assert all("unless it is cloned" in each for each in refusals)


def test_a_write_is_refused_where_strides_would_tell_what_else_it_changes():
    def f(x):
        z = x.t() * 2  # which is laid out as x is, so that the reshape copies
        z.reshape(-1)[0] = 0
        return z

    with pytest.raises(UnsupportedError, match="unless it is cloned"):
        traced(with_a_loss(f), [X])
