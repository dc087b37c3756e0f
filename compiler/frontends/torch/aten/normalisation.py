"""The layers that standardise their input. Each also gives its mean and its scale."""

from collections.abc import Sequence
from typing import Any

from gradmark.compiler.arrays import refusals, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import apply
from gradmark.compiler.frontends.torch.aten.promotion import check_same_dtype
from gradmark.compiler.frontends.torch.aten.reductions import mean, total
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.views import reshaped

Results = tuple[Tensor, Tensor, Tensor]


def _standardised(x: Tensor, axes: Sequence[int], eps: float) -> Results:
    centre = mean(x, axes, keepdim=True)
    gaps = x - centre
    scale = 1 / apply("sqrt", mean(gaps * gaps, axes, keepdim=True) + eps)
    return gaps * scale, centre, scale


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    check_same_dtype(x, *(each for each in (weight, bias) if each is not None))
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _by_channel(values: Tensor | None, x: Tensor) -> Any:
    return None if values is None else tensors.placed(values, x.shape, [1])


@aten("native_layer_norm", layout="row-major")
def layer_norm(
    x: Tensor, shape: Sequence[Any], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Results:
    if x.shape[-len(shape) :] != tuple(shape):
        raise RuntimeError(f"a layer norm over {shape} does not fit the shape {x.shape}")
    y, centre, scale = _standardised(x, range(x.ndim - len(shape), x.ndim), eps)
    return _affine(y, weight, bias), held(centre), held(scale)


@aten("native_group_norm")
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    eps: float,
) -> Results:
    grouped = reshaped(x, (batch, groups, channels // groups, *x.shape[2:]))
    y, centre, scale = _standardised(grouped, range(2, grouped.ndim), eps)
    result = _affine(reshaped(y, x.shape), _by_channel(weight, x), _by_channel(bias, x))
    return result, centre.reshape(batch, groups), scale.reshape(batch, groups)


@aten("native_batch_norm")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    is_training: bool,
    momentum: float,
    eps: float,
) -> Results:
    if is_training and running_mean is not None:
        refusals.refuse("a batch norm that updates its running statistics, as in training mode")
    if is_training:
        y, centre, scale = _standardised(x, [0, *range(2, x.ndim)], eps)
    else:
        centre, scale = held(running_mean), 1 / apply("sqrt", held(running_variance) + eps)
        y = (x - _by_channel(centre, x)) * _by_channel(scale, x)
    result = _affine(y, _by_channel(weight, x), _by_channel(bias, x))
    return result, held(centre).reshape(-1), held(scale).reshape(-1)


@aten("_weight_norm_interface")
def weight_norm(direction: Tensor, size: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    others = [axis for axis in range(direction.ndim) if axis != dim]
    squares = direction * direction
    norms = apply("sqrt", total(squares, others, keepdim=True) if others else squares)
    return direction * (size / norms), held(norms)
