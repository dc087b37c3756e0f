"""The backward passes that a kernel cannot do. The original runs again, on the saved inputs.

In each function here, the variables are the first `count` inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

Flat = Callable[..., Sequence[Tensor]]  # takes tensors alone
Cotangents = Sequence[Tensor | None]  # one for each output


def pulled(
    original: Flat, inputs: Sequence[Tensor], count: int, cotangents: Cotangents
) -> Sequence[Tensor | None]:
    """The variables' gradients, with a graph if the grad mode is on."""
    given = {at: each for at, each in enumerate(cotangents) if each is not None}
    if not given:
        return []
    variables, outputs = _replayed(original, inputs, count)
    return _gradients(outputs, variables, given)


def pulled_as_far_as(
    stops: Sequence[int],
    original: Flat,
    inputs: Sequence[Tensor],
    count: int,
    given: Mapping[int, Tensor],
) -> list[Tensor | None]:
    """The gradients of the outputs at `stops`, and then the variables' by all other ways."""
    variables, outputs = _replayed(original, inputs, count)
    stopped: dict[int, Tensor | None] = dict.fromkeys(stops)

    def stop(at: int, gradient: Tensor | None) -> Tensor | None:
        stopped[at] = gradient
        return None if gradient is None else torch.zeros_like(gradient)

    with ExitStack() as hooks:
        for at in stops:
            hooks.enter_context(outputs[at].register_hook(partial(stop, at)))
        gradients = _gradients(outputs, variables, given)
    return [*stopped.values(), *gradients]


def _replayed(
    original: Flat, inputs: Sequence[Tensor], count: int
) -> tuple[list[Tensor], Sequence[Tensor]]:
    with torch.inference_mode(False), torch.enable_grad():
        # Autograd stops at the views. It would run the inputs' hooks, and follow one to another.
        variables = [each.view_as(each) for each in inputs[:count]]
        return variables, original(*variables, *inputs[count:])


def _gradients(
    outputs: Sequence[Tensor], variables: Sequence[Tensor], given: Mapping[int, Tensor]
) -> Sequence[Tensor | None]:
    return torch.autograd.grad(
        [outputs[at] for at in given],
        variables,
        [*given.values()],
        create_graph=torch.is_grad_enabled(),
        allow_unused=True,
    )


def transformed(
    original: Flat, inputs: Sequence[Tensor], count: int, cotangents: Cotangents
) -> Sequence[Tensor]:
    """As `pulled`, for the tensors of `torch.func`."""
    given = {at: each for at, each in enumerate(cotangents) if each is not None}
    if not given:
        return []

    def chosen(*variables: Tensor) -> list[Tensor]:
        outputs = original(*variables, *inputs[count:])
        return [outputs[at] for at in given]

    pull = torch.func.vjp(chosen, *inputs[:count])[1]
    gradients: Sequence[Tensor] = pull([*given.values()])
    return gradients


def with_gradient(original: Flat, count: int) -> Flat:
    """Its outputs are followed by the gradient of the first."""

    def both(*inputs: Tensor) -> list[Tensor]:
        def loss(variables: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
            outputs = original(*variables, *inputs[count:])
            return outputs[0].sum(), outputs

        gradients, outputs = torch.func.grad(loss, has_aux=True)(inputs[:count])
        return [*outputs, *gradients]

    return both
