"""TensorFlow's own functions for the members of `xp` that only translations call, on tensors."""

from typing import Any

import numpy as np
import tensorflow as tf

from gradmark.backends.tensorflow.promotion import Tensor, asarray, on_promoted, promoted
from gradmark.backends.tensorflow.shapes import moveaxis
from gradmark.backends.xp.windows import Padding, Sizes
from gradmark.problems.definition import Function


def update_slice(x: Tensor, window: Tensor, starts: Any) -> Tensor:
    """A scatter of the window's rows, which span the last axes as far as those are whole."""
    x, window = promoted(x, window)
    cut = [axis for axis in range(x.shape.rank) if window.shape[axis] != x.shape[axis]]
    if not cut:
        return window
    depth = cut[-1] + 1
    offsets = np.moveaxis(np.indices(window.shape[:depth]), 0, -1)
    return tf.tensor_scatter_nd_update(x, asarray(list(starts[:depth]), np.int64) + offsets, window)


def convolve(
    x: Tensor, kernel: Tensor, strides: Sizes, padding: Padding, dilation: Sizes, groups: int
) -> Tensor:
    """On a CPU the channels must come last, and a convolution in groups has no gradient."""
    x, kernel = moveaxis(x, 1, -1), moveaxis(kernel, (0, 1), (-1, -2))
    if np.any(padding):
        x = tf.pad(x, [(0, 0), *np.maximum(padding, 0), (0, 0)])
    if np.min(padding) < 0:
        x = x[:, *(slice(max(-start, 0), min(end, 0) or None) for start, end in padding)]

    def convolved(x: Tensor, kernel: Tensor) -> Tensor:
        if max(dilation) == 1:
            return tf.nn.convolution(x, kernel, list(strides))
        every_step = tf.nn.convolution(x, kernel, dilations=list(dilation))
        return every_step[:, *(slice(None, None, stride) for stride in strides)]

    is_depthwise = groups > 1 and kernel.shape[-2] == 1 and len(strides) == 2
    if is_depthwise and strides[0] == strides[1] and max(dilation) == 1:
        filters = tf.reshape(kernel, (*kernel.shape[:2], groups, -1))
        result = tf.nn.depthwise_conv2d(x, filters, [1, *strides, 1], "VALID")
    else:
        parts = map(convolved, tf.split(x, groups, -1), tf.split(kernel, groups, -1))
        result = tf.concat(list(parts), -1)
    return moveaxis(result, -1, 1)


def _pooling(pool: Function) -> Function:
    def pooled(x: Tensor, window: Sizes, strides: Sizes) -> Tensor:
        return moveaxis(pool(moveaxis(x, 1, -1), list(window), list(strides), "VALID"), -1, 1)

    return pooled


MEMBERS: dict[str, Function] = {
    "update_slice": update_slice,
    "convolve": convolve,
    "max_pool": _pooling(tf.nn.max_pool),
    "average_pool": _pooling(tf.nn.avg_pool),
    "top_positions": lambda x, count: tf.cast(tf.math.top_k(x, count).indices, tf.int64),
    "nextafter": on_promoted(tf.math.nextafter),
    "relu": tf.nn.relu,
    "silu": tf.nn.silu,
    "gelu": tf.nn.gelu,
    "linalg.solve_triangular": tf.linalg.triangular_solve,
}
