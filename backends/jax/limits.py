"""What JAX cannot do, known by its error messages, and the remedy for each."""

import re

from gradmark.diagnostics import Diagnostic

_NO_DERIVATIVE = re.compile(
    r"(gradient|derivative|differentiation|jvp)\b.*\bnot (yet )?(supported|implemented|defined)"
    r"|not support (jvp|transpos|differentiation)|cannot be differentiated|not differentiable",
    re.IGNORECASE,
)


def remedy(error: Exception, is_xp_code: bool) -> Diagnostic | None:
    message = str(error)
    if re.search(r"forward-mode autodiff \(jvp\) to a custom_vjp|custom_vjp_call", message):
        return Diagnostic("jax-custom-vjp-forward")
    if "Reverse-mode differentiation does not work for lax.while_loop" in message:
        if is_xp_code:
            return Diagnostic("jax-reverses-unbounded-loop", loop="xp.while_loop")
        return Diagnostic("jax-reverses-while-loop")
    if re.search("has been deleted|deleted or donated", message):
        return Diagnostic("jax-inputs-donated")
    if isinstance(error, NotImplementedError) or _NO_DERIVATIVE.search(message):
        return Diagnostic("jax-has-no-derivative")
    return None
