"""What TensorFlow cannot do, known by its errors, and the remedy for each."""

import re

import tensorflow as tf

from gradmark.diagnostics import Diagnostic

_NO_DERIVATIVE = re.compile(
    r"No gradient defined|gradient registry has no entry|recompute_grad tried to transpose"
    r"|gradient.*not (yet )?(supported|implemented)",
    re.IGNORECASE,
)
_NO_KERNEL = re.compile(r"No (registered '\w+' )?OpKernel|not in (the )?list of allowed values")
_XLA_REFUSES = re.compile(r"tf2xla conversion failed|XLA compilation requires|XlaMustCompile")


def is_batched_loop(error: Exception) -> bool:
    """A map over a loop makes lists of lists. XLA lacks them, and says so in a page of text."""
    return "element_dtype=DT_VARIANT" in str(error)


def remedy(error: Exception) -> Diagnostic | None:
    message = str(error)
    if "XLA compilation requires a fixed tensor list size" in message:
        return Diagnostic("tensorflow-xla-unbounded-loop")
    if _XLA_REFUSES.search(message):
        return Diagnostic("tensorflow-xla-refuses")
    if "<dtype: 'variant'> is not compatible" in message:  # a loop in TensorFlow's own code
        return Diagnostic("tensorflow-forward-loop")
    if "No pfor vectorization" in message:
        return Diagnostic("tensorflow-cannot-map")
    if _NO_DERIVATIVE.search(message):
        return Diagnostic("tensorflow-has-no-derivative")
    if _NO_KERNEL.search(message) or isinstance(error, tf.errors.UnimplementedError):
        return Diagnostic("tensorflow-has-no-kernel")
    return None
