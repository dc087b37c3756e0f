"""The check is partial unless finite differences confirmed every array at the timed inputs."""

from collections.abc import Iterator

from gradmark.checking.cell.subject import CheckedCell, verdicts_by_point
from gradmark.checking.doubts import doubts_of
from gradmark.checking.findings import Finding, Findings


def probe(cell: CheckedCell, earlier: Findings) -> Iterator[Finding]:
    yield from doubts_of(verdicts_by_point(earlier))
