"""Where finite differences cannot decide, nothing can judge a function that has a custom rule."""

from collections.abc import Iterator

from gradmark.checking.derivative.subject import JudgedResult, Unsettled, unconfirmed
from gradmark.checking.findings import Finding, Findings


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    for unsettled in earlier.of(Unsettled):
        if unsettled.is_kinked or unsettled.is_roughly_right:
            continue
        if not result.point.function.has_own_rule:
            return
        variables = unconfirmed(unsettled.variables, earlier)
        yield result.undecided(variables, "unjudged")
        if not unsettled.is_not_far_off:
            yield result.undecided(variables, "own rule")
