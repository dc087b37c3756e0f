"""For the reference, which runs TensorFlow's own code eagerly and in float64."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, final

import tensorflow as tf

from gradmark.backends.parts.reference import Reference, Stopper
from gradmark.backends.tensorflow.promotion import is_inexact
from gradmark.backends.types import Arrays
from gradmark.problems.types import Namespace

_real_stop_gradient = tf.stop_gradient


def stand_for(dtype: str) -> None:
    """Code for a narrower dtype has constants of that dtype, which must now mix with float64."""
    if dtype != "float64":
        tf.experimental.numpy.experimental_enable_numpy_behavior()


@final
class TensorflowReference(Reference):
    def __init__(self, xp: Namespace) -> None:
        super().__init__(xp)
        self._stopper: Stopper | None = None

    def install_hooks(self) -> None:
        super().install_hooks()
        tf.config.run_functions_eagerly(True)  # a stop in a graph could not be heard
        tf.stop_gradient = self._stop_gradient

    @contextmanager
    def stopping(self, stopper: Stopper | None, variables: Arrays) -> Iterator[None]:
        self._stopper = stopper
        try:
            yield
        finally:
            self._stopper = None

    def _stop_gradient(self, input: Any, name: str | None = None) -> Any:
        stopped = _real_stop_gradient(input, name)
        if self._stopper and tf.executing_eagerly() and is_inexact(stopped):
            return tf.constant(self._stopper(stopped.numpy()))
        return stopped
