"""Of the cells that a selection names, the one that stands for what the user runs today."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

from gradmark.errors import UsageError
from gradmark.plan.planning import PlannedCell


def original_among(cells: Sequence[PlannedCell]) -> PlannedCell:
    """Of the variants, backends and ways that nothing chooses between, the first that can run."""
    selection, first = cells[0].selection, cells[0]
    lists = {
        "--problem": {cell.identity.problem for cell in cells},
        "--variant": selection.variants,
        "--backend": selection.backends,
        "--op": selection.ops,
        "--size": selection.sizes,
        "--dtype": selection.dtypes,
        "--threads": selection.threads,
        "--device": selection.devices,
        **{f"--param {name}": values for name, values in selection.params.items()},
        **{f"--option {name}": values for name, values in selection.options.items()},
    }
    for flag, values in lists.items():
        if len(values) > 1:
            given = ", ".join(sorted(map(str, values)))
            raise UsageError(
                f"advice is for one way of running one problem: give {flag} one of {given}"
            )
    able = [cell for cell in cells if not cell.refusal]
    installed = [cell for cell in able if find_spec(cell.backend.family.name)] or able
    if not installed:
        assert first.refusal
        raise UsageError(f"{first.identity.backend} cannot run it: {first.refusal.cause}")
    if (found := installed[0]).is_rule:
        raise UsageError(
            f"advice is for a function that AD differentiates, and {found.identity.variant} is a "
            f"hand-written rule: give --backend an AD backend, such as jax-reverse"
        )
    if found.operator.is_workload and "dynamic" not in selection.options:  # PyTorch's own default
        found = next(
            (
                it
                for it in installed
                if it.identity.options.get("dynamic") == "auto" and it.backend == found.backend
            ),
            found,
        )
    return replace(found, value_variant=None)
