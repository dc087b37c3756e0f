"""PyTorch's own functions for the members of `xp` that only translations call."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradmark.backends.xp.windows import Padding, Sizes

# For one, two and three axes of space.
_CONVOLUTIONS = functional.conv1d, functional.conv2d, functional.conv3d
_MAX_POOLS = functional.max_pool1d, functional.max_pool2d, functional.max_pool3d
_AVERAGE_POOLS = functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d


def convolve(
    x: Tensor, kernel: Tensor, strides: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Any:
    """PyTorch's pads both ends alike, so any more at one end is added first."""
    even = [min(widths) for widths in padding]
    more = [width - min(widths) for widths in reversed(padding) for width in widths]
    if any(more):
        x = functional.pad(x, more)
    return _CONVOLUTIONS[len(strides) - 1](x, kernel, None, strides, even, dilation, groups)


MEMBERS: dict[str, Any] = {
    "convolve": convolve,
    "max_pool": lambda x, window, strides: _MAX_POOLS[len(window) - 1](x, window, strides),
    "average_pool": lambda x, window, strides: _AVERAGE_POOLS[len(window) - 1](x, window, strides),
    "nextafter": torch.nextafter,
    "relu": torch.relu,
    "silu": functional.silu,
    "gelu": lambda x, approximate: functional.gelu(
        x, approximate="tanh" if approximate else "none"
    ),
    "layer_norm": lambda x, epsilon: functional.layer_norm(x, x.shape[-1:], eps=epsilon),
    "scatter_max": lambda x, index, values: x.scatter_reduce(0, index.long(), values, "amax"),
    "stable_argsort": lambda a, axis: a.argsort(dim=axis, stable=True),
    "linalg.solve_triangular": lambda a, b, lower: torch.linalg.solve_triangular(
        a, b, upper=not lower
    ),
}
