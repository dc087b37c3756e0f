"""What a bisection needs to know of a series of commits, or of versions."""

from typing import Protocol

from gradmark.bisection.search import Chain
from gradmark.gate.sides import Side


class RevisionHistory(Protocol):
    def chain(self, good: str, bad: str) -> Chain:
        """From one to the other, as the user named them. Raises a UsageError if there is none."""

    def branches(self, parent: str, revision: str) -> list[Chain]:
        """Those that `revision` merges into `parent`, each from where it forked."""

    def subject(self, revision: str) -> str: ...

    def side(self, revision: str) -> Side:
        """Raises a LoadError if it cannot be had."""
