"""From the selected sizes and parameters to the full parameters of each race."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError, unknown
from gradmark.plan.combinations import distinct, multiply_out
from gradmark.plan.parsing import is_file, named, real_number, truth, whole_number
from gradmark.plan.selection import Selection
from gradmark.problems.description import Description, ParameterDescription, Scalar

_LITERALS = {"none": None, "true": True, "false": False}


def check_names(problems: Sequence[Description], selection: Selection) -> None:
    """With several problems, a name need only be known to one of them."""
    known = [name for problem in problems for name in problem.parameters]
    for name in selection.params:
        if name not in known:
            raise unknown("parameter", name, known)
    known = [name for problem in problems for name in problem.sizes]
    for name in selection.sizes:
        if name not in known:
            raise unknown("size", name, known)


def grid(problem: Description, selection: Selection) -> list[dict[str, Scalar]]:
    defaults = {name: each.default for name, each in problem.parameters.items()}
    swept = {
        name: _rising([_typed(name, problem.parameters[name], value) for value in values])
        for name, values in selection.params.items()
        if name in problem.parameters
    }
    points = [
        defaults
        | _unset_by_files(problem, chosen)
        | problem.sizes.get(size, problem.sizes["default"])
        | chosen
        for size in selection.sizes
        for chosen in multiply_out(swept)
    ]
    return distinct(points)


def is_larger(params: Mapping[str, Any], than: Mapping[str, Any]) -> bool:
    """Whether they differ only in whole numbers, none of which is smaller."""
    changed = [(value, than.get(name)) for name, value in params.items() if value != than.get(name)]
    return bool(changed) and all(type(a) is type(b) is int and a > b for a, b in changed)


def _unset_by_files(problem: Description, chosen: Mapping[str, Scalar]) -> dict[str, Scalar]:
    given = [(problem.parameters[name], value) for name, value in chosen.items()]
    files = [each for each, value in given if value not in (each.allowed or [])]
    return {name: None for each in files for name in each.file_unsets or []}


def _rising(values: list[Any]) -> list[Any]:
    """Small sizes first, so that a timeout can skip the larger ones."""
    return sorted(values) if all(type(value) is int for value in values) else values


def _typed(name: str, parameter: ParameterDescription, given: Any) -> Scalar:
    what, text = named("params", name), str(given)
    value: Scalar = text
    if parameter.type == "int":
        value = whole_number(what, text)
    elif parameter.type == "float":
        value = real_number(what, text)
    elif parameter.type == "bool":
        value = truth(what, text)
    elif parameter.type == "NoneType":
        value = _guessed(text)
    elif parameter.type == "other":
        raise UsageError(Diagnostic("parameter-not-plain", what=what, default=parameter.default))
    if parameter.allowed is not None and value not in parameter.allowed:
        if parameter.file_unsets is None:
            raise unknown(name, value, parameter.allowed)
        if not is_file(os.path.expanduser(text)):  # noqa: PTH111 - it keeps a bad ~name as it is
            raise unknown(name, value, [*parameter.allowed, "the path of a file"])
    return value


def _guessed(text: str) -> Scalar:
    """A default of None says nothing about the type."""
    for read in (whole_number, real_number):
        try:
            return read("", text)
        except UsageError:
            continue
    return _LITERALS.get(text.lower(), text)
