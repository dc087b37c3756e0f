"""A diagnostic from another tree or host, with its paths as the user knows them."""

from collections.abc import Callable

from gradmark.diagnostics import Diagnostic, Line
from gradmark.diagnostics.diagnostic import Field


def respelled(diagnostic: Diagnostic, spell: Callable[[str], str]) -> Diagnostic:
    """`spell` gets the place of each line and the text of each field, at any depth."""
    at = diagnostic.at and Line(spell(diagnostic.at.place), diagnostic.at.source)
    fields = {name: _field(value, spell) for name, value in diagnostic.fields.items()}
    return Diagnostic(diagnostic.code, at, **fields)


def _field(value: Field, spell: Callable[[str], str]) -> Field:
    if isinstance(value, str):
        return spell(value)
    if isinstance(value, Diagnostic):
        return respelled(value, spell)
    if isinstance(value, tuple):
        return [_field(each, spell) for each in value]
    return value
