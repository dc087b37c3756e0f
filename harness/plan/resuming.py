"""The selection of a stored run, to go on with."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError
from gradmark.plan.selection import OPTIONS, Selection
from gradmark.results.record import store
from gradmark.results.record.redaction import HIDDEN, Redactor, public_variables

_MAY_HOLD_SECRETS = ("env", "params")


def stored_selection(record: Path, given: Mapping[str, Any]) -> Selection:
    """`given` are the fields of a Selection that the user repeated or changed."""
    stored, given = _as_written(record), dict(given)
    for name in given.keys() & _MAY_HOLD_SECRETS:  # the keys that the record lacks are enough
        given[name] = getattr(stored, name) | given[name]
    for name, value in given.items():
        started_with = getattr(stored, name)
        is_same = started_with in (value, _public(name, value))
        if not (is_same or OPTIONS[name].may_change_on_resume):
            raise UsageError(
                f"{record} was started with other {name} ({_public(name, started_with)}): "
                f"leave that option out, or start a new run"
            )
    selection = replace(stored, **given)
    if lacking := _hidden_values(selection):
        raise UsageError(Diagnostic("secrets-needed", record=str(record), lacking=lacking))
    return selection


def values_to_give_again(record: Path) -> list[Diagnostic]:
    return _hidden_values(_as_written(record))


def _as_written(record: Path) -> Selection:
    try:
        return Selection(**store.header_as_written(record)["selection"])
    except (KeyError, TypeError):
        raise UsageError(f"{record} does not say what was planned: start a new run") from None


def _public(name: str, value: Any) -> Any:
    """A field of a Selection, as a record holds it."""
    return public_variables(value) if name == "env" else Redactor().data({name: value})[name]


def _hidden_values(selection: Selection) -> list[Diagnostic]:
    return [
        Diagnostic("value-to-give", keyword=OPTIONS[name].keyword, key=key)
        for name in _MAY_HOLD_SECRETS
        for key, value in getattr(selection, name).items()
        if HIDDEN in str(value)
    ]
