"""Which gates and histories get a card. No card is greener than what the page holds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gradmark.reports.html.contents import Contents
from gradmark.reports.html.sections import Section
from gradmark.reports.text import history
from gradmark.reports.text.history import Concern, HistoryFinding
from gradmark.reports.text.labels import counted
from gradmark.results.history.histories import History
from gradmark.results.record.comparison import ComparisonSet

MAX_CARDS = 6  # of a kind
MAX_FINDINGS = 4  # in a card
_OUTCOMES = {"fail": "failed", "inconclusive": "left a cell undecided", "pass": "passed"}


@dataclass(frozen=True)
class HistoryCard:
    section: Section[History]
    findings: list[HistoryFinding]  # the worst first

    @property
    def shows_a_change(self) -> bool:
        """Or only that its runs cannot tell."""
        return self.findings[0].label != "unknown"

    @property
    def style(self) -> str:
        worse = [each for each in self.findings if each.concern <= Concern.WORSE]
        return "fail" if any(each.is_certain for each in worse) else "inconclusive"


def gates(contents: Contents) -> list[Section[ComparisonSet]]:
    """Those that did not pass, the worst first; if all did, the latest."""
    troubled = [gate for gate in contents.gates if gate.subject.verdict != "pass"]
    return troubled[:MAX_CARDS] or contents.gates[:1]


def other_gates_text(others: Sequence[Section[ComparisonSet]]) -> str:
    counts = Counter(gate.subject.verdict for gate in others)
    clauses = [
        f"{counted(count, 'other gate', 'other gates')} {_OUTCOMES[outcome]}"
        for outcome, count in counts.items()
    ]
    return f"{', and '.join(clauses)}."


def histories(contents: Contents) -> list[HistoryCard]:
    """Those with any finding, the worst first."""
    cards = [HistoryCard(each, history.findings(each.subject)) for each in contents.histories]
    return sorted((card for card in cards if card.findings), key=lambda it: it.findings[0].order)


def is_all_well(contents: Contents) -> bool:
    """Whether every run is whole, every gate passed, and no cell's latest result is a failure."""
    return not (
        any(run.shortfall for run in contents.runs)
        or any(gate.subject.verdict != "pass" for gate in contents.gates)
        or any(card.faults for chapter in contents.chapters for card in chapter.cards)
    )
