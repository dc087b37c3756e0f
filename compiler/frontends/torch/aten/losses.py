"""The losses of `torch.nn.functional` that are operations of their own."""

from typing import Any

import numpy as np

from gradmark.compiler.arrays import indexing, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.torch.aten.activations import log_sigmoid
from gradmark.compiler.frontends.torch.aten.indexed import strict
from gradmark.compiler.frontends.torch.aten.promotion import promoted
from gradmark.compiler.frontends.torch.aten.reductions import mean, total
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import select, sloped, where
from gradmark.compiler.frontends.torch.requirements import require

NONE, MEAN, SUM = range(3)  # as ATen numbers the reductions
# In the binary cross-entropy and its slope. PyTorch's constant has single precision.
LEAST_LOGARITHM, _LEAST_VARIANCE = -100, float(np.float32(1e-12))


def reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == NONE:
        return losses
    return mean(losses) if reduction == MEAN else total(losses)


def _gap(x: Tensor, target: Tensor) -> Tensor:
    return apply("subtract", *promoted(x, target))


@aten("mse_loss")
def squared_error(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    gap = _gap(x, target)
    return reduced(gap * gap, reduction)


@aten("mse_loss_backward")
def squared_error_backward(g: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return g * (_gap(x, target) * (2 / x.size if reduction == MEAN else 2))


@aten("smooth_l1_loss")
def smooth_l1(x: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1) -> Tensor:
    gap = _gap(x, target)
    value = where(abs(gap) < beta, 0.5 * (gap * gap) / beta, abs(gap) - 0.5 * beta)
    slope = where(gap <= -beta, -1, where(gap >= beta, 1, gap / beta))
    return reduced(sloped(value, (gap, slope)), reduction)


@aten("huber_loss")
def huber(x: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1) -> Tensor:
    gap = _gap(x, target)
    value = where(abs(gap) < delta, 0.5 * (gap * gap), delta * (abs(gap) - 0.5 * delta))
    slope = where(gap <= -delta, -delta, where(gap >= delta, delta, gap))
    return reduced(sloped(value, (gap, slope)), reduction)


@aten("soft_margin_loss")
def soft_margin(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    power = apply("exp", -x * cast(target, x.dtype))
    slope = -cast(target, x.dtype) * power / (1 + power)
    return reduced(sloped(apply("log1p", held(power)), (x, slope)), reduction)


@aten("binary_cross_entropy")
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    for each in (x, target):
        require((each >= 0) & (each <= 1), "binary_cross_entropy needs numbers from 0 to 1")
    log_yes, log_no = apply("log", x), apply("log1p", -x)
    yes, no = (apply("maximum", each, LEAST_LOGARITHM) for each in (log_yes, log_no))
    slope = (x - target) / apply("maximum", (1 - x) * x, _LEAST_VARIANCE)
    losses = sloped((target - 1) * no - target * yes, (x, slope), (target, log_no - log_yes))
    return reduced(weighted(losses, weight), reduction)


@aten("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    x, target = promoted(x, target)
    log_yes, yes = log_sigmoid(held(x)), apply("expit", x)
    if pos_weight is None:
        losses = sloped((1 - target) * x - log_yes, (x, yes - target), (target, -x))
    else:
        positive = cast(held(pos_weight), x.dtype)
        factor = (positive - 1) * target + 1
        for_target = log_sigmoid(-held(x)) - log_yes * positive
        value = (1 - target) * x - log_yes * factor
        losses = sloped(value, (x, factor * yes - target * positive), (target, for_target))
    return reduced(weighted(losses, weight), reduction)


def weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * cast(held(weight), losses.dtype)


def _of_class(x: Tensor, target: Tensor) -> Tensor:
    """The classes are along the second axis, unless there is only one."""
    axis = min(x.ndim - 1, 1)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    index = strict(target, x.shape[axis]).reshape(shape)
    return tensors.along(indexing.take_along_axis(x, index, axis), axis, 0)


@aten("nll_loss_forward", "nll_loss2d_forward", layout="row-major")
def negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    target = target.reshape(()) if x.ndim == 1 else target
    is_ignored = cast(target, "int64") == ignore_index
    classes = where(is_ignored, 0, target)
    losses, weights = -_of_class(x, classes), cast(~is_ignored, x.dtype)
    if weight is not None:
        weights = where(is_ignored, 0, indexing.take(held(weight), classes))
        losses = losses * weights
    losses, whole = where(is_ignored, 0, losses), total(weights)
    if reduction == NONE:
        return losses, whole
    return total(losses) / whole if reduction == MEAN else total(losses), whole


@aten("nll_loss_backward", layout="row-major")
def negative_log_likelihood_backward(
    g: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    whole: Tensor,
) -> Tensor:
    slopes = -(g / held(whole) if reduction == MEAN else g)[..., None]
    classes = target[..., None]
    is_chosen = (tensors.iota(x.shape[-1]) == classes) & (classes != ignore_index)
    return tensors.broadcast_to(where(is_chosen, weighted(slopes, weight), 0), x.shape)


@aten("multi_margin_loss", layout="row-major")
def multi_margin(
    x: Tensor,
    target: Tensor,
    p: Any = 1,
    margin: Any = 1,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    rows, classes = x.reshape(-1, x.shape[-1]), target.reshape(-1)
    gaps = margin - _of_class(rows, classes)[:, None] + rows
    counts = (gaps > 0) & (tensors.iota(x.shape[-1]) != classes[:, None])
    hinges = select(counts, gaps, 0)
    losses = mean(hinges if p == 1 else hinges * hinges, 1)
    losses = weighted(losses, None if weight is None else indexing.take(weight, classes))
    return reduced(losses.reshape(target.shape), reduction)
