"""The exceptions that mean "the problem, or what was asked of it, needs changing"."""

from gradmark.compiler.errors import ExplainedError
from gradmark.diagnostics import Diagnostic


class ProblemError(ExplainedError, ValueError):
    """A problem is ill-defined or was given a bad parameter. The message holds the remedy."""


class WrtError(ProblemError):
    """`wrt` names nothing to differentiate for, so the decorator's line is the one to change."""


def require_at_least(least: int, **parameters: int) -> None:
    for name, value in parameters.items():
        if value < least:
            raise ProblemError(
                Diagnostic("parameter-too-small", name=name, value=value, least=least)
            )
