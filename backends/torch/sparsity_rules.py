"""What each of PyTorch's core operations does to labels. Most others decompose into these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradmark.backends.sparsity.dependence import (
    CONSTANT,
    VARYING,
    Dependence,
    Labels,
    Traced,
    depends_on_values,
    filled,
    positions,
)
from gradmark.problems.inputs import trees

_MOVING = """
    cat stack flip roll repeat tril triu diag_embed slice_scatter select_scatter diagonal_scatter
    slice_backward select_backward diagonal_backward
""".split()
_PADDING = [f"{kind}_pad{axes}d" for kind in ("reflection", "replication") for axes in (1, 2, 3)]


@dataclass(frozen=True)
class Call:
    sets: Dependence
    func: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    traced: Mapping[int, Traced]  # by each tensor's id, as it was before the call
    shape: tuple[int, ...]  # of the result

    @cached_property
    def named(self) -> dict[str, Any]:
        listed = self.func._schema.arguments
        given = {each.name: value for each, value in zip(listed, self.args, strict=False)}
        return {each.name: each.default_value for each in listed} | given | dict(self.kwargs)

    def of(self, value: Any) -> Traced:
        is_tensor = isinstance(value, Tensor)
        return self.traced[id(value)] if is_tensor else Traced(filled((), CONSTANT), value)

    def labels(self, at: int) -> Labels:
        return self.of(self.args[at]).labels


def rule_for(func: Any, name: str) -> Callable[[Call], Labels] | None:
    if name in (*_MOVING, *_PADDING):
        return _moved
    is_elementwise = torch.Tag.pointwise in func.tags or name in ("_to_copy", "clone")
    return _RULES.get(name, _elementwise if is_elementwise else None)


def _elementwise(call: Call) -> Labels:
    return call.sets.unite(*(each.labels for each in call.traced.values()))


def _as_tensor(labels: Labels) -> Tensor:
    """In float64, which every operation accepts."""
    return torch.from_numpy(np.array(labels, np.float64))


def _as_labels(tensor: Tensor) -> Labels:
    return tensor.numpy().astype(np.int32)


def _moved(call: Call) -> Labels:
    def labels(leaf: Any) -> Any:
        return _as_tensor(call.of(leaf).labels) if isinstance(leaf, Tensor) else leaf

    return _as_labels(call.func(*trees.map_leaves(labels, list(call.args)), **call.kwargs))


def _padded(call: Call) -> Labels:
    return _as_labels(call.func(_as_tensor(call.labels(0)), call.args[1]))


def _unpadded(call: Call) -> Labels:
    """The padding itself tells where each entry of the cotangent goes."""
    pad = getattr(torch.ops.aten, call.func.__name__.partition("_backward")[0])
    places = _as_labels(pad(_as_tensor(positions(call.shape)), call.args[2]))
    return call.sets.scatter(filled(call.shape, CONSTANT), places, call.labels(0), overwrite=False)


def _reduced(call: Call) -> Labels:
    return call.sets.reduce(call.labels(0), call.named.get("dim") or None).reshape(call.shape)


def _product(call: Call) -> Labels:
    """Of two vectors, matrices or stacks of them."""

    def as_matrices(tensor: Tensor, of_a_vector: tuple[int, ...]) -> Traced:
        shape = of_a_vector if tensor.ndim == 1 else (-1, *tensor.shape[-2:])
        traced = call.of(tensor)
        arrays = [traced.labels, *[traced.value] * traced.is_constant]
        return Traced(*(each.reshape(shape) for each in arrays))

    *added, a, b = call.args
    product = call.sets.matmul(as_matrices(a, (1, 1, -1)), as_matrices(b, (1, -1, 1)))
    return call.sets.unite(product.reshape(call.shape), *(call.of(x).labels for x in added))


def _places(call: Call, name: str) -> tuple[Any, list[int]]:
    """Where in the first argument the indices point, and the axes along which they vary."""
    everywhere = torch.from_numpy(positions(call.labels(0).shape))
    if name != "index":
        axis, index = call.args[1:3]
        places = getattr(torch, name)(everywhere, axis, index.cpu())
        return places.numpy(), [axis] * (not call.of(index).is_constant)
    axis, varying = 0, []
    for index in call.args[1]:
        is_mask = index is not None and index.dtype == torch.bool
        if index is not None and not call.of(index).is_constant:
            if is_mask:
                raise depends_on_values("it indexes with a mask that they decide")
            varying.append(axis)
        axis += index.ndim if is_mask else 1
    indices = [index if index is None else index.cpu() for index in call.args[1]]
    return torch.ops.aten.index(everywhere, indices).numpy(), varying


def _gathering(name: str) -> Callable[[Call], Labels]:
    def gathered(call: Call) -> Labels:
        places, varying = _places(call, name)
        labels = call.labels(0)
        if varying:
            labels = np.maximum(call.sets.spread(labels, varying), VARYING)
        return np.asarray(labels.take(places))

    return gathered


def _scattering(name: str, adds: bool) -> Callable[[Call], Labels]:
    """`name` is the operation that undoes it."""

    def scattered(call: Call) -> Labels:
        sent = call.labels(2 if name == "index" else 3)
        if name == "index" and not sent.ndim and _has_varying_index(call):
            return np.maximum(call.sets.unite(call.labels(0), sent), VARYING)
        places, varying = _places(call, name)
        if name == "gather" and sent.ndim:
            sent = sent[tuple(map(slice, places.shape))]
        sent = sent.reshape(sent.shape[max(0, sent.ndim - places.ndim) :])
        keeps = adds or call.named.get("accumulate") or call.named.get("reduce")
        return call.sets.scatter(call.labels(0), places, sent, not keeps, varying)

    return scattered


def _has_varying_index(call: Call) -> bool:
    return not all(call.of(index).is_constant for index in call.args[1])


def _convolution(call: Call) -> Labels:
    """One tap at a time, with the channels merged, so that it only moves labels."""
    it, sets = call.named, call.sets
    is_backward = "grad_output" in it
    if is_backward and (it["output_mask"][1] or it["output_mask"][2]):
        return sets.mix([each.labels for each in call.traced.values()], call.shape)
    taps = tuple(it["weight"].shape[2:])
    pixels = _as_tensor(sets.reduce(call.labels(0), [1]))
    layout = [
        it[name] for name in ("stride", "padding", "dilation", "transposed", "output_padding")
    ]
    united = sets.mix([call.of(it[name]).labels for name in ("weight", "bias") if name in it], ())
    for tap in torch.eye(int(np.prod(taps)), dtype=torch.float64).reshape(-1, 1, 1, *taps):
        if is_backward:
            image = torch.zeros(call.shape[0], 1, *call.shape[2:], dtype=torch.float64)
            moved = call.func(pixels, image, tap, None, *layout, 1, [True, False, False])[0]
        else:
            moved = call.func(pixels, tap, None, *layout, 1)
        united = sets.unite(united, _as_labels(moved))
    return united


def _along_dim(call: Call) -> Labels:
    dim = call.named["dim"]
    operands = call.sets.unite(*(each.labels for each in call.traced.values()))
    return call.sets.reduce(operands, [dim] if isinstance(dim, int) else dim)


def _masked_fill(call: Call) -> Labels:
    return call.sets.select(call.of(call.args[1]), call.labels(0), call.labels(2))


_RULES: dict[str, Callable[[Call], Labels]] = {
    "mul": lambda call: call.sets.multiply(*map(call.of, call.args)),
    "where": lambda call: call.sets.select(call.of(call.args[0]), call.labels(2), call.labels(1)),
    "masked_fill": _masked_fill,
    "copy": lambda call: call.labels(1),
    "fill": lambda call: call.labels(1),
    "zero": lambda call: filled((), CONSTANT),
    "cumsum": lambda call: call.sets.cumulate(np.atleast_1d(call.labels(0)), call.args[1]),
    "constant_pad_nd": _padded,
    **{f"{name}_backward": _unpadded for name in _PADDING},
    **dict.fromkeys(["sum", "mean"], _reduced),
    **dict.fromkeys("mm bmm mv dot vdot addmm addmv baddbmm".split(), _product),
    **dict.fromkeys(["index", "_unsafe_index"], _gathering("index")),
    "index_select": _gathering("index_select"),
    "gather": _gathering("gather"),
    **dict.fromkeys(
        ["index_put", "_index_put_impl", "_unsafe_index_put"], _scattering("index", adds=False)
    ),
    "index_add": _scattering("index_select", adds=True),
    "index_copy": _scattering("index_select", adds=False),
    "scatter": _scattering("gather", adds=False),
    "scatter_add": _scattering("gather", adds=True),
    **dict.fromkeys(["convolution", "convolution_backward"], _convolution),
    **dict.fromkeys(["_fft_r2c", "_fft_c2r", "_fft_c2c"], _along_dim),
}
