"""Activation functions. Some come with the operation that autograd runs for their reverse pass.

At a NaN, PyTorch's slope can differ between the entries that it takes in vectors and the last few.
These have the slope of the former.
"""

import math
from typing import Any

from gradmark.compiler.arrays import functions, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.rules import held
from gradmark.compiler.arrays.tensors import apply, cast
from gradmark.compiler.frontends.torch.aten import shapes
from gradmark.compiler.frontends.torch.aten.axes import axes_of
from gradmark.compiler.frontends.torch.aten.registry import aten
from gradmark.compiler.frontends.torch.aten.slopes import ruled, select, sloped, where

_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@aten("relu")
def relu(x: Tensor) -> Tensor:
    return select(x <= 0, 0, x)


@aten("threshold")
def threshold(x: Tensor, least: Any, value: Any) -> Tensor:
    return select(x <= least, cast(value, x.dtype), x)


@aten("threshold_backward")
def threshold_backward(g: Tensor, x: Tensor, least: Any) -> Tensor:
    return select(x <= least, 0, g)


@aten("hardtanh")
def hard_tanh(x: Tensor, low: Any = -1, high: Any = 1) -> Tensor:
    """Unlike a clamp, it has no slope at its ends."""
    value = functions.clip(x, cast(low, x.dtype), cast(high, x.dtype))
    return ruled(value, hard_tanh_backward(x, x, low, high))


@aten("hardtanh_backward")
def hard_tanh_backward(g: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
    return select((x > low) & (x < high), g, 0)


@aten("leaky_relu")
def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    return leaky_relu_backward(x, x, slope)


@aten("leaky_relu_backward")
def leaky_relu_backward(g: Tensor, x: Tensor, slope: float, is_result: bool = False) -> Tensor:
    return g * where(x > 0, 1, cast(slope, x.dtype))


@aten("_prelu_kernel")
def parametric_relu(x: Tensor, weight: Tensor) -> Tensor:
    return x * where(x > 0, 1, weight)


@aten("elu")
def elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    value = where(x > 0, x * scale, apply("expm1", x * input_scale) * (alpha * scale))
    return ruled(value, elu_backward(x, alpha, scale, input_scale, False, held(x)))


@aten("elu_backward")
def elu_backward(
    g: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    below = x + alpha * scale if is_result else apply("exp", x * input_scale) * (alpha * scale)
    return g * where(x > 0, scale, below * input_scale)


@aten("celu")
def celu(x: Tensor, alpha: float = 1) -> Tensor:
    return elu(x, alpha, 1, 1 / alpha)


@aten("softplus")
def softplus(x: Tensor, beta: float = 1, linear_from: float = 20) -> Tensor:
    z = x * beta
    value = where(z > linear_from, x, apply("log1p", apply("exp", z)) / beta)
    return ruled(value, softplus_backward(x, held(x), beta, linear_from))


@aten("softplus_backward")
def softplus_backward(g: Tensor, x: Tensor, beta: float, linear_from: float) -> Tensor:
    z = x * beta
    power = apply("exp", z)
    return g * where(z > linear_from, 1, power / (power + 1))


@aten("gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    value = x * _gelu_gate(x, approximate)[0]
    return ruled(value, gelu_backward(x, held(x), approximate))


@aten("gelu_backward")
def gelu_backward(g: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    gate, slope = _gelu_gate(x, approximate)
    return g * (gate + x * slope)


def _gelu_gate(x: Tensor, approximate: str) -> tuple[Tensor, Tensor]:
    """The normal distribution function, and its slope."""
    if approximate == "none":
        density = apply("exp", -0.5 * (x * x)) / math.sqrt(2 * math.pi)
        return 0.5 * (1 + apply("erf", x * math.sqrt(0.5))), density
    inner = apply("tanh", _GELU_SCALE * (x + _GELU_CUBIC * (x * x * x)))
    steepness = _GELU_SCALE * (1 + 3 * _GELU_CUBIC * (x * x))
    return 0.5 * (1 + inner), 0.5 * (1 - inner * inner) * steepness


@aten("silu")
def silu(x: Tensor) -> Tensor:
    return ruled(x * apply("expit", x), silu_backward(x, held(x)))


@aten("silu_backward")
def silu_backward(g: Tensor, x: Tensor) -> Tensor:
    gate = apply("expit", x)
    return g * (gate * (1 + x * (1 - gate)))


@aten("mish")
def mish(x: Tensor) -> Tensor:
    gate = apply("tanh", apply("log1p", apply("exp", x)))
    return sloped(x * gate, (x, gate + x * apply("expit", x) * (1 - gate * gate)))


@aten("hardsigmoid")
def hard_sigmoid(x: Tensor) -> Tensor:
    return ruled(functions.clip(x + 3, 0, 6) / 6, select((x > -3) & (x < 3), x, 0) / 6)


@aten("hardswish")
def hard_swish(x: Tensor) -> Tensor:
    slope = where(x <= -3, 0, where(x >= 3, 1, x / 3 + 0.5))
    return sloped(x * functions.clip(x + 3, 0, 6) / 6, (select(x <= -3, 0, x), slope))


@aten("hardshrink")
def hard_shrink(x: Tensor, width: float = 0.5) -> Tensor:
    return ruled(where(abs(x) <= width, 0, x), select(abs(x) > width, x, 0))


@aten("softshrink")
def soft_shrink(x: Tensor, width: float = 0.5) -> Tensor:
    value = where(x > width, x - width, where(x < -width, x + width, x * 0))
    return ruled(value, select(abs(x) > width, x, 0))


def log_sigmoid(x: Tensor) -> Tensor:
    value = apply("minimum", x, 0) - apply("log1p", apply("exp", -abs(x)))
    return ruled(value, log_sigmoid_backward(x, held(x)))


@aten("log_sigmoid_forward")
def log_sigmoid_forward(x: Tensor) -> tuple[Tensor, Tensor]:
    return log_sigmoid(x), apply("exp", -abs(held(x)))


@aten("log_sigmoid_backward")
def log_sigmoid_backward(g: Tensor, x: Tensor, buffer: Tensor | None = None) -> Tensor:
    return g * apply("expit", -x)


@aten("glu")
def gated(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = shapes.split_copies(x, x.shape[dim] // 2, dim)
    return values * apply("expit", gates)


def _below_peak(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return x - tensors.reduce("max", held(x), axes, keepdims=True) if x.size else x


@aten("_softmax", layout="row-major")
def softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    axes = axes_of(x, dim)
    weights = apply("exp", _below_peak(x, axes))
    return weights * (1 / tensors.reduce("sum", weights, axes, keepdims=True))


@aten("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """A row that is masked out altogether gets zeros."""
    x = cast(x, dtype or x.dtype)
    axes = axes_of(x, dim)
    peak = tensors.reduce("max", held(x), axes, keepdims=True)
    is_masked = peak == -math.inf
    weights = apply("exp", x - where(is_masked, 0, peak))
    return weights * (1 / where(is_masked, 1, tensors.reduce("sum", weights, axes, keepdims=True)))


@aten("_log_softmax", layout="row-major")
def log_softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    axes = axes_of(x, dim)
    shifted = _below_peak(x, axes)
    return shifted - apply("log", tensors.reduce("sum", apply("exp", shifted), axes, keepdims=True))


@aten("_softmax_backward_data", layout="row-major")
def softmax_backward(g: Tensor, y: Tensor, dim: int, dtype: Any) -> Tensor:
    return y * (g - tensors.reduce("sum", g * y, axes_of(y, dim), keepdims=True))


@aten("_log_softmax_backward_data", layout="row-major")
def log_softmax_backward(g: Tensor, y: Tensor, dim: int, dtype: Any) -> Tensor:
    return g - apply("exp", y) * tensors.reduce("sum", g, axes_of(y, dim), keepdims=True)
