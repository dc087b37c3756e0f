"""A function of tensors, as the check and the race run it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradmark.acceleration.torch.replaying import Flat
from gradmark.acceleration.trial import Runner


def arrays_of(tensors: Sequence[Tensor]) -> list[Any]:
    return [each.numpy(force=True) for each in tensors]


def variables_of(tensors: Sequence[Tensor]) -> list[int]:
    """Their positions. There are none while the grad mode is off."""
    if not torch.is_grad_enabled():
        return []
    return [at for at, each in enumerate(tensors) if each.requires_grad]


def detached(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Leaves with the same numbers and `requires_grad`, but with no hooks and no `grad`."""
    return [each.detach().requires_grad_(each.requires_grad) for each in tensors]


def runner(
    f: Flat, tensors: Sequence[Tensor], differentiated: Sequence[int] | None = None
) -> Runner:
    """`differentiated` are the outputs that get a cotangent: by default, all that can."""
    given = detached(tensors)
    return Runner(
        evaluating(f, tensors, differentiated),
        repeating(lambda: f(*given), given, differentiated),
    )


def evaluating(
    f: Flat, tensors: Sequence[Tensor], differentiated: Sequence[int] | None
) -> Callable[[Sequence[Any]], tuple[list[Any], list[Any]]]:
    def evaluate(arrays: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        inputs = [
            torch.empty_like(like).copy_(torch.tensor(array)).requires_grad_(like.requires_grad)
            for array, like in zip(arrays, tensors, strict=True)
        ]
        variables = [inputs[at] for at in variables_of(inputs)]
        outputs = f(*inputs)
        found = gradients_of(outputs, variables, cotangents_for(outputs, differentiated))
        gradients = [
            torch.zeros_like(x) if gradient is None else gradient
            for x, gradient in zip(variables, found, strict=True)
        ]
        return arrays_of(outputs), arrays_of(gradients)

    return evaluate


def repeating(
    call: Callable[[], Sequence[Tensor]],
    tensors: Sequence[Tensor],
    differentiated: Sequence[int] | None,
) -> Callable[[int], None]:
    """`call` reads those tensors."""
    variables = [tensors[at] for at in variables_of(tensors)]
    cotangents: dict[int, Tensor] | None = None

    def run(count: int) -> None:
        nonlocal cotangents
        for _ in range(count):
            outputs = call()
            if cotangents is None:
                cotangents = cotangents_for(outputs, differentiated)
            gradients_of(outputs, variables, cotangents)

    return run


def cotangents_for(
    outputs: Sequence[Tensor], differentiated: Sequence[int] | None
) -> dict[int, Tensor]:
    """By the outputs' positions. They are the same at each call, and a loss gets a one."""
    chosen = [at for at in variables_of(outputs) if differentiated is None or at in differentiated]
    if len(chosen) == 1 and outputs[chosen[0]].numel() == 1:
        return {chosen[0]: torch.ones_like(outputs[chosen[0]])}
    rng = np.random.default_rng(0)
    return {
        at: torch.tensor(rng.normal(size=outputs[at].shape), dtype=outputs[at].dtype)
        for at in chosen
    }


def gradients_of(
    outputs: Sequence[Tensor], variables: Sequence[Tensor], cotangents: dict[int, Tensor]
) -> Sequence[Tensor | None]:
    if not (cotangents and variables):
        return [None for _ in variables]
    chosen = [outputs[at] for at in cotangents]
    return torch.autograd.grad(chosen, variables, [*cotangents.values()], allow_unused=True)
