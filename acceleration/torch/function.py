"""`gradmark.accelerate` for a PyTorch function or module."""

from collections.abc import Callable
from typing import Any, final

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from gradmark.acceleration.given import Given
from gradmark.acceleration.reasons import reason_for
from gradmark.acceleration.report import Report
from gradmark.acceleration.torch import modes, trees
from gradmark.acceleration.torch.calls import Call, private_copy
from gradmark.acceleration.torch.compiled_callers import may_break_the_graph, outside_the_graph
from gradmark.acceleration.torch.dispatching import Dispatcher
from gradmark.acceleration.torch.modules import module_for
from gradmark.acceleration.unchanged import Unchanged
from gradmark.acceleration.wrapper import Wrapper, picklable
from gradmark.compiler.errors import UnsupportedError
from gradmark.problems.torch_compiled import is_compiled


@final
class Accelerated(Wrapper):
    """A copy of it has no programs, and makes the first at its first call."""

    def __init__(self, f: Callable[..., Any], has_aux: bool | None, report: Report) -> None:
        super().__init__(f, report)
        self._has_aux = has_aux
        self.dispatcher = Dispatcher(f, has_aux)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            return self.dispatcher.answer(args, kwargs)
        if may_break_the_graph():
            return outside_the_graph(self.dispatcher.answer, args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Accelerated, (picklable(self.__wrapped__), self._has_aux, self.report)


def accelerated(given: Given) -> Any:
    fast = Accelerated(given.f, given.has_aux, Report.left("it has not been tried"))
    try:
        with torch.inference_mode(False), torch.enable_grad():
            fast.report = _prepare(fast.dispatcher, given)
    except Exception as error:  # noqa: BLE001 - a module must come back as a module
        fast.report = Report.left(reason_for(error))
    function = fast if fast.report.accelerated else Unchanged(given.f, fast.report)
    return module_for(function) if isinstance(given.f, nn.Module) else function


def _prepare(dispatcher: Dispatcher, given: Given) -> Report:
    if is_compiled(given.f):
        raise UnsupportedError("it is compiled already: give what you gave to torch.compile")
    if modes.is_transformed() or not modes.is_plain():
        raise UnsupportedError("autocast, anomaly detection or another mode of PyTorch is on")
    call = Call(given.args, dict(given.kwargs))
    named: list[tuple[int | str, Any]] = [*enumerate(given.args), *given.kwargs.items()]
    wanted = trees.tensors_of([argument for name, argument in named if given.is_variable(name)])
    lacking = [each for each in wanted if each.is_floating_point() and not each.requires_grad]
    report = dispatcher.prepare(
        call.with_tensors({id(each): private_copy(each, True) for each in lacking})
    )
    # With a model in its closure, a loss is often given data alone, and `wrt` is left out.
    if report.accelerated and lacking and dispatcher.has_variables(call):
        dispatcher.prepare(call)
    return report
