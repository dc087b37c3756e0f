"""A kernel as a function of PyTorch's tensors."""

import gc
import weakref

import pytest
import torch
from test_jax_binding import MASK, ROWS, X, counting_parts, expected, new_kernel

from gradmark.compiler.bindings.torch import call

TENSORS = [*map(torch.tensor, (X, ROWS, MASK))]


@pytest.fixture(scope="module")
def kernel():
    return new_kernel()


@pytest.mark.parametrize(
    "change",
    [
        lambda x, rows, mask: (x.clone().requires_grad_(), rows, mask),
        lambda x, rows, mask: (torch.cat([-x, x])[3:], rows, mask),
        lambda x, rows, mask: (x.T.contiguous().T, rows, mask),
        lambda x, rows, mask: (x[1].expand(5, 4), rows, mask),
        lambda x, rows, mask: (x._neg_view(), rows, mask),
        lambda x, rows, mask: (x.bfloat16(), rows.int(), mask),
        lambda x, rows, mask: (x, rows[:0], mask[:0]),
    ],
    ids=["tracked", "offset", "transposed", "expanded", "negated", "narrow", "empty"],
)
def test_tensors_of_any_layout_and_dtype(kernel, change):
    x, rows, mask = tensors = change(*TENSORS)
    wanted = expected(x.double().numpy(force=True), rows.long().numpy(), mask.numpy())
    for ours, theirs in zip(call(kernel, tensors), wanted, strict=True):
        torch.testing.assert_close(ours, torch.tensor(theirs), rtol=1e-13, atol=0)
        assert not ours.requires_grad


def test_what_it_cannot_take_is_an_exception(kernel):
    x, rows, mask = TENSORS
    with pytest.raises(IndexError):
        call(kernel, [x, rows + 1, mask])
    with pytest.raises(ValueError, match="has the shape"):
        call(kernel, [x[:, :3], rows, mask])
    with pytest.raises(TypeError, match="meta"):
        call(kernel, [x.to("meta"), rows, mask])
    with pytest.raises((RuntimeError, TypeError)):
        call(kernel, [x.to_sparse(), rows, mask])
    with pytest.raises(RuntimeError, match="storage"):
        torch.vmap(lambda it: call(kernel, [it, rows, mask])[0])(x[None])


def test_it_uses_pytorchs_number_of_threads(monkeypatch):
    counting = counting_parts()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert [call(counting, [], threads)[0].item() for threads in (None, 2)] == [3, 2]


def test_a_kernel_is_not_kept_for_having_been_called():
    own = new_kernel()
    call(own, TENSORS)
    left = weakref.ref(own)
    del own
    gc.collect()
    assert left() is None
