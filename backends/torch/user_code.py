"""What PyTorch code needs: tensors that require a gradient, autocast, and dtypes that agree."""

import re
from typing import Any, final

import torch

from gradmark.backends.parts.user_code import UserCode
from gradmark.backends.settings import Settings
from gradmark.backends.torch import precision, promotion, renormalising
from gradmark.backends.types import Call
from gradmark.problems.definition import Function, wrapping
from gradmark.problems.dtypes import MIXED_DTYPES
from gradmark.problems.types import Array


@final
class TorchUserCode(UserCode):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.has_widened = False  # the function's own float32 has been made float64

    def track(self, array: Array) -> Array:
        return array.detach().requires_grad_()

    def under_options(self, function: Function) -> Function:
        if not self._settings.autocast:
            return function
        device, dtype = self._settings.device, getattr(torch, self._settings.autocast)

        def autocast(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(device, dtype):
                return function(*args, **kwargs)

        return wrapping(function, autocast)

    def adopt_constants(self) -> None:
        if self._settings.dtype == "float64":
            precision.widen_constants()

    def recover_from(self, error: Exception, is_native: bool) -> bool:
        is_compiled = self._settings.backend.compiled
        if not is_native and re.search(promotion.REFUSED, str(error)):
            promotion.promote_in_products(is_compiled)
            return True
        # The compiler's own code needs float32 to keep its name.
        can_widen = self._settings.dtype == "float64" and not is_compiled
        if can_widen and re.search(MIXED_DTYPES, str(error)):
            precision.widen_casts()
            self.has_widened = True
        return self.has_widened

    def call_without_renormalising(self, call: Call) -> bool:
        with renormalising.LeavingOut() as mode:
            call()
        return bool(mode.has_left_out)
