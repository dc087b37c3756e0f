"""Where finite differences cannot decide, each array is held to AD of the problem's own function.

That is left out if the function has a custom rule, which would only confirm itself.
"""

from collections.abc import Iterator

from gradmark.checking.derivative.group import Group
from gradmark.checking.derivative.subject import JudgedResult, Unsettled, unconfirmed
from gradmark.checking.findings import Finding, Findings, Measured


def probe(result: JudgedResult, earlier: Findings) -> Iterator[Finding]:
    for unsettled in earlier.of(Unsettled):
        if unsettled.is_kinked or result.point.function.has_own_rule:
            continue
        # Of an array that is right by other evidence, this only looks for a finer fault.
        in_doubt = [] if unsettled.is_roughly_right else unconfirmed(unsettled.variables, earlier)
        for variable in unsettled.variables:
            group = Group(result, [variable])
            comparison = group.by_ad()
            if comparison and comparison.fails:
                yield group.fault(comparison)
            elif comparison and comparison.confirms:
                yield Measured(comparison.error)
                if variable in in_doubt:
                    yield result.undecided([variable], "by AD")
            elif variable in in_doubt:
                yield result.undecided([variable], "unjudged")
