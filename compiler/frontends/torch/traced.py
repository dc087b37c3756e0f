"""The tensors that PyTorch code is traced with. They have a shape and a dtype, but no numbers."""

import sys
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_map_only

from gradmark.compiler.arrays import refusals
from gradmark.compiler.frontends.torch import constants, conversions, requirements, sizes
from gradmark.compiler.frontends.torch.aliasing import Alias
from gradmark.compiler.frontends.torch.failures import Failures

_CPU = torch.device("cpu")
NEEDS_NUMBERS = "code that needs a tensor's numbers, as `if`, .item() and .numpy() do"
# PyTorch's own functions that test a tensor only in order to raise, and the answer that lets them
# go on. They are known by their module and name.
_VALIDATIONS = {
    ("torch.nn.functional", "gaussian_nll_loss"): (False, "var has negative entries"),
    ("torch.distributions.geometric", "__init__"): (True, "a probability is not positive"),
    ("torch.distributions.constraints", "check"): (True, "a matrix is not symmetric"),
}


class Traced(torch.Tensor):
    """Autograd follows it as it does any tensor, and so tells which ones carry a gradient."""

    alias: Alias
    failures: Failures  # of the trace that made it
    is_view: bool = False
    is_argument: bool = False

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, alias: Alias, failures: Failures) -> "Traced":
        dtype = conversions.torch_dtype(alias.memory.value.dtype)
        shape = [*map(sizes.for_torch, alias.shape)]
        tensor: Traced = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=_CPU)
        tensor.alias, tensor.failures = alias, failures
        return tensor

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For one that has outlived its trace, as a mask does that a module keeps."""
        args, kwargs = tree_map_only(Traced, Traced.with_numbers, (args, kwargs or {}))
        return func(*args, **kwargs)

    def with_numbers(self) -> torch.Tensor:
        """An ordinary tensor with its numbers, if it is a constant."""
        numbers = self._numbers("a tensor that an earlier call has left behind")
        with torch._C._DisableTorchDispatch():
            return torch.from_numpy(numbers)

    def _numbers(self, use: str = NEEDS_NUMBERS) -> Any:
        with self.failures:
            return constants.numbers(self.alias.read(), use)

    def _refuse(self, what: str) -> NoReturn:
        with self.failures:
            refusals.refuse(what)

    def own_grad_fn(self) -> Any:
        """Its `grad_fn`, which is kept from the user's code."""
        return super().grad_fn

    def item(self) -> Any:
        return self._numbers().item()

    def tolist(self) -> Any:
        return self._numbers().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        numbers = self._numbers()
        self.alias.memory.group.owner = "a tensor that shares its memory with NumPy"
        numbers.flags.writeable = False
        return numbers

    def __bool__(self) -> bool:
        caller = sys._getframe(1)
        validation = _VALIDATIONS.get((caller.f_globals.get("__name__", ""), caller.f_code.co_name))
        if validation is None or constants.is_constant(self.alias.read()):
            return bool(self.item())
        answer, message = validation
        requirements.require(self.alias.read() == answer, message)
        return answer

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"tensor(..., dtype={self.dtype})"

    def __format__(self, format_spec: str) -> str:
        return repr(self) if self.ndim else format(self.item(), format_spec)

    @property
    def data(self) -> Any:
        detached: Any = self.detach()
        if isinstance(detached, Traced):
            detached.alias.history.is_unwatched = True
        return detached

    @data.setter
    def data(self, value: Any) -> None:
        self._refuse("an assignment to a tensor's .data")

    @property
    def grad_fn(self) -> Any:  # type: ignore[override]
        if self.own_grad_fn() is not None:
            self._refuse("code that reads a tensor's grad_fn, as a backward hook does")
        return None

    def register_hook(self, hook: Any) -> NoReturn:
        self._refuse("a hook on a tensor's gradient")

    register_post_accumulate_grad_hook = register_hook

    def _memory(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse("code that needs a tensor's memory")

    data_ptr = untyped_storage = __dlpack__ = apply_ = map_ = map2_ = _memory
