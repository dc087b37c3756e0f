"""Looks inside a PyTorch function, with modes that hear each of its operations."""

from typing import Any, final

import torch
from torch.overrides import TorchFunctionMode

from gradmark.backends.parts.tracer import Precision, Tracer
from gradmark.backends.torch import precision, tape
from gradmark.backends.tracing import Listener, Locate, WatchedOperation, Watcher, stack
from gradmark.backends.types import Arrays, Objective
from gradmark.problems.definition import Function
from gradmark.problems.inputs import trees


@final
class TorchTracer(Tracer):
    def __init__(self, device: str) -> None:
        self._device = device

    def listen(self, hear: Listener, f: Function, *arguments: Any) -> None:
        with _Listening(hear):
            f(*arguments)

    def watch(
        self, objective: Objective, arguments: tuple[Arrays, Arrays], see: Watcher, locate: Locate
    ) -> None:
        variables, constants = arguments
        leaves = tape.tracked(variables)
        with _Watch(see, locate):
            value = objective(leaves, constants)
        tape.pull_back(value, leaves)

    def precision_of(self, f: Function, *arguments: Any) -> Precision:
        with precision.entered_autocasts(self._device) as entered, precision.Noticing() as seen:
            f(*arguments)
        return Precision(frozenset(seen.half_dtypes), bool(entered))


class _Watch(TorchFunctionMode):
    def __init__(self, see: Watcher, locate: Locate) -> None:
        super().__init__()
        self._see, self._locate = see, locate
        self._nodes: set[Any] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name, frame = getattr(func, "__name__", "?").strip("_"), self._locate(stack())
        made = [leaf for leaf in trees.leaves(result) if isinstance(leaf, torch.Tensor)]
        nodes = [each.grad_fn for each in made]
        if any(nodes):
            self._see(WatchedOperation(name, "forward", frame, trees.leaves([args, kwargs]), made))
        while nodes:  # one function may have made several
            if (node := nodes.pop()) is not None and node not in self._nodes:
                self._nodes.add(node)
                node.register_hook(
                    lambda made, given: self._see(
                        WatchedOperation(name, "backward", frame, [*given], [*made])
                    )
                )
                nodes += [earlier for earlier, _ in node.next_functions]
        return result


class _Listening(TorchFunctionMode):
    def __init__(self, hear: Listener) -> None:
        super().__init__()
        self._hear = hear

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._hear(getattr(func, "__name__", ""), None, args)
        return func(*args, **(kwargs or {}))
