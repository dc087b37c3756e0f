"""Faults of Inductor 2.13: two with the zeros that forward mode makes, and one with loops.

They are patched only for a cell with `--option patches=true`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.graph import SubgraphLowering
from torch._inductor.lowering import lowerings, register_lowering

aten = torch.ops.aten
used: set[str] = set()  # the patches that have changed a graph


@cache
def _register() -> None:
    register_lowering(aten._efficientzerotensor.default, type_promotion_kind=None)(_stored_zeros)
    setattr(SubgraphLowering, "run", _without_donation(SubgraphLowering.run))  # noqa: B010


def apply() -> None:
    _register()
    own = config.post_grad_custom_post_pass
    if not isinstance(own, _AfterTheUsers):
        config.post_grad_custom_post_pass = _AfterTheUsers(own)


class _AfterTheUsers:
    def __init__(self, own: Any) -> None:
        passes: list[Callable[[torch.fx.Graph], Any]] = own if isinstance(own, list) else [own]
        self._passes = [*filter(None, passes), _scatter_into_copies]

    def __call__(self, graph: torch.fx.Graph) -> None:
        for each in self._passes:
            each(graph)


def _stored_zeros(size: Any, **options: Any) -> Any:
    """They have no storage, which a kernel would read all the same: a segfault."""
    used.add("inductor-stored-zeros")
    return lowerings[aten.full.default](size, 0, **options)


def _without_donation(run: Callable[..., Any]) -> Callable[..., Any]:
    """A loop's body would overwrite its arguments, at the positions of those that the whole
    backward pass may overwrite. Later steps need them, so the gradient would be wrong."""

    def patched(body: SubgraphLowering, *arguments: Any) -> Any:
        if body.bw_donated_idxs:
            used.add("inductor-loop-keeps-arguments")
            body.bw_donated_idxs = None
        return run(body, *arguments)

    return patched


def _scatter_into_copies(graph: torch.fx.Graph) -> None:
    """It would add in place into one broadcast zero, and so give a wrong answer."""
    for node in graph.find_nodes(op="call_function", target=aten.index_put.default):
        target = node.args[0]
        if target.target is aten.expand.default:
            used.add("inductor-scatter-into-copies")
            with graph.inserting_before(node):
                dense: dict[str, Any] = {"memory_format": torch.contiguous_format}
                copy = graph.call_function(aten.clone.default, (target,), dense)
            copy.meta["val"] = target.meta["val"].clone(**dense)
            node.update_arg(0, copy)
