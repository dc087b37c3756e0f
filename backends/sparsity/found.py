"""How a search for a pattern ends."""

from typing import Any, NamedTuple

from gradmark.backends.errors import UnsupportedError
from gradmark.diagnostics import Diagnostic


class FoundPattern(NamedTuple):
    pattern: Any  # SciPy's CSR, with a row for each entry of the results
    taken_to_be_dense: list[str]  # the operations of which nothing more is known


def depends_on_values(how: Diagnostic) -> UnsupportedError:
    return UnsupportedError(Diagnostic("pattern-depends-on-values", how=how))
