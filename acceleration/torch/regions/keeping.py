"""Which calls PyTorch must keep, or does better. The front end itself says what it refuses."""

import warnings
from collections import Counter
from collections.abc import Hashable
from types import EllipsisType, FunctionType, NoneType
from typing import Any

import torch

from gradmark.acceleration.torch.graphs.graph import Call, Graph, Value, leaves, name_of
from gradmark.acceleration.torch.graphs.running import Program, expect
from gradmark.compiler.arrays import dtypes, refusals, tensors
from gradmark.compiler.arrays.node import Tensor
from gradmark.compiler.arrays.products import MIN_BLAS_SIDE
from gradmark.compiler.arrays.walking import in_order
from gradmark.compiler.frontends.torch import conversions, tracing

LARGE_PRODUCT = "a large product"
# A product that is done this often with one matrix is a loop's. If it is also this small, cutting
# the loop at each step would cost more than a kernel's own call of BLAS can lose.
MIN_STEPS = 8
MAX_STEP_MULTIPLY_ADDS = 2**22
# The front end takes these layers apart, and PyTorch's kernel for the whole is faster.
_WHOLE_LAYERS = {
    "mkldnn_rnn_layer": "a recurrent layer",
    "_scaled_dot_product_flash_attention_for_cpu": "attention",
}
# Any other argument, such as an array of NumPy's, could change after it has been compiled in.
_UNCHANGING = (
    *(Value, int, float, str, range, NoneType, EllipsisType, FunctionType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.fx.GraphModule),
)


def kept_calls(graph: Graph) -> dict[Call, str]:
    """Each with what it is, such as "a large product"."""
    outside, unrepeatable = {value.memory for value in graph.inputs}, _unrepeatable_views(graph)
    uses = Counter((call.function, it.memory) for call in graph.calls for it in call.reads)
    answers: dict[Hashable, str | None] = {}  # the steps of a loop ask the same

    def is_a_small_step(call: Call) -> bool:
        is_repeated = any(uses[call.function, it.memory] >= MIN_STEPS for it in call.reads)
        return is_repeated and call.work.multiply_adds <= MAX_STEP_MULTIPLY_ADDS

    def kept_as(call: Call) -> str | None:
        if call in unrepeatable:
            return f"{name_of(call.function)} of a tensor that is then changed in place"
        if what := _kept_for_what_it_did(call, outside):
            return what
        if (question := _question_of(call)) not in answers:
            answers[question] = LARGE_PRODUCT if _is_wide_batch(call) else _asked(call)
        if answers[question] is LARGE_PRODUCT and is_a_small_step(call):
            return None
        return answers[question]

    with warnings.catch_warnings(action="ignore"):
        found = {call: kept_as(call) for call in graph.calls}
    return {call: what for call, what in found.items() if what}


def _unrepeatable_views(graph: Graph) -> set[Call]:
    """If one of these were made again, it would show another row, or lose its history."""
    found, written, written_later = set[Call](), graph.written, set[Hashable]()
    for call in reversed(graph.calls):
        written_later.update(call.written)
        if not call.is_view:
            continue
        has_a_moving_index = any(value.memory in written for value in call.reads[1:])
        is_detached = "detach" in call.operators and call.made[0].memory in written_later
        if has_a_moving_index or is_detached:
            found.add(call)
    return found


def _kept_for_what_it_did(call: Call, outside: set[Hashable]) -> str | None:
    name = name_of(call.function)
    if call.function is expect:
        return "code that reads a tensor's numbers"
    if call.draws:
        return f"the random numbers of {name}"
    if outside.intersection(call.written):
        return f"{name}, which changes a buffer or an argument"
    if layers := call.operators & _WHOLE_LAYERS.keys():
        return _WHOLE_LAYERS[min(layers)]
    if any(value.strides is None for value in (*call.reads, *call.made)):
        return f"{name} of a sparse tensor"
    is_closed = all(isinstance(it, _UNCHANGING) for it in leaves((call.args, call.kwargs)))
    if call.reads_elsewhere or not is_closed:
        return f"{name}, which reads an object or an array"
    is_mixed = len({value.memory in _memories(call) for value in call.made}) > 1
    makes_a_leaf = not call.reads and call.kwargs.get("requires_grad")
    return name if is_mixed or makes_a_leaf else None


def _is_wide_batch(call: Call) -> bool:
    """A batch of products, as in attention. A kernel would fuse them, and compute them twice."""
    sides = (side for value in (*call.reads, *call.made) for side in value.shape[-2:])
    return "bmm" in call.operators and min(sides) >= MIN_BLAS_SIDE


def _memories(call: Call) -> set[Hashable]:
    return {value.memory for value in call.reads}


def _question_of(call: Call) -> Hashable:
    """A number does not count. If one matters after all, the region's own trace is refused."""

    def kind_of(leaf: Any) -> Any:
        if isinstance(leaf, Value):
            return leaf.shape, leaf.dtype, leaf.requires_grad
        return type(leaf) if type(leaf) in (int, float) else leaf

    kinds = [*map(kind_of, leaves((call.args, call.kwargs)))]
    return call.function, call.has_grad, call.operators, *call.kwargs, repr(kinds)


def _asked(call: Call) -> str | None:
    """What the front end refuses in the call, or leaves to BLAS."""

    def alone(*given: torch.Tensor) -> list[torch.Tensor]:
        copies = [tensor.clone() for tensor in given]  # which it may write to
        results = Program(call.reads, [call], call.made)(*copies)
        if [tuple(it.shape) for it in results] != [it.shape for it in call.made]:
            refusals.refuse(name_of(call.function))
        # Only the gradient of a value shows whether a custom rule can be followed.
        return [sum((tensor.sum() for tensor in (*results, *copies)), torch.zeros(()))]

    is_wide = any(value.dtype == torch.float64 for value in (*call.reads, *call.made))
    try:
        with dtypes.tracing_in("float64" if is_wide else "float32"):
            arguments = [_argument(*each) for each in enumerate(call.reads)]
            trace = in_order(tracing.trace(_in_own_dtypes(alone, call), arguments))
    except Exception as error:  # noqa: BLE001 - PyTorch has just made this call
        return _words_for(call, getattr(error, "what", None))
    return LARGE_PRODUCT if any(x.op == "matrix_product" for x in trace) else None


def _argument(position: int, value: Value) -> Tensor:
    dtype = conversions.numpy_dtype(value.dtype)
    return tensors.argument(position, value.shape, dtype, value.requires_grad)


def _in_own_dtypes(f: Any, call: Call) -> Any:
    """A trace gives all its floats one dtype."""
    return lambda *given: f(*(x.to(it.dtype) for x, it in zip(given, call.reads, strict=True)))


def _words_for(call: Call, refused: str | None) -> str:
    name = name_of(call.function)
    if "convolution" in call.operators:
        return "a convolution"
    if refused is None or refused.startswith("PyTorch's"):
        return name
    return f"{name}, for {refused}"
