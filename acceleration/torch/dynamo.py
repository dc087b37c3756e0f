"""`torch.compile(f, backend="gradmark")`. Each graph's report is logged at the level INFO."""

import logging
import re
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import handle_torch_function, has_torch_function

from gradmark.acceleration.reasons import at_line
from gradmark.acceleration.report import Report
from gradmark.acceleration.torch import modes
from gradmark.acceleration.torch.graphs.operators import tensors_in
from gradmark.acceleration.torch.regions import Regions
from gradmark.acceleration.torch.replaying import Flat
from gradmark.compiler.arrays import lines

MAX_SIGNATURES = 256  # of one graph
# Further shapes are prepared while that has taken less than this, and this share of the time since.
BUDGET_S, BUDGET_SHARE = 10, 0.05
_ARGUMENTS = (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_FRAME = re.compile(r'File "(.+)", line (\d+)')

logger = logging.getLogger("gradmark.accelerate")


def backend(
    module: fx.GraphModule, example_inputs: Sequence[Any], **options: Any
) -> Callable[..., Any]:
    """The examples may hold no numbers, so the kernels are made at the first call.

    The `options` of `torch.compile` are Inductor's, and are ignored.
    """
    if reason := _why_left(module.graph):
        _log(module, Report.left(reason))
        return module.forward
    return _Compiled(module)


def _why_left(graph: fx.Graph) -> str | None:
    for node in graph.nodes:
        example = node.meta.get("example_value")
        if node.op == "placeholder" and not isinstance(example, _ARGUMENTS):
            return f"it takes a {type(example).__name__}"
        # A graph has no `finally`, so a run that is broken off would leave the mode on.
        is_a_switch = node.op == "call_function" and not (node.all_input_nodes or _is_tensor(node))
        if is_a_switch and node.target is not torch._C._set_grad_enabled:
            return f"it changes a mode, as autocast and torch.func do{at_line(_line_of(node))}"
    return None


def _log(module: fx.GraphModule, report: Report) -> None:
    first_line = next(filter(None, map(_line_of, module.graph.nodes)), None)
    logger.info("A graph%s:\n%s", at_line(first_line), report, extra={"report": report})


class _Compiled:
    def __init__(self, module: fx.GraphModule) -> None:
        self._module = module
        nodes = module.graph.find_nodes(op="placeholder")
        # With dynamic shapes, Dynamo passes a float as a tensor, and the graph takes it out again.
        self._floats = {at for at, node in enumerate(nodes) if _is_read_as_a_number(node)}
        # Dynamo's own guards hold the others to one layout.
        self._varying = [at for at, node in enumerate(nodes) if at in self._floats or _varies(node)]
        self._tensors = [
            at for at, it in enumerate(nodes) if _is_tensor(it) and at not in self._floats
        ]
        [output] = module.graph.find_nodes(op="output")
        self._number_outputs = {at for at, it in enumerate(output.args[0]) if not _is_tensor(it)}
        reason = getattr(module, "compile_subgraph_reason", None)
        self._is_cut_short = bool(reason and reason.graph_break)
        self._regions = Regions(module.forward, self._losses_among)
        self._runs: dict[Hashable, Flat | None] = {}  # None where the graph is left as it is
        self._met: set[Hashable] = set()
        self._preparing = threading.RLock()
        self._started, self._spent_s = time.monotonic(), 0.0

    def __call__(self, *args: Any) -> Any:
        if not modes.is_plain() or modes.is_transformed():
            return self._module.forward(*args)
        key = tuple(self._kind_of(at, args[at]) for at in self._varying)
        run = self._runs[key] if key in self._runs else self._prepared(key, args)
        if run is None:
            return self._module.forward(*args)
        outputs: list[Any] = [*run(*[args[at] for at in self._tensors])]
        for at in self._number_outputs:
            outputs[at] = outputs[at].item()
        return outputs

    def _kind_of(self, position: int, argument: Any) -> Hashable:
        if position in self._floats:
            return repr(argument.item())
        if not isinstance(argument, Tensor):
            return repr(argument)
        is_strided = argument.layout == torch.strided and not argument.is_nested
        return (argument.shape, argument.stride()) if is_strided else None

    def _prepared(self, key: Hashable, args: Sequence[Any]) -> Flat | None:
        with self._preparing:
            if key in self._runs or not self._is_worth_preparing(key):
                return self._runs.get(key)
            started = time.monotonic()
            fixed = {at: args[at] for at in range(len(args)) if at not in self._tensors}
            copies = {at: args[at].clone() for at in self._floats}
            numbers = {at: args[at].item() for at in self._floats}
            regions = self._regions.of_another(
                partial(_flat, self._module.forward, fixed | copies),
                partial(_flat, _WithLines(self._module).run, fixed | numbers),
            )
            run, report = regions.prepare([args[at] for at in self._tensors])
            if self._runs:
                self._spent_s += time.monotonic() - started
            self._runs[key] = run
        _log(self._module, report)
        return run

    def _is_worth_preparing(self, key: Hashable) -> bool:
        """After the first, a shape must come twice: preparing it costs more than many calls do."""
        if not self._runs:
            return True
        allowed_s = BUDGET_S + BUDGET_SHARE * (time.monotonic() - self._started)
        if len(self._runs) >= MAX_SIGNATURES or self._spent_s > allowed_s:
            return False
        if key in self._met:
            return True
        if len(self._met) >= MAX_SIGNATURES:
            self._met.clear()
        self._met.add(key)
        return False

    def _losses_among(self, outputs: Sequence[Tensor]) -> list[int]:
        """A guess. If other outputs are differentiated, PyTorch does that backward pass."""
        moving = [at for at, each in enumerate(outputs) if each.requires_grad]
        scalars = [at for at in moving if outputs[at].ndim == 0]
        return moving if self._is_cut_short or not scalars else scalars


def _flat(run: Callable[..., Any], fixed: dict[int, Any], /, *tensors: Tensor) -> list[Tensor]:
    """`fixed` has the other arguments, by position. A number is returned as a tensor."""
    waiting = iter(tensors)
    args = [fixed[at] if at in fixed else next(waiting) for at in range(len(fixed) + len(tensors))]
    return [*map(_as_tensor, run(*args))]


def _as_tensor(output: Any) -> Tensor:
    if isinstance(output, Tensor):
        return output
    return torch.tensor(output, dtype=torch.float64 if isinstance(output, float) else None)


def _varies(node: fx.Node) -> bool:
    example = node.meta.get("example_value")
    if not isinstance(example, Tensor) or example.layout != torch.strided or example.is_nested:
        return True
    return any(isinstance(each, torch.SymInt) for each in (*example.shape, *example.stride()))


def _is_tensor(node: Any) -> bool:
    return isinstance(node, fx.Node) and isinstance(node.meta.get("example_value"), Tensor)


def _is_read_as_a_number(node: fx.Node) -> bool:
    return _is_tensor(node) and bool(node.users) and all(it.target == "item" for it in node.users)


def _line_of(node: fx.Node) -> lines.Line | None:
    frames = [(file, int(number)) for file, number in _FRAME.findall(node.stack_trace or "")]
    return next((each for each in reversed(frames) if lines.is_users_file(each[0])), None)


class _WithLines(fx.Interpreter):
    """Runs a graph for the record."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, n: fx.Node) -> Any:
        with lines.at(_line_of(n)):
            return super().run_node(n)

    def call_method(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target == "item" and not isinstance(args[0], Tensor):
            return args[0]
        return super().call_method(target, args, kwargs)

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A higher-order operator is one call, although not each of them tells a mode so."""
        tensors = tensors_in((args, kwargs))
        if isinstance(target, torch._ops.HigherOrderOperator) and has_torch_function(tensors):
            return handle_torch_function(target, tensors, *args, **kwargs)
        return target(*args, **kwargs)
