"""What the reference needs: to hear, and replace, what departs from a function's plain slope."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from gradmark.backends import custom_rules, first_loss
from gradmark.backends.types import Arrays
from gradmark.backends.xp import stop_gradient, transforms
from gradmark.problems.types import Namespace

# Is given each value whose gradient is stopped, and replaces it. It also gets the stack, if the
# stop may be a library's own, which a derivative rule of that library could make up for.
Stopper = Callable[..., Any]


class Reference:
    """This one hears only what goes through `xp`."""

    can_widen = False  # `widening` leaves no narrower float in a function

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp
        self.has_widened = False  # float64 has stood in for a function's own narrower floats

    def install_hooks(self) -> None:
        """In a reference's worker, before the user's file can bind a name for good."""
        # Otherwise an inner gradient would use the very rule that is to be checked.
        self._xp.custom_vjp = partial(transforms.CustomVjp, transforms.Ruled.value)

    def stopping(self, stopper: Stopper | None, variables: Arrays) -> AbstractContextManager[None]:
        """Within it, whatever stops a gradient goes through `stopper`."""
        return stop_gradient.stopping(self._xp, stopper)

    def intercepting_rules(
        self, interceptor: custom_rules.Interceptor
    ) -> AbstractContextManager[None]:
        """Within it, a call with a custom rule goes through `interceptor`."""
        return custom_rules.intercepting_in_xp(self._xp, interceptor)

    def widening(self) -> AbstractContextManager[Any]:
        """Within it, a function that asks for a narrower float gets float64."""
        return nullcontext()

    def until_first_gradient(self) -> AbstractContextManager[Any]:
        """Within it, asking for a gradient raises `first_loss.LossFound`."""
        return first_loss.in_xp(self._xp)

    def counting_gradients(self, tally: first_loss.Tally) -> AbstractContextManager[Any]:
        return first_loss.counting_in_xp(self._xp, tally)
