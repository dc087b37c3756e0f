"""Of the cells that a selection names, the one that stands for what the user runs today."""

from collections.abc import Sequence

from gradmark.backends.environments.installed import is_installed
from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError
from gradmark.plan.parsing import named
from gradmark.plan.planning import PlannedCell


def original_among(cells: Sequence[PlannedCell]) -> PlannedCell:
    """Of the variants, backends and ways that nothing chooses between, the first that can run."""
    selection, first = cells[0].selection, cells[0]
    problems = list({cell.identity.problem for cell in cells})
    for what, values in [(named("problem"), problems), *selection.sweeps()]:
        if len(values) > 1:
            given = sorted(map(str, values))
            raise UsageError(Diagnostic("advice-for-a-sweep", what=what, values=given))
    able = [cell for cell in cells if not (cell.refusal or cell.translated_from)]
    installed = [cell for cell in able if is_installed(cell.backend.family)] or able
    if not installed:
        backend, cause = first.identity.backend, Diagnostic("advice-for-a-port", using=first.using)
        if first.refusal:
            cause = first.refusal.cause
        raise UsageError(Diagnostic("original-refused", backend=backend, cause=cause))
    found = installed[0]
    if found.is_rule:
        raise UsageError(Diagnostic("advice-for-a-rule", rule=found.identity.variant))
    if found.operator.is_workload and "dynamic" not in selection.options:  # PyTorch's own default
        ways = (it for it in installed if it.backend == found.backend)
        found = next((it for it in ways if it.identity.options.get("dynamic") == "auto"), found)
    return found
