"""What PyTorch cannot do, known by its error messages, and the remedy for each."""

import re

BATCH_OF_CONDITIONS = r"vmap: .*(data-dependent control flow|\.item\(\))"
_LIMITS = {
    BATCH_OF_CONDITIONS: (
        "under vmap, Python cannot branch on a value: use where, or xp.while_loop with max_steps"
    ),
    "setup_context|implement the jvp|vmap support|vmap staticmethod": (
        "torch.func needs setup_context, jvp and a vmap rule on an autograd.Function: "
        "add them, or use reverse mode"
    ),
    "mutate a captured Tensor|Batch norm got a batched tensor": (
        "torch.func cannot update a module's buffers: call its eval(), or use plain reverse mode"
    ),
    "saved tensor hooks|different number of tensors was saved": (
        "torch.func cannot run a checkpoint: use reverse mode alone, or leave the checkpoint out"
    ),
    "use_reentrant=True": (
        "a reentrant checkpoint allows only a plain backward pass: pass use_reentrant=False"
    ),
    "must implement either the backward or vjp|marked with @once_differentiable": (
        "this autograd.Function has no derivative of that order: add one"
    ),
    "does not currently support double backward": (
        "torch.compile has no double backward: use xp.grad or torch.func.grad for the inner one"
    ),
    "orward(-mode)? AD|derivative for .* is not implemented|functorch transform|tensor hooks": (
        "PyTorch has no rule for this in this mode: write it another way"
    ),
    "step must be greater than zero": "PyTorch has no negative slice steps: use xp.flip",
}


def remedy(error: Exception) -> str | None:
    return next((advice for sign, advice in _LIMITS.items() if re.search(sign, str(error))), None)
