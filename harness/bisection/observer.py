"""Who is told how a bisection is going."""

from gradmark.reports.text.progress import Observer
from gradmark.results.record.bisection import RevisionGate


class BisectObserver(Observer):
    def gated(self, gate: RevisionGate) -> None:
        """Two revisions have been compared, and the result is stored."""

    def inform(self, message: str) -> None:
        """Something slow is about to happen, such as a download."""
