"""For the reference: modes that hear each of PyTorch's functions, in native code as in `xp`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, final

import torch
from torch.overrides import TorchFunctionMode

from gradmark.backends.custom_rules import Interceptor, RuleHook
from gradmark.backends.first_loss import LossFound, Tally
from gradmark.backends.parts.reference import Reference, Stopper
from gradmark.backends.torch import precision, stop_gradient
from gradmark.backends.types import Arrays
from gradmark.problems.inputs import trees
from gradmark.problems.types import Namespace


@final
class TorchReference(Reference):
    can_widen = True

    def __init__(self, xp: Namespace) -> None:
        super().__init__(xp)
        self._rules = RuleHook()

    def install_hooks(self) -> None:
        super().install_hooks()
        method = vars(torch.autograd.Function)["apply"]  # in C++, it has no `__func__`
        apply = self._rules.around(getattr(method, "__func__", method))
        setattr(torch.autograd.Function, "apply", classmethod(apply))  # noqa: B010

    @contextmanager
    def stopping(self, stopper: Stopper | None, variables: Arrays) -> Iterator[None]:
        with self.widening(), stop_gradient.stopping(stopper, variables):
            yield

    def intercepting_rules(self, interceptor: Interceptor) -> AbstractContextManager[None]:
        return self._rules.through(interceptor)

    @contextmanager
    def widening(self) -> Iterator[None]:
        with precision.Widening() as widening:
            yield
        self.has_widened |= widening.has_widened

    def until_first_gradient(self) -> AbstractContextManager[Any]:
        return _UntilFirstGradient()

    def counting_gradients(self, tally: Tally) -> AbstractContextManager[Any]:
        return _CountingGradients(tally)


def _takes_a_gradient(func: Any, kwargs: Any) -> bool:
    asks = func in (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
    return asks and not (kwargs or {}).get("create_graph")  # such a one is part of the loss


class _UntilFirstGradient(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _takes_a_gradient(func, kwargs):
            raise LossFound(trees.leaves(args[0])[0])
        return func(*args, **(kwargs or {}))


class _CountingGradients(TorchFunctionMode):
    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self._tally = tally

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _takes_a_gradient(func, kwargs):
            self._tally.count += 1
        return func(*args, **(kwargs or {}))
