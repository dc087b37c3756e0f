"""Activations and losses, in forms whose own gradient is PyTorch's."""

import math
from typing import Any

import numpy as np

from gradmark.compiler.arrays import tensors, whole
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.arrays.whole import held
from gradmark.compiler.frontends.torch.aten import indexed, losses
from gradmark.compiler.frontends.torch.aten.axes import axes_of
from gradmark.compiler.frontends.torch.aten.kept.arithmetic import clamped
from gradmark.compiler.frontends.torch.aten.losses import MEAN
from gradmark.compiler.frontends.torch.aten.promotion import promoted
from gradmark.compiler.frontends.torch.aten.registry import kept
from gradmark.compiler.frontends.torch.aten.slopes import select


@kept("relu")
def relu(x: Tensor) -> Any:
    return whole.element_wise("relu", x) if x.moves else apply("maximum", x, 0)


@kept("hardtanh")
def hard_tanh(x: Tensor, low: Any = -1, high: Any = 1) -> Tensor:
    return clamped(x, low, high, has_slope_at_ends=False)


@kept("elu")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    """The exponential is kept from overflowing where it is not chosen."""
    below = apply("expm1", select(x > 0, 0, x) * input_scale) * (alpha * scale)
    return select(x > 0, x * scale, below)


@kept("celu")
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    return elu(x, alpha, 1, 1 / alpha)


def _softplus(x: Tensor) -> Tensor:
    return whole.element_wise("logaddexp", x, 0)


@kept("softplus")
def softplus(x: Tensor, beta: float = 1, linear_from: float = 20) -> Tensor:
    z = x * beta
    return select(z > linear_from, x, _softplus(z) / beta)


@kept("gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return whole.element_wise("gelu", x, approximate=approximate != "none")


@kept("silu")
def silu(x: Tensor) -> Tensor:
    return whole.element_wise("silu", x)


@kept("mish")
def mish(x: Tensor) -> Tensor:
    return x * apply("tanh", _softplus(x))


@kept("hardsigmoid")
def hard_sigmoid(x: Tensor) -> Tensor:
    return hard_tanh(x + 3, 0, 6) / 6


@kept("hardswish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


@kept("hardshrink")
def hard_shrink(x: Tensor, width: float = 0.5) -> Tensor:
    return select(abs(x) <= width, 0, x)


@kept("softshrink")
def soft_shrink(x: Tensor, width: float = 0.5) -> Tensor:
    return x - clamped(x, -width, width, has_slope_at_ends=True)


@kept("log_sigmoid_forward")
def log_sigmoid_forward(x: Tensor) -> tuple[Tensor, Tensor]:
    return -_softplus(-x), apply("exp", -abs(held(x)))


@kept("_softmax")
def softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Any:
    return whole.along("softmax", x, axes_of(x, dim)) if x.ndim else NotImplemented


@kept("_log_softmax")
def log_softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Any:
    return whole.along("log_softmax", x, axes_of(x, dim)) if x.ndim else NotImplemented


@kept("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Any:
    """A row that is masked out altogether gets zeros. A bare product has no mask."""
    x = source = cast(x, dtype or x.dtype)
    while source.op in ("view", "reshape"):
        source = source.args[0]
    if not x.ndim or (
        source.op == "call" and getattr(source.detail[0], "function", "") == "matmul"
    ):
        return softmax(x, dim)
    is_masked = tensors.reduce("max", held(x), axes_of(x, dim), keepdims=True) == -math.inf
    return select(is_masked, 0, softmax(select(is_masked, 0, x), dim))


@kept("embedding")
def embedding(table: Tensor, index: Tensor, padding_idx: int = -1, *options: bool) -> Tensor:
    rows = indexed.embedding(table, index, -1, *options)
    return rows if padding_idx < 0 else select((index == padding_idx)[..., None], held(rows), rows)


@kept("smooth_l1_loss")
def smooth_l1(x: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1) -> Tensor:
    if beta == 0:
        return losses.reduced(abs(apply("subtract", *promoted(x, target))), reduction)
    return huber(x, target, reduction, beta) / beta


@kept("huber_loss")
def huber(x: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1) -> Tensor:
    gap = apply("subtract", *promoted(x, target))
    size = abs(gap)
    each = select(size < delta, 0.5 * (gap * gap), delta * (size - 0.5 * delta))
    return losses.reduced(each, reduction)


@kept("soft_margin_loss")
def soft_margin(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    return losses.reduced(_softplus(-x * held(cast(target, x.dtype))), reduction)


@kept("binary_cross_entropy")
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    """PyTorch bounds each logarithm from below."""
    least = max(math.exp(losses.LEAST_LOGARITHM), float(np.finfo(x.dtype).tiny))
    yes, no = (
        select(p < least, losses.LEAST_LOGARITHM, apply("log", select(p < least, 1, p)))
        for p in (x, 1 - x)
    )
    return losses.reduced(losses.weighted((target - 1) * no - target * yes, weight), reduction)


@kept("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    x, target = promoted(x, target)
    surprise = _softplus(-x)
    if pos_weight is not None:
        surprise = surprise * ((cast(held(pos_weight), x.dtype) - 1) * target + 1)
    return losses.reduced(losses.weighted((1 - target) * x + surprise, weight), reduction)
