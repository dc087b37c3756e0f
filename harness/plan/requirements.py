"""What an option's value must be, once it is read."""

import math
from collections.abc import Collection

from gradmark.diagnostics import Diagnostic
from gradmark.errors import UsageError, unknown
from gradmark.plan import options
from gradmark.plan.backend_names import selected_backends
from gradmark.plan.declaration import Requirement


def among(noun: str, valid: Collection[str]) -> Requirement:
    def require(_: Diagnostic, name: str) -> None:
        if name not in valid:
            raise unknown(noun, name, valid)

    return require


def at_least(least: int) -> Requirement:
    def require(what: Diagnostic, number: int) -> None:
        if number < least:
            raise UsageError(Diagnostic("value-too-small", what=what, least=least))

    return require


def some_seconds(what: Diagnostic, seconds: float) -> None:
    if not 0 < seconds < math.inf:
        raise UsageError(Diagnostic("not-some-seconds", what=what, given=seconds))


def relative_error(what: Diagnostic, error: float) -> None:
    if not 0 < error < 1:
        raise UsageError(Diagnostic("not-a-relative-error", what=what, given=error))


def known_backend(_: Diagnostic, name: str) -> None:
    selected_backends([name])


def known_cell_options(_: Diagnostic, given: dict[str, list[str]]) -> None:
    options.read(given)
