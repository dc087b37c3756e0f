"""The words for a check's findings: what to do about a fault, and what is still in doubt."""

import math
from collections.abc import Sequence

from gradmark.checking.verdicts import Checked, Fault, Verdict

MAX_NAMED = 3
IF_ON_PURPOSE = (
    "If it departs from the derivative on purpose, name it with surrogate=[...] or --surrogate NAME"
)
UNDECIDED = "finite differences cannot decide (an edge of the domain, chaos or round-off)"


def remedy(cell: Checked, fault: Fault) -> str:
    if fault.kind in ("other", "state"):
        return cell.place
    solver = ""
    if fault.solver_error:
        enough = 10.0 ** math.ceil(math.log10(3 * fault.solver_error))
        solver = f". If an iterative solver explains so small an error, use --tolerance {enough:g}"
    if fault.kind == "value":
        advice = "Fix it, or make it a problem of its own"
        return f": it computes something else{cell.place}. {advice}{solver}"
    suspects = None if cell.is_rule else cell.suspects(fault.kind == "not finite")
    if suspects and suspects.nan_source:
        return f". {suspects.nan_source}"
    if cell.is_rule:
        return f". Fix the rule{cell.place}{solver}"
    if cell.pattern_doubt and fault.kind == "derivative":
        return f". {cell.pattern_doubt}{solver}"
    if suspects and suspects.rules:
        places = "".join(suspects.rules[:MAX_NAMED])
        return f". Fix the hand-written derivative{places}. {IF_ON_PURPOSE}{solver}"
    if suspects and suspects.fragile:
        name, place, when = suspects.fragile[0]
        return f". The likely cause is {name}{place}, whose derivative fails {when}{solver}"
    if suspects and fault.kind == "derivative":
        return (
            f". No derivative is hand-written here{cell.place}, so look for a value that leaves "
            f"the framework and comes back, for a branch taken at these very inputs, or for a "
            f"library's function that departs on purpose, which surrogate= can name{solver}"
        )
    return cell.place + solver


def only_in_this_dtype(cell: Checked) -> str:
    return (
        f"It is right in float64, so {cell.dtype} is too narrow for it, or it takes a faulty path "
        f"in {cell.dtype}. Mend it, or accept the error with --tolerance"
    )


def always_doubtful(verdicts: Sequence[Verdict]) -> set[str]:
    return set.intersection(*(each.doubtful for each in verdicts))


def doubts_of(verdicts: Sequence[Verdict]) -> list[str]:
    """What keeps a check from being full."""
    timed, never = verdicts[0], always_doubtful(verdicts)

    def subject(names: list[str]) -> str:
        return "the derivative" + f" of {listed(names)}" * (len(names) < timed.arrays)

    doubts = [*timed.doubts]
    if timed.kinked:
        doubts.append(
            f"{subject(timed.kinked)} is at a kink, where there is no single right answer"
        )
    if timed.by_ad:
        what = f"{subject(timed.by_ad)} is checked against the definition's own AD"
        doubts.append(f"finite differences cannot decide, so {what}")
    if unjudged := [name for name in timed.unjudged if name in never]:
        what = (
            f"{subject(unjudged)} is not" if len(unjudged) < timed.arrays else "only the value is"
        )
        doubts.append(f"{what} checked: {UNDECIDED}")
    if elsewhere := [name for name in timed.unjudged if name not in never]:
        what = f"{subject(elsewhere)} is checked at other inputs"
        doubts.append(f"{what}: at the timed ones, {UNDECIDED}")
    if timed.flat and not doubts and len(verdicts) > 1 and verdicts[1].doubtful:
        doubts.append(f"at other inputs, {UNDECIDED}")
    return doubts


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" * (len(names) > MAX_NAMED)
    return ", ".join(names[:MAX_NAMED]) + more
