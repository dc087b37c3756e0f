"""Steps that agree may share a wrong rule, so the gradient inside is held to finite differences."""

from collections.abc import Iterator

from gradmark.checking.findings import Finding, Findings
from gradmark.checking.step.subject import NewState


def probe(state: NewState, earlier: Findings) -> Iterator[Finding]:
    verdict = state.judge_gradient()
    if verdict.fault:
        yield verdict.fault
    yield from verdict.notes
    yield from verdict.doubts
