"""Records a run of a function on real tensors, or says why another run might differ from it."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils.weak import WeakIdKeyDictionary

from gradmark.acceleration.torch.graphs import questions
from gradmark.acceleration.torch.graphs.graph import (
    Call,
    Graph,
    Value,
    first_difference,
    is_custom,
    leaves,
    mapped,
    memory_of,
    name_of,
)
from gradmark.acceleration.torch.graphs.operators import Activity, Operators, Write, tensors_in
from gradmark.acceleration.torch.graphs.running import expect, expect_truth
from gradmark.acceleration.torch.graphs.snapshots import Snapshot
from gradmark.compiler.arrays import lines
from gradmark.compiler.errors import UnsupportedError
from gradmark.compiler.frontends.torch import applying
from gradmark.compiler.frontends.torch.failures import Failures
from gradmark.compiler.frontends.torch.tracing import PATCHING

MAX_CALLS = 100_000
Flat = Callable[..., Sequence[torch.Tensor]]
_HOOKS = "it has checkpoints, or hooks on the tensors that autograd saves"


def record(f: Flat, tensors: Sequence[torch.Tensor]) -> Graph:
    """It runs f twice, since Python can do things to a tensor that no mode of PyTorch's sees."""
    with Snapshot([torch.default_generator]) as snapshot, warnings.catch_warnings(action="ignore"):
        start = torch.get_rng_state()
        graph = _Recorder(snapshot).graph_of(f, tensors)
        states = [generator.get_state() for generator in graph.generators]
        second = _Recorder(snapshot).graph_of(f, tensors)
        if call := first_difference(graph, second):
            _refuse("two runs of it with the same arguments make different calls", call.line)
        draws = next((call for call in graph.calls if call.draws), None)
        pairs = zip(graph.generators, states, strict=True)
        have_moved = [not torch.equal(generator.get_state(), state) for generator, state in pairs]
        if draws and not (all(have_moved[1:]) and any(have_moved)):
            _refuse("it sets the state of a random generator", draws.line)
        if not have_moved[0] and not torch.equal(start, states[0]):
            _refuse("it sets the state of a random generator")
    return graph


def _refuse(why: str, line: lines.Line | None = None) -> NoReturn:
    error = UnsupportedError(f"it cannot be cut into regions, because {why}")
    error.frames = [line] if line else []
    raise error


def _settings() -> tuple[Any, ...]:
    """Those that change what a call does, apart from `no_grad`."""
    return (
        torch.is_autocast_enabled("cpu"),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch._C._are_functorch_transforms_active(),
        forward_ad._current_level,
    )


class _Recorder(TorchFunctionMode):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._snapshot, self._settings, self._failures = snapshot, _settings(), Failures()
        self._operators = Operators(self._on_stray, self._on_write)
        self._seen = WeakIdKeyDictionary()  # each tensor's value
        self._reserved: list[object] = []  # so that no other memory gets the same name
        self._inputs: list[torch.Tensor] = []
        self._memories: dict[Any, bool] = {}  # whether the function has made it
        self._calls: list[Call] = []
        self._queries = defaultdict[Value, dict[str, Call]](dict)

    def graph_of(self, f: Flat, tensors: Sequence[torch.Tensor]) -> Graph:
        given = [tensor.data.requires_grad_(tensor.requires_grad) for tensor in tensors]
        for tensor in given:
            self._value_of(tensor)
        had_grad = torch.is_grad_enabled()
        with torch.set_grad_enabled(had_grad), disable_saved_tensors_hooks(_HOOKS):
            with self._custom_functions(), self._operators, self:
                results = f(*given)
            if self._failures.first:  # which the user's code has caught
                raise self._failures.first
            if torch.is_grad_enabled() != had_grad or _settings() != self._settings:
                _refuse("it leaves one of PyTorch's modes changed")
        outputs = [*map(self._value_of, results)]
        inputs, outside = [*map(self._value_of, self._inputs)], self._inputs[len(given) :]
        queries = {value: [*calls.values()] for value, calls in self._queries.items()}
        return Graph(inputs, outside, self._calls, outputs, queries)

    @contextmanager
    def _custom_functions(self) -> Iterator[None]:
        """An `autograd.Function` is one call, which no mode is told of."""

        def is_watched() -> bool:
            return not self._operators.activity and self in _get_current_function_mode_stack()

        def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
            if not is_watched():
                return applying.by_pytorch(cls, *args, **kwargs)
            with self._failures, torch._C.DisableTorchFunction():
                return self._recorded(cls.apply, args, kwargs)

        with (
            PATCHING,
            applying.intercepting(apply),
            applying.refusing_the_rest(is_watched, self._failures),
        ):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._operators.activity or name_of(func) in questions.SETTLED:
            return func(*args, **(kwargs or {}))
        with self._failures:
            return self._recorded(func, args, kwargs or {})

    def _recorded(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = name_of(function)
        if name in questions.UNRECORDED and not is_custom(function):
            _refuse(questions.UNRECORDED[name])
        if _settings() != self._settings:
            _refuse("it uses autocast, inference mode, torch.func or forward mode")
        if len(self._calls) > MAX_CALLS:
            _refuse(f"it makes over {MAX_CALLS:,} calls")
        with torch._C._DisableTorchDispatch():
            call = Call(function, *mapped(self._noted, (tuple(args), kwargs)))
        call.has_grad, call.line = torch.is_grad_enabled(), lines.current()
        returned, activity = self._watched(call, args, kwargs)
        if all(leaf is None or isinstance(leaf, torch.Tensor) for leaf in leaves(returned)):
            self._add(call, returned, activity)
        else:
            self._add_question(call, returned)
        return returned

    def _noted(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Generator):
            self._snapshot.add_generator(leaf)
        return self._value_of(leaf) if isinstance(leaf, torch.Tensor) else leaf

    def _value_of(self, tensor: torch.Tensor) -> Value:
        """A tensor that no call has made is from outside."""
        if tensor not in self._seen:
            value = self._new(tensor)
            if self._memories.setdefault(value.memory, False):
                _refuse("it wraps a tensor's memory in another tensor")
            if not tensor.is_leaf:  # checking its gradient would free its graph
                _refuse("it reads a tensor that was computed with gradients outside it")
            self._inputs.append(tensor)
            self._snapshot.add_tensor(tensor)
        found: Value = self._seen[tensor]
        found.requires_grad = tensor.requires_grad  # which a write may have changed
        return found

    def _new(self, tensor: torch.Tensor) -> Value:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_nested:
            _refuse(f"it has a tensor of the class {type(tensor).__name__}")
        if not tensor.is_cpu:
            _refuse(f"it has a tensor on the device {tensor.device}")
        self._seen[tensor] = value = Value.of(tensor)
        self._reserved.append(
            tensor if value.strides is None else StorageWeakRef(tensor.untyped_storage())
        )
        return value

    def _watched(self, call: Call, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Activity]:
        """Makes the call, and notes in it what it has done."""
        given = tensors_in((args, kwargs))
        versions = [(it, it._version) for it in given if not it.is_inference()]
        generators = [it for it in leaves((args, kwargs)) if isinstance(it, torch.Generator)]
        before = _states([torch.default_generator, *generators])
        self._operators.activity = activity = Activity()
        try:
            returned = call.function(*args, **kwargs)
        finally:
            self._operators.activity = None
        call.draws = _states([torch.default_generator, *generators]) != before
        own = {value.memory for value in call.reads}
        changed = {memory_of(it) for it, version in versions if it._version != version}
        call.written = [*(activity.written & own | changed)]
        call.work, call.operators = activity.work, frozenset(activity.operators)
        call.reads_elsewhere = bool(activity.read - own)
        for memory in (activity.read - own) & self._memories.keys():
            if self._memories[memory] or memory in activity.written:
                _refuse(f"{name_of(call.function)} uses a tensor that it is not given")
        return returned, activity

    def _add(self, call: Call, returned: Any, activity: Activity) -> None:
        results = list[Value | None]()
        for leaf in leaves(returned):
            is_new = leaf is not None and leaf not in self._seen
            results.append(self._new(leaf) if is_new else None)
            if is_new:
                self._memories.setdefault(memory_of(leaf), True)
        if any(results) or activity.operators or is_custom(call.function):
            self._calls.append(replace(call, results=results))
        elif not tensors_in(returned):  # otherwise it gave its argument back, as `.float()` may
            _refuse(f"it calls {name_of(call.function)}")

    def _add_question(self, call: Call, answer: Any) -> None:
        """Python has asked something of a tensor, and may go on in a way that depends on it."""
        name = name_of(call.function)
        if not call.reads:
            return
        if not all(isinstance(leaf, int) for leaf in leaves(answer)):
            _refuse(questions.NEEDS_NUMBERS)
        check = replace(call, function=expect, args=(answer, call.function, *call.args))
        if name in questions.OF_SHAPE:
            self._queries[call.reads[0]][repr((name, call.args[1:], call.kwargs))] = check
        elif name == "__bool__":
            self._calls.append(replace(call, function=expect_truth, args=(answer, *call.args)))
        else:
            self._calls.append(check)

    def _on_stray(self, operator: str) -> None:
        with self._failures:
            _refuse(f"NumPy, TorchScript or an extension makes a tensor for it (by {operator})")

    def _on_write(self, write: Write) -> None:
        target, memory = write.target, memory_of(write.target)
        if memory not in self._memories:  # the call's own
            return
        with self._failures:
            if write.changes_shape and target in self._seen:
                _refuse("it changes a tensor's shape in place")
            if not self._memories[memory] and write.has_gradient:
                _refuse("it writes a gradient's history into an argument or a buffer")
            if self._memories[memory] and not target.untyped_storage().resizable():
                _refuse("it writes to a tensor that shares its memory with NumPy")


def _states(generators: Sequence[torch.Generator]) -> list[bytes]:
    with torch._C._DisableTorchDispatch():
        return [generator.get_state().numpy().tobytes() for generator in generators]
