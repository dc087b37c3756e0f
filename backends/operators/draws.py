"""A function that draws from a global generator, as dropout does. Its check fixes the draws."""

import copy
from dataclasses import replace
from typing import Any

from gradmark.backends.adapter import Adapter
from gradmark.backends.operators.bound_call import BoundCall
from gradmark.backends.operators.operation import Operation
from gradmark.backends.types import Call
from gradmark.problems.definition import Implementation, wrapping
from gradmark.problems.generators import plain_states
from gradmark.problems.inputs.values import InputValues


def noticing_draws(adapter: Adapter, call: Call) -> tuple[Any, bool]:
    """The call's result, and whether it drew."""
    before, results = plain_states(), []
    has_drawn = adapter.parts.draws.are_made_in(lambda: results.append(call()))
    return results[0], has_drawn or plain_states() != before


def restarting(adapter: Adapter, implementation: Implementation) -> Implementation:
    """Every evaluation of it begins with the same draws."""

    def function(*args: Any, **kwargs: Any) -> Any:
        adapter.parts.draws.restart()
        return implementation.function(*args, **kwargs)

    return replace(implementation, function=wrapping(implementation.function, function))


def with_fixed_draws(operation: Operation, point: InputValues) -> Operation:
    """Call it within `Draws.holding`. It is not compiled if the compiler would draw its own."""
    adapter, task = operation.adapter, operation.task
    if adapter.parts.draws.are_replaced_by_compiler:
        adapter = adapter.uncompiled()
    task = replace(
        task, implementation=restarting(adapter, task.implementation), has_fixed_draws=True
    )
    return type(operation)(adapter, task, point)


def compiled_with_fixed_draws(
    operation: Operation, plain: BoundCall, point: InputValues
) -> BoundCall | None:
    """A second compilation, which leaves the draws to the framework, where they can be held.

    None unless it draws the very numbers of `plain`, which is the uncompiled one with fixed draws.
    """
    adapter, uncompiled = _compiling_around_draws(operation.adapter), plain.operation.adapter
    if adapter is None:
        return None
    task, compilations = replace(operation.task, has_fixed_draws=True), adapter.compilations()
    try:
        with adapter.parts.draws.holding():
            compiled = BoundCall(type(operation)(adapter, task, point), point)
            compiled.call()
        drawn = adapter.parts.draws.since_restart()
    except Exception:  # noqa: BLE001 - the timed one did compile, so this is no fault of the cell's
        return None
    with uncompiled.parts.draws.holding():
        plain.rebind()  # a pullback draws as it is bound
        plain.call()
    is_alike = drawn == uncompiled.parts.draws.since_restart()
    return compiled if is_alike and adapter.compilations() > compilations else None


def _compiling_around_draws(adapter: Adapter) -> Adapter | None:
    """A twin, each of whose compiled calls restarts draws that can be held."""
    draws = adapter.parts.draws.in_compiled_code()
    if draws is None:
        return None
    twin = copy.copy(adapter)
    twin.settings = replace(adapter.settings, compiles_around_draws=True)
    twin.parts = replace(adapter.parts, draws=draws)
    return twin
