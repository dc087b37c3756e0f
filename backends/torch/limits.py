"""What PyTorch cannot do, known by its error messages, and the remedy for each."""

import re

from gradmark.diagnostics import Diagnostic

BATCH_OF_CONDITIONS = r"vmap: .*(data-dependent control flow|\.item\(\))"
_DOUBLE_BACKWARD = "does not currently support double backward"
_NEGATIVE_STEP = "step must be greater than zero"

_REMEDIES = {
    BATCH_OF_CONDITIONS: Diagnostic("torch-branch-under-vmap"),
    "setup_context|implement the jvp|vmap support|vmap staticmethod": (
        Diagnostic("torch-function-lacks-rules")
    ),
    "mutate a captured Tensor|Batch norm got a batched tensor": Diagnostic("torch-func-buffers"),
    "saved tensor hooks|different number of tensors was saved": Diagnostic("torch-func-checkpoint"),
    "use_reentrant=True": Diagnostic("torch-reentrant-checkpoint"),
    "must implement either the backward or vjp|marked with @once_differentiable": (
        Diagnostic("torch-function-lacks-order")
    ),
    _DOUBLE_BACKWARD: Diagnostic("torch-double-backward", functions=["torch.func.grad"]),
    "orward(-mode)? AD|derivative for .* is not implemented|functorch transform|tensor hooks": (
        Diagnostic("torch-has-no-rule")
    ),
    _NEGATIVE_STEP: Diagnostic("torch-negative-step", function="torch.flip"),
}
_REMEDIES_WITH_XP = _REMEDIES | {
    BATCH_OF_CONDITIONS: Diagnostic("torch-branch-or-loop-under-vmap", loop="xp.while_loop"),
    _DOUBLE_BACKWARD: Diagnostic("torch-double-backward", functions=["xp.grad", "torch.func.grad"]),
    _NEGATIVE_STEP: Diagnostic("torch-negative-step", function="xp.flip"),
}


def remedy(error: Exception, is_xp_code: bool) -> Diagnostic | None:
    remedies = _REMEDIES_WITH_XP if is_xp_code else _REMEDIES
    return next((it for sign, it in remedies.items() if re.search(sign, str(error))), None)
