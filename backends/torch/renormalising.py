"""An embedding with a `max_norm` shortens, in place and off the tape, the rows that it looks up."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_LOOKUPS = (torch.nn.functional.embedding, torch.nn.functional.embedding_bag)


def renormalises(func: Any, kwargs: Mapping[str, Any]) -> bool:
    return func in _LOOKUPS and kwargs.get("max_norm") is not None


def shorten_by_held_amounts(
    hold: Callable[[Any], Any], indices: Any, weight: Any, kwargs: Mapping[str, Any]
) -> None:
    """For the reference: the gradient takes what is subtracted from each row as a constant."""
    before = weight.detach()
    after = torch.embedding_renorm_(
        before.clone(), indices.contiguous(), kwargs["max_norm"], kwargs["norm_type"]
    )
    weight.data = before + hold(after - before)  # in new memory, since the old is the input's


class LeavingOut(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.has_left_out = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if renormalises(func, kwargs):
            kwargs["max_norm"] = None
            self.has_left_out = True
        return func(*args, **kwargs)
