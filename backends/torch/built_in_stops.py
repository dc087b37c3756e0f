"""For the reference: PyTorch's functions that stop a gradient inside, where no mode can see it.

Each is given here in a form whose slope is the one that PyTorch means, once `hold` is fixed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from gradmark.backends.torch.implicit_draws import Hold


def _gumbel_softmax(hold: Hold, logits: Any, *, hard: bool, dim: int, **options: Any) -> Any:
    soft = functional.gumbel_softmax(logits, hard=False, dim=dim, **options)
    if not hard:
        return soft
    one_hot = torch.zeros_like(soft).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)
    return _straight_through(hold, soft, one_hot)


def _gaussian_nll_loss(
    hold: Hold, input: Any, target: Any, var: Any, *, eps: float, **options: Any
) -> Any:
    if isinstance(var, torch.Tensor):
        raised = _straight_through(hold, var, var.clamp(min=eps))
        var, eps = torch.where(var < 0, var, raised), 0.0  # a negative one is still refused
    return functional.gaussian_nll_loss(input, target, var, eps=eps, **options)


def _cosine_similarity(hold: Hold, x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    def unit(x: Any) -> Any:
        length = torch.linalg.vector_norm(x, dim=dim, keepdim=True)
        return x / _straight_through(hold, length, length.clamp(min=eps))

    one, other = torch.broadcast_tensors(1.0 * x1, 1.0 * x2)  # either may hold integers
    return (unit(one) * unit(other)).sum(dim)


def _normal(hold: Hold, *args: Any, **options: Any) -> Any:
    """Its result is tracked, but its gradient is zero."""
    return hold(torch.normal(*args, **options).detach()).clone()


def _fake_quantize(quantize: Any, hold: Hold, *args: Any, **options: Any) -> Any:
    """The gradient passes straight through, wherever the input is within range."""
    x = args[0] if args else options["input"]
    value = quantize(*args, **options)
    return hold(value.detach()) + hold(_within_range(value, x)) * _change(hold, x)


def _learnable_per_tensor(
    hold: Hold, x: Any, scale: Any, zero: Any, low: int, high: int, grad_factor: float = 1.0
) -> Any:
    x = _tracked(x)
    value = torch._fake_quantize_learnable_per_tensor_affine(x, scale, zero, low, high)
    return _learned(hold, value, x, scale.squeeze(), zero.squeeze(), grad_factor)


def _learnable_per_channel(
    hold: Hold,
    x: Any,
    scale: Any,
    zero: Any,
    axis: int,
    low: int,
    high: int,
    grad_factor: float = 1.0,
) -> Any:
    x = _tracked(x)
    value = torch._fake_quantize_learnable_per_channel_affine(x, scale, zero, axis, low, high)
    shape = [1] * x.ndim
    shape[axis] = -1
    return _learned(hold, value, x, scale.reshape(shape), zero.reshape(shape), grad_factor)


def _learned(hold: Hold, value: Any, x: Any, scale: Any, zero: Any, grad_factor: float) -> Any:
    """The slopes of (clamp(round(x / scale) + zero) - zero) * scale, if round's is 1."""
    within = hold(_within_range(value, x))
    by_scale = hold(((value - within * x) / scale).detach()) * _change(hold, scale)
    by_zero = hold(((within - 1) * scale).detach()) * _change(hold, zero)
    return hold(value.detach()) + within * _change(hold, x) + grad_factor * (by_scale + by_zero)


def _within_range(value: Any, x: Any) -> Any:
    """PyTorch is asked, since a symmetric range ends exactly on its largest entry."""
    if not (x.requires_grad and value.requires_grad):
        return torch.zeros_like(x)
    return torch.autograd.grad(value.sum(), x, retain_graph=True)[0]


def _tracked(x: Any) -> Any:
    """A node of its own, since the scale may depend on the same tensor."""
    return x.clone() if x.requires_grad else x.detach().requires_grad_()


def _change(hold: Hold, x: Any) -> Any:
    return x - hold(x.detach().clone())


def _straight_through(hold: Hold, x: Any, value: Any) -> Any:
    return x + hold((value - x).detach())


_QUANTIZERS = (
    torch.fake_quantize_per_tensor_affine,
    torch.fake_quantize_per_channel_affine,
    torch.fused_moving_avg_obs_fake_quant,
)
FORMS: dict[Any, Callable[..., Any]] = {
    functional.gumbel_softmax: _gumbel_softmax,
    functional.gaussian_nll_loss: _gaussian_nll_loss,
    torch.cosine_similarity: _cosine_similarity,
    torch.normal: _normal,
    torch._fake_quantize_learnable_per_tensor_affine: _learnable_per_tensor,
    torch._fake_quantize_learnable_per_channel_affine: _learnable_per_channel,
    **{quantize: partial(_fake_quantize, quantize) for quantize in _QUANTIZERS},
}
