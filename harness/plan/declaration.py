"""What is said of an option where `Selection` declares it."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gradmark.diagnostics import Diagnostic

Reader = Callable[[Diagnostic, Any], Any]  # takes the option's name, and what was given for it
Requirement = Callable[[Diagnostic, Any], None]  # raises a UsageError


@dataclass(frozen=True)
class Option:
    """The flag is the keyword with hyphens, and the field's default decides its form.

    A bool is a switch, which starts with `no-` if it is on by default. A list or a dict may be
    repeated. Anything else takes one value.
    """

    keyword: str
    metavar: str | None
    help: str
    read: Reader  # from `parsing`
    read_python: Reader | None = None  # if Python gives it in another form, such as a dict
    _: KW_ONLY
    require: Requirement | None = None  # from `requirements`; of a list, it takes each item
    sweeps: bool = False  # each of its values makes cells of its own
    may_change_on_resume: bool = False
