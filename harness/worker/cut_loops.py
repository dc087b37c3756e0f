"""Notes on the loops that stop at `max_steps` before they have converged."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gradmark.backends.adapter import Adapter, load_adapter
from gradmark.backends.catalogue import references_for
from gradmark.backends.operators import make_operation
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.operation import Task
from gradmark.backends.operators.step import prepared
from gradmark.backends.xp import loop_watch, transforms
from gradmark.diagnostics import Diagnostic
from gradmark.problems.inputs.values import InputValues
from gradmark.source_lines import Frame, line_of, problems_frame
from gradmark.worker import faults


def notes_on_call(adapter: Adapter, task: Task, point: InputValues) -> list[Diagnostic]:
    """From one more call of the cell's derivative, whose backward pass may have loops too."""
    options = {name: value for name, value in task.options.items() if name != "sparse"}

    def call(watched: Adapter) -> None:
        operation = make_operation(
            watched, task.implementation, point, task.operator.name, options, task.make_inputs
        )
        prepared(BoundCall(operation, point).call)()

    return notes_on(adapter, call)


def notes_on(adapter: Adapter, run: Callable[[Adapter], object]) -> list[Diagnostic]:
    """`run` is called only if this process has met a loop with `max_steps`."""
    if not transforms.has_met_bounded_loop:
        return []
    failures = []
    for watched in _watchable(adapter):
        try:
            with loop_watch.watching(watched.xp) as found:
                run(watched)
        except Exception as error:  # noqa: BLE001 - the cell's own call has worked, and stands
            failures.append(faults.explain(error))
        else:
            return [_note(*each) for each in sorted(found)]
    return [Diagnostic("loops-unwatched", cause=failures[0])]


def _watchable(adapter: Adapter) -> Iterator[Adapter]:
    """The cell's own first, as its round-off may decide. One that only traces has no numbers."""
    yield adapter if adapter.traces_every_call else adapter.uncompiled()
    plain = next(each for each in references_for(None) if each.mode == "reverse")
    yield load_adapter(replace(adapter.settings, backend=plain, device="cpu"))


def _note(frames: tuple[Frame, ...], max_steps: int) -> Diagnostic:
    return Diagnostic("loop-cut-short", line_of(problems_frame(frames)), max_steps=max_steps)
