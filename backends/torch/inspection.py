"""What PyTorch's autograd saves and where its compiler breaks, which no array program shows."""

from collections.abc import Iterator
from typing import Any, final

import torch

from gradmark.backends.inspection import Held, Inspector
from gradmark.backends.torch import dynamo
from gradmark.backends.torch.tape import tracked
from gradmark.backends.tracing import Frames, stack
from gradmark.backends.types import Arrays


@final
class TorchInspector(Inspector):
    def call(self, variables: Arrays, constants: Arrays) -> Any:
        return self.f(tracked(variables), constants)

    def saved(self) -> Iterator[Held]:
        inputs = {each.untyped_storage().data_ptr() for each in (*self.variables, *self.constants)}
        found: dict[int, tuple[Any, Held]] = {}  # each storage is kept, or its address would recur

        def pack(tensor: torch.Tensor) -> torch.Tensor:
            base = tensor if tensor._base is None else tensor._base
            if tensor.layout == torch.strided and not isinstance(base, torch.nn.Parameter):
                storage = tensor.untyped_storage()
                found.setdefault(storage.data_ptr(), (storage, Held([*stack()], storage.nbytes())))
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            self.run()
        return (held for address, (_, held) in found.items() if address not in inputs)

    def graph_breaks(self) -> Iterator[tuple[Frames, str]]:
        utilities = dynamo.utilities()
        for each in utilities.graph_break_reasons if utilities else ():
            frames = [(frame.filename, frame.lineno) for frame in reversed(each.user_stack)]
            reason = each.reason.partition("\n")[0]
            yield frames, "a branch on a tensor's value" if "generic_jump" in reason else reason

    def is_module(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Module)

    def checkpointing(self, owner: Any, keeps_products: bool) -> tuple[str, str] | None:
        if keeps_products:
            return None
        call = "torch.utils.checkpoint.checkpoint(plain, *args, use_reentrant=False, **kwargs)"
        return "torch.utils.checkpoint", f"lambda *args, **kwargs: {call}"
