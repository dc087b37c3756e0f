"""PyTorch code, run on tensors that hold no numbers, and recorded as an array program."""

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.jit._fuser import optimized_execution

from gradmark.compiler.arrays import calls, refusals, rules, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.frontends.torch import outlining, requirements, reverse_pass
from gradmark.compiler.frontends.torch.calls import Calls
from gradmark.compiler.frontends.torch.custom_functions import Uses
from gradmark.compiler.frontends.torch.recording import Recording
from gradmark.compiler.frontends.torch.traced import Traced

# Switches for kernels that do a whole layer at once. Without them PyTorch takes the layer apart.
_WHOLE_LAYERS = (
    (torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled),
    (torch._C._get_flash_sdp_enabled, torch._C._set_sdp_use_flash),
)
_ARGUMENT = "an argument or a module's buffer"
PATCHING = threading.RLock()  # held while those, or any of PyTorch's methods, are changed


def trace(f: Callable[..., Any], arguments: Sequence[Tensor]) -> list[Tensor]:
    """`f` takes the tensors, and returns a list of them."""
    recording = Recording()
    uses = Uses(recording)
    with PATCHING, _plain_settings(), _without_draws(), requirements.collecting() as breaches:
        given = [_argument(recording, x) for x in arguments]
        with _recorded(uses):
            results = f(*given)
        outputs = [
            recording.read(each) if isinstance(each, torch.Tensor) else tensors.as_tensor(each)
            for each in results
        ]
        outputs = requirements.enforced(outputs, breaches)
        outputs += _new_buffers(arguments, given, outputs)
        checkpoints = uses.checkpoints if calls.is_keeping() else []
        if uses.by_node:
            with _recorded(uses):
                made = reverse_pass.with_rules(outputs, results[0], uses)
            outputs, checkpoints = [made[x] for x in outputs], outlining.renewed(checkpoints, made)
    return outlining.with_checkpoints(outputs, checkpoints) if checkpoints else outputs


@contextmanager
def _recorded(uses: Uses) -> Iterator[None]:
    with uses.noting(), uses.recording, Calls(uses.recording):
        yield
    if uses.recording.failures.first:
        raise uses.recording.failures.first


def _argument(recording: Recording, x: Tensor) -> Traced:
    may_change = calls.is_keeping() and not x.moves
    tensor = recording.new(x, owner=None if may_change else _ARGUMENT)
    tensor.is_argument = True
    tensor.requires_grad_(x.moves)
    return tensor


def _new_buffers(
    arguments: Sequence[Tensor], given: Sequence[Traced], outputs: Sequence[Tensor]
) -> list[Tensor]:
    """A translation returns the arguments that were changed, such as running statistics.

    It starts every call from their first values, so no other output may depend on those.
    """
    pairs = zip(arguments, given, strict=True)
    changed = {x: it.alias.read() for x, it in pairs if it.alias.memory.group.writes}
    for x in in_order(outputs) if changed else ():
        if x in changed:
            refusals.refuse(f"a change in place to {_ARGUMENT}", changed[x].line)
    return [*map(rules.held, changed.values())]


@contextmanager
def _plain_settings() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(optimized_execution(False))
        for is_on, turn in _WHOLE_LAYERS:
            stack.callback(turn, is_on())
            turn(False)
        yield


@contextmanager
def _without_draws() -> Iterator[None]:
    """A number from Python's or NumPy's generator would be compiled in, and never drawn again."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        pairs = zip(np.random.get_state(), numpys, strict=True)
        has_drawn = random.getstate() != pythons or not all(np.array_equal(*it) for it in pairs)
        random.setstate(pythons)
        np.random.set_state(numpys)
    if has_drawn:
        refusals.refuse("random numbers (from Python's or NumPy's generator)")
