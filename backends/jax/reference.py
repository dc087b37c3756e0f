"""For the reference: hooks in JAX's own functions, which hear native code as well as `xp`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import final

import jax

from gradmark.backends.custom_rules import Interceptor, RuleHook
from gradmark.backends.first_loss import Tally
from gradmark.backends.jax import implicit_draws
from gradmark.backends.jax.first_loss import GradientHook
from gradmark.backends.jax.stop_gradient import StopGradientHook
from gradmark.backends.parts.reference import Reference, Stopper
from gradmark.backends.types import Arrays
from gradmark.problems.types import Namespace


@final
class JaxReference(Reference):
    def __init__(self, xp: Namespace) -> None:
        super().__init__(xp)
        self._stops, self._gradients, self._rules = StopGradientHook(), GradientHook(), RuleHook()

    def install_hooks(self) -> None:
        super().install_hooks()
        self._xp.stop_gradient = jax.lax.stop_gradient = self._stops.stop_gradient
        self._gradients.install()
        for kind in (jax.custom_vjp, jax.custom_jvp):
            setattr(kind, "__call__", self._rules.around(kind.__call__))  # noqa: B010
        implicit_draws.hold_quantiles()

    def stopping(self, stopper: Stopper | None, variables: Arrays) -> AbstractContextManager[None]:
        return self._stops.through(stopper)

    @contextmanager
    def intercepting_rules(self, interceptor: Interceptor) -> Iterator[None]:
        jax.clear_caches()  # or a jitted function would keep the calls that it was traced with
        try:
            with self._rules.through(interceptor):
                yield
        finally:
            jax.clear_caches()

    def until_first_gradient(self) -> AbstractContextManager[None]:
        return self._gradients.until_first_gradient()

    def counting_gradients(self, tally: Tally) -> AbstractContextManager[None]:
        return self._gradients.counting(tally)
