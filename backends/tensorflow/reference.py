"""For the reference, which runs TensorFlow's own code eagerly and in float64."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, final

import tensorflow as tf

from gradmark.backends.custom_rules import Interceptor, RuleHook
from gradmark.backends.parts.reference import Reference, Stopper
from gradmark.backends.tensorflow.array import on_arrays, unwrapped, wrapped
from gradmark.backends.tensorflow.promotion import is_inexact
from gradmark.backends.types import Arrays
from gradmark.problems.definition import Function
from gradmark.problems.types import Namespace

_real_stop_gradient, _real_custom_gradient = tf.stop_gradient, tf.custom_gradient


def stand_for(dtype: str) -> None:
    """Code for a narrower dtype has constants of that dtype, which must now mix with float64."""
    if dtype != "float64":
        tf.experimental.numpy.experimental_enable_numpy_behavior()


@final
class TensorflowReference(Reference):
    def __init__(self, xp: Namespace) -> None:
        super().__init__(xp)
        self._stopper: Stopper | None = None
        self._rules = RuleHook()

    def install_hooks(self) -> None:
        super().install_hooks()
        tf.config.run_functions_eagerly(True)  # a stop in a graph could not be heard
        tf.stop_gradient, tf.custom_gradient = self._stop_gradient, self._custom_gradient

    @contextmanager
    def stopping(self, stopper: Stopper | None, variables: Arrays) -> Iterator[None]:
        self._stopper = stopper
        try:
            yield
        finally:
            self._stopper = None

    def intercepting_rules(self, interceptor: Interceptor) -> AbstractContextManager[None]:
        return self._rules.through(interceptor)

    def _custom_gradient(self, f: Function | None = None) -> Function:
        if f is None:  # as in `@tf.custom_gradient()`
            return self._custom_gradient
        real = on_arrays(_real_custom_gradient(f))  # an interceptor computes with `xp`
        intercepted = self._rules.around(lambda _, *args, **kwargs: real(*args, **kwargs))

        @wraps(f)
        def ruled(*args: Any, **kwargs: Any) -> Any:
            return unwrapped(intercepted(ruled, *wrapped(args), **wrapped(kwargs)))

        return ruled

    def _stop_gradient(self, input: Any, name: str | None = None) -> Any:
        stopped = _real_stop_gradient(input, name)
        if self._stopper and tf.executing_eagerly() and is_inexact(stopped):
            return tf.constant(self._stopper(stopped.numpy()))
        return stopped
