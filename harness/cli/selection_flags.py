"""The flags that select cells, made from the options that `Selection` declares."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Annotated, Any

from gradmark.cli.flags import option
from gradmark.diagnostics.surfaces import spelled
from gradmark.errors import UsageError
from gradmark.plan.parsing import named
from gradmark.plan.selection import OPTIONS, Selection

Given = dict[str, Any]  # the fields of a Selection that the command line set
Command = Callable[..., None]

_NOT_GIVEN: tuple[object, ...] = (None, False, [])
_DEFAULTS = {
    each.name: each.default if each.default_factory is MISSING else each.default_factory()
    for each in fields(Selection)
}


def flag_of(field: str) -> str:
    keyword = OPTIONS[field].keyword
    return spelled(f"{keyword}=false" if _DEFAULTS[field] is True else keyword, "command")


def selects_cells(**help_texts: str) -> Callable[[Command], Command]:
    """Give a command all of those flags, in place of its first argument, which gets their `Given`.

    `help_texts` are for the options that mean something else in this command, by keyword.
    """
    shared = [_parameter(name, help_texts.get(it.keyword, it.help)) for name, it in OPTIONS.items()]

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[1:]

        @functools.wraps(command)
        def with_selection(**values: Any) -> None:
            texts = {name: values.pop(name) for name in OPTIONS}
            given = {name: _read(name, it) for name, it in texts.items() if it not in _NOT_GIVEN}
            command(given, **values)

        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*shared, *own)]
        with_selection.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_selection.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_selection

    return decorate


def selection_of(given: Given) -> Selection:
    if "problems" not in given:
        raise UsageError("say what to measure: --problem NAME, FILE.py or all (see `bench list`)")
    return Selection(**given)


def _parameter(field: str, help_text: str) -> inspect.Parameter:
    """Typer reads a flag's form from its annotation."""
    flag = option(flag_of(field), OPTIONS[field].metavar, help_text)
    annotation: Any
    if isinstance(_DEFAULTS[field], bool):
        annotation = Annotated[bool | None, flag]
    elif isinstance(_DEFAULTS[field], list | dict):
        annotation = Annotated[list[str] | None, flag]
    else:
        annotation = Annotated[str | None, flag]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(field, kind, default=None, annotation=annotation)


def _read(field: str, text: list[str] | str | bool) -> Any:
    if isinstance(text, bool):
        return not _DEFAULTS[field]
    return OPTIONS[field].read(named(OPTIONS[field].keyword), text)
