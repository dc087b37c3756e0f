"""Says which arrays finite differences did not confirm, and what was done instead."""

from collections.abc import Iterator, Sequence

from gradmark.checking.findings import Doubt
from gradmark.checking.verdict import Verdict
from gradmark.diagnostics import Diagnostic, Line

MAX_NAMED = 3


def always_undecided(verdicts: Sequence[Verdict]) -> set[str]:
    return set.intersection(*(set(each.undecided()) for each in verdicts))


def doubts_of(verdicts: Sequence[Verdict]) -> Iterator[Doubt]:
    """The first verdict is the one at the timed inputs."""
    timed, never = verdicts[0], always_undecided(verdicts)

    def some(names: list[str]) -> Diagnostic | None:
        return listed(names) if len(names) < timed.arrays else None

    yield from timed.doubts
    if kinked := timed.undecided("kink"):
        yield Doubt(Diagnostic("at-a-kink", arrays=some(kinked)))
    if by_ad := timed.undecided("by AD"):
        yield Doubt(Diagnostic("checked-by-own-ad", arrays=some(by_ad)))
    unjudged = [name for name in timed.undecided("unjudged") if name in never]
    if unjudged and some(unjudged):
        yield Doubt(Diagnostic("arrays-not-checked", arrays=listed(unjudged)))
    elif unjudged:
        yield Doubt(Diagnostic("only-the-value-checked"))
    if elsewhere := [name for name in timed.undecided("unjudged") if name not in never]:
        yield Doubt(Diagnostic("checked-at-other-inputs", arrays=some(elsewhere)))


def listed(names: Sequence[str]) -> Diagnostic:
    if len(names) <= MAX_NAMED:
        return Diagnostic("names", names=names)
    return Diagnostic("names-and-more", names=names[:MAX_NAMED], more=len(names) - MAX_NAMED)


def at_lines(lines: Sequence[Line]) -> list[Diagnostic]:
    """As a field, for a diagnostic that points at several lines."""
    return [Diagnostic("at-line", line) for line in lines[:MAX_NAMED]]
