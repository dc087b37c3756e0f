"""What a cell's own worker reports to the check."""

from dataclasses import dataclass

from gradmark.checking.findings import Fault
from gradmark.diagnostics import Diagnostic, Line

NEAR_POINT = -1  # the number of the inputs that hardly differ from the timed ones


@dataclass(frozen=True)
class CompilersDraws:
    """They cannot be held, so the result that is judged is that of another callable."""

    doubt: Diagnostic  # says which
    # Of the timed callable, against the slopes of its own value
    rel_error: float | None = None
    fault: Fault | None = None


@dataclass(frozen=True)
class CallSummary:
    """What can be said of one result without a reference."""

    point: int  # 0 for the timed inputs
    digest: str = ""
    fault: Fault | None = None
    value: float | None = None
    derivative_norm: float | None = None
    is_whole: bool = True  # an estimate computes only some entries
    notes: tuple[Diagnostic, ...] = ()
    compilers_draws: CompilersDraws | None = None
    file: str | None = None  # where the result is, unless an equal one has been judged


@dataclass(frozen=True)
class Suspects:
    """What could be to blame for a wrong derivative."""

    rules: tuple[Line, ...] = ()  # where each hand-written derivative is
    fragile: Diagnostic | None = None  # an operation whose derivative is known to fail
    nan_source: Diagnostic | None = None
    gave_up: bool = False  # the search for the NaN's source
