"""PyTorch. Reverse mode is `torch.autograd.grad`, which accepts more code than `torch.func.vjp`."""

import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, final

import numpy as np
import torch

from gradmark.backends.adapter import (
    Adapter,
    Arrays,
    Binder,
    Call,
    Objective,
    Stopper,
    UnsupportedError,
)
from gradmark.backends.torch import stops, xp
from gradmark.problems.definition import Function
from gradmark.problems.point import Host
from gradmark.problems.types import Array, Namespace

_LIMITS = {
    "setup_context|implement the jvp|vmap support|vmap staticmethod": (
        "torch.func needs setup_context, jvp and a vmap rule on an autograd.Function: "
        "add them, or use reverse mode"
    ),
    "mutate a captured Tensor|Batch norm got a batched tensor": (
        "torch.func cannot update a module's buffers: call its eval(), or use reverse mode"
    ),
    "orward(-mode)? AD|derivative for .* is not implemented|functorch transform|tensor hooks": (
        "PyTorch has no rule for this in this mode: write it another way"
    ),
    "step must be greater than zero": "PyTorch has no negative slice steps: use xp.flip",
}


@final
class TorchAdapter(Adapter):
    runs_networks = True

    def set_up(self) -> Namespace:
        torch.set_num_threads(self.settings.threads)
        torch.set_default_dtype(getattr(torch, self.settings.dtype))
        self._compiled_at_start = 0
        return xp.make()

    def put(self, array: Host) -> Array:
        return torch.from_numpy(array)

    def track(self, array: Array) -> Array:
        return array.requires_grad_()

    def get(self, array: Array) -> Host:
        return array.numpy(force=True) if isinstance(array, torch.Tensor) else np.asarray(array)

    def jvp(self, f: Function, primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
        value, slope = torch.func.jvp(f, (primals,), (tangents,))[:2]
        return value, slope

    def vjp(self, f: Function, primals: Arrays) -> tuple[Array, Callable[[Array], Arrays]]:
        leaves = _tracked(primals)
        value = f(leaves)
        return value, lambda cotangent: _pull_back(value, leaves, cotangent)

    def batch(self, f: Function) -> Function:
        return torch.func.vmap(f)

    def compile(self, f: Function) -> Function:
        # Left alone, it goes back to eager after eight recompilations, with only a log line.
        torch._dynamo.config.fail_on_recompile_limit_hit = True
        return torch.compile(f, dynamic=False)

    def compilations(self) -> int:
        return int(_dynamo_counter("stats").get("unique_graphs", 0))

    def warm_up(self) -> None:
        toy = (torch.ones(64),)
        if self.settings.backend.mode == "forward":
            self.batch(lambda row: self.jvp(lambda x: x[0] + 1, toy, (row,)))(torch.eye(64))
        else:
            self.gradient(lambda x, _: torch.sum(x[0] * torch.sin(x[0])))(toy, ())()
        self._compiled_at_start = self.compilations()

    def remarks(self) -> list[str]:
        if not self.settings.backend.compiled:
            return []
        causes = [cause.partition("\n")[0] for cause in _dynamo_counter("graph_break")]
        if self.compilations() == self._compiled_at_start:
            raise UnsupportedError(
                f"torch.compile compiled none of this function ({'; '.join(causes) or 'no graph'})"
                f": torch-reverse times the same thing"
            )
        return [f"compiled in pieces, with a graph break at: {cause}" for cause in causes]

    def cannot(self, error: Exception) -> str | None:
        return next(
            (remedy for sign, remedy in _LIMITS.items() if re.search(sign, str(error))), None
        )

    def stopping(self, stopper: Stopper | None, variables: Arrays) -> AbstractContextManager[None]:
        return stops.stopping(stopper, variables)

    def gradient(self, objective: Objective) -> Binder:
        staged = self.staged(objective)

        def bind(variables: Arrays, constants: Arrays) -> Call:
            leaves = _tracked(variables)

            def value_and_gradient() -> tuple[Array, Arrays]:
                value = staged(leaves, constants)
                return value, _pull_back(value, leaves)

            return value_and_gradient

        return bind


def _tracked(arrays: Arrays) -> Arrays:
    return tuple(torch.nn.Parameter(array) for array in arrays)  # a network expects that class


def _pull_back(value: Array, leaves: Arrays, cotangent: Array = None) -> Arrays:
    if not value.requires_grad:  # it depends on none of them
        return tuple(torch.zeros_like(leaf) for leaf in leaves)
    return torch.autograd.grad(value, leaves, cotangent, materialize_grads=True)


def _dynamo_counter(name: str) -> Any:
    """Read without importing the compiler, which takes a second."""
    utils = sys.modules.get("torch._dynamo.utils")
    return utils.counters[name] if utils else {}
