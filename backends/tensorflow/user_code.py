"""What TensorFlow's own code needs: AutoGraph, as it has inside the user's `tf.function`."""

from typing import Any, final

import tensorflow as tf

from gradmark.backends.parts.user_code import UserCode
from gradmark.problems.definition import Function, wrapping


@final
class WithAutoGraph(UserCode):
    def under_options(self, function: Function) -> Function:
        """Only the user's function is converted, or gradmark's code would count as compiling."""
        autograph = tf.__internal__.autograph
        converted = autograph.tf_convert(function, autograph.control_status_ctx())

        def either(*args: Any, **kwargs: Any) -> Any:
            return (function if tf.executing_eagerly() else converted)(*args, **kwargs)

        return wrapping(function, either)
