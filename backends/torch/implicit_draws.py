"""For the reference: draws from a rejection sampler, which move as their gradient assumes.

Such a draw's gradient holds its quantile fixed, which a fixed seed does not. The draw is therefore
made at the parameters of the check point, and follows PyTorch's own slope from there.
"""

from collections.abc import Callable
from typing import Any

import torch

Hold = Callable[[Any], Any]  # gives what a tensor was at the check point
SAMPLERS = (torch._standard_gamma, torch._sample_dirichlet)


def draw(sampler: Any, hold: Hold, concentration: Any, *rest: Any, **options: Any) -> Any:
    held = hold(concentration.detach().clone())
    drawn, change = sampler(held, *rest, **options), concentration - held
    if sampler is torch._standard_gamma:
        return _moved(drawn, torch._standard_gamma_grad(held, drawn) * change)
    # It runs inside an autograd.Function, so only its argument shows a `no_grad` around that.
    if concentration.grad_fn is None:
        return drawn
    total = held.sum(-1, keepdim=True).expand_as(held)
    pushed = torch._dirichlet_grad(drawn, held, total) * change
    moved = _moved(drawn, pushed - drawn * pushed.sum(-1, keepdim=True))
    return moved * (drawn.sum(-1, keepdim=True) / moved.sum(-1, keepdim=True))


def _moved(drawn: Any, change: Any) -> Any:
    """To first order it is their sum, but it stays positive."""
    return drawn * torch.exp(change / drawn)
