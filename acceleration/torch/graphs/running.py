"""Makes recorded calls again, on other tensors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from gradmark.acceleration.torch.graphs.graph import Call, Value, leaves, mapped
from gradmark.compiler.arrays import lines


class DivergenceError(Exception):
    """The function would not have made the recorded calls this time."""


def expect(answer: Any, question: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Stands where Python has asked something of a tensor."""
    if question(*args, **kwargs) != answer:
        raise DivergenceError


def expect_truth(answer: bool, tensor: torch.Tensor) -> None:
    """Stands for `if tensor:`, in a form that a kernel can test."""
    torch._assert_async(tensor.bool() == answer)


class Program:
    """Calls, as a function of tensors."""

    def __init__(
        self, inputs: Sequence[Value], calls: Sequence[Call], outputs: Sequence[Value]
    ) -> None:
        self.inputs, self.calls, self.outputs = inputs, calls, outputs
        last_uses = {it: at for at, call in enumerate(calls) for it in (*call.reads, *call.made)}
        for value in outputs:
            last_uses.pop(value, None)
        self._finished: list[list[Value]] = [[] for _ in calls]  # to be freed after each call
        for value, at in last_uses.items():
            self._finished[at].append(value)
        self._are_flat = [_is_flat(call) for call in calls]

    def __call__(self, *given: torch.Tensor) -> list[torch.Tensor]:
        return self._run(given, _made)

    def with_lines(self, *given: torch.Tensor) -> list[torch.Tensor]:
        """For a trace, whose stack does not hold the user's code."""
        return self._run(given, _made_at_its_line)

    def _run(self, given: Sequence[torch.Tensor], make: Callable[..., Any]) -> list[torch.Tensor]:
        tensors: dict[Any, Any] = dict(zip(self.inputs, given, strict=True))

        def filled(leaf: Any) -> Any:
            return tensors[leaf] if type(leaf) is Value else leaf

        has_grad = had_grad = torch.is_grad_enabled()
        try:
            for call, is_flat, finished in zip(
                self.calls, self._are_flat, self._finished, strict=True
            ):
                if call.has_grad != has_grad:
                    has_grad = call.has_grad
                    torch.set_grad_enabled(has_grad)
                if is_flat:
                    returned = make(call, map(filled, call.args), call.kwargs)
                else:
                    returned = make(call, *mapped(filled, (call.args, call.kwargs)))
                if isinstance(returned, torch.Tensor) and len(call.results) == 1:
                    tensors[call.results[0]] = returned
                elif call.results:
                    tensors.update(zip(call.results, leaves(returned), strict=True))
                for value in finished:
                    del tensors[value]
        finally:
            if has_grad != had_grad:
                torch.set_grad_enabled(had_grad)
        return [tensors[value] for value in self.outputs]


def _is_flat(call: Call) -> bool:
    """Whether its tensors are all positional arguments of their own."""
    others = [each for each in call.args if not isinstance(each, Value)]
    return not any(isinstance(leaf, Value) for leaf in leaves((others, call.kwargs)))


def _made(call: Call, args: Iterable[Any], kwargs: Any) -> Any:
    return call.function(*args, **kwargs)


def _made_at_its_line(call: Call, args: Iterable[Any], kwargs: Any) -> Any:
    with lines.at(call.line):
        return call.function(*args, **kwargs)
