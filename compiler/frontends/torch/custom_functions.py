"""Notes each use of a `torch.autograd.Function`, whose own `backward` gives the gradient."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from gradmark.compiler.arrays import calls, refusals, rules
from gradmark.compiler.arrays.node import Tensor, next_serial
from gradmark.compiler.frontends.torch import applying
from gradmark.compiler.frontends.torch.recording import Recording

_CHECKPOINT = "torch.utils.checkpoint"


@dataclass(frozen=True)
class Use:
    """One call of `apply`. Its dicts are by the positions of the arguments, or of the results."""

    name: str
    context: Any
    tensor_positions: list[int]  # of the arguments, each of which has an edge in autograd's graph
    owners: dict[int, Tensor]  # the arguments that have a gradient
    kinds: list[tuple[torch.Size, torch.dtype] | None]  # of the results that are tensors
    stand_ins: dict[int, Tensor]  # for the results with a gradient, until the rule has been run
    span: range  # of the serials of the tensors that it has made


class Uses:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.by_node: dict[Any, Use] = {}  # of autograd's graph
        self.wants_zeros: dict[Any, bool] = {}  # by context, since PyTorch does not tell
        self._dirtied: dict[int, tuple[Any, Any]] = {}  # by a tensor's id: it, and the context
        self.checkpoints: list[range] = []  # the serials of the tensors that each has made
        self._starts: list[int] = []  # of the checkpoints that are running

    @contextmanager
    def noting(self) -> Iterator[None]:
        enter, leave = saved_tensors_hooks.__enter__, saved_tensors_hooks.__exit__
        mark = FunctionCtx.mark_dirty
        materialising = vars(torch._C._FunctionBase)["materialize_grads"]

        def is_here() -> bool:
            """Another thread may use PyTorch meanwhile."""
            return self.recording in _get_current_dispatch_mode_stack()

        def may_have_a_rule() -> bool:
            return is_here() and torch.is_grad_enabled()

        def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
            if is_here():
                with self.recording.failures:
                    return self._applied(cls, args, kwargs)
            return applying.by_pytorch(cls, *args, **kwargs)

        def mark_dirty(context: Any, *changed: Any) -> None:
            mark(context, *changed)
            if is_here():
                self._dirtied.update((id(each), (each, context)) for each in changed)

        def set_materialising(context: Any, value: bool) -> None:
            materialising.__set__(context, value)
            if is_here():
                self.wants_zeros[context] = value

        def enter_hooks(hooks: saved_tensors_hooks) -> Any:
            is_harmless = isinstance(hooks, save_on_cpu) or type(hooks).__module__ == _CHECKPOINT
            if is_here() and not is_harmless:
                with self.recording.failures:
                    refusals.refuse("hooks on the tensors that autograd saves")
            if is_here() and _is_a_kept_checkpoint(hooks):
                return self._starts.append(next_serial())
            return enter(hooks)

        def leave_hooks(hooks: saved_tensors_hooks, *error: Any) -> Any:
            if is_here() and _is_a_kept_checkpoint(hooks):
                return self._end_checkpoint()
            return leave(hooks, *error)

        setter = property(fset=set_materialising)
        with (
            applying.intercepting(apply),
            applying.refusing_the_rest(may_have_a_rule, self.recording.failures),
            patch.object(FunctionCtx, "mark_dirty", mark_dirty),
            patch.object(BackwardCFunction, "materialize_grads", setter),
            patch.object(saved_tensors_hooks, "__enter__", enter_hooks),
            patch.object(saved_tensors_hooks, "__exit__", leave_hooks),
        ):
            yield

    def _end_checkpoint(self) -> None:
        """One that lies within another is only a part of that one."""
        start = self._starts.pop()
        if not self._starts:
            self.checkpoints.append(range(start, next_serial()))

    def _applied(self, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recording, given = self.recording, [*args, *kwargs.values()]
        owners = {
            at: recording.read(each)
            for at, each in enumerate(given)
            if recording.owns(each) and each.requires_grad
        }
        if owners and cls.__module__ == _CHECKPOINT:  # which changes only what is kept in memory
            function, _preserves_random_state, *operands = args
            self._starts.append(next_serial())
            returned = function(*operands)
            self._end_checkpoint()
            return returned
        if owners and cls.__name__ == "BackwardHookFunction":
            refusals.refuse("a module's backward hook")
        start = next_serial()
        returned = applying.by_pytorch(cls, *args, **kwargs)
        if not (owners and torch.is_grad_enabled()):
            return returned
        results = returned if isinstance(returned, tuple) else (returned,)
        positions = [at for at, each in enumerate(given) if isinstance(each, torch.Tensor)]
        node, context, outputs = self._recorded(cls, given[positions[0]], results)
        moving = {at: x for at, x in owners.items() if x.moves}
        stand_ins = dict[int, Tensor]()
        for at, output in outputs.items():
            value = rules.held(output.alias.read())
            if moving:
                value = Tensor("ruled", (value, *moving.values()), value.shape, value.dtype)
                stand_ins[at] = value
            output.alias.attach(value)
        if stand_ins:
            kinds = [(it.shape, it.dtype) if torch.is_tensor(it) else None for it in results]
            name, span = cls.__name__, range(start, next_serial())
            self.by_node[node] = Use(name, context, positions, moving, kinds, stand_ins, span)
        return returned

    def _recorded(
        self, cls: Any, first: torch.Tensor, results: Sequence[Any]
    ) -> tuple[Any, Any, dict[int, Any]]:
        """The node that autograd has made, the context, and the results that have a gradient."""
        outputs = {
            at: each
            for at, each in enumerate(results)
            if self.recording.owns(each) and each.requires_grad
        }
        for each in outputs.values():
            _, context = self._dirtied.pop(id(each), (None, None))
            if each._base is not None and isinstance(context, cls._backward_cls):
                # Autograd hides the context in a node of the base, which takes this for granted.
                if each is not first:
                    rules.refuse(cls.__name__, "which changes a view that is not its first tensor")
                return each._base.own_grad_fn(), context, outputs
        nodes = (each.own_grad_fn() for each in outputs.values())
        node = next((it for it in nodes if isinstance(it, cls._backward_cls)), None)
        own = {at: each for at, each in outputs.items() if node and each.own_grad_fn() is node}
        return node, node, own


def _is_a_kept_checkpoint(hooks: saved_tensors_hooks) -> bool:
    """Its hooks are left out, or a rule within it would be traced again to get what it saved."""
    return calls.is_keeping() and type(hooks).__module__ == _CHECKPOINT
