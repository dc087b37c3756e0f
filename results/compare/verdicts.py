"""From a cell's two sides, and the changes in its metrics, to its verdict and the reason."""

import math
from collections.abc import Callable, Mapping

from gradmark.results.record.cell import FINDINGS, MEASURED, SKIPPED, Cell
from gradmark.results.record.comparison import WORST_FIRST, Change, Comparison, Metric, Verdict

ESTIMATE_DOUBT = 2.0
SAME_VALUE = {"float64": 1e-7, "float32": 2e-3, "float16": 0.02, "bfloat16": 0.08}


def without_numbers(base: Cell | None, head: Cell | None) -> Comparison | None:
    """The verdict where the sides' statuses settle it; None where both are `ok`."""
    if head is None:
        assert base
        return Comparison(base.identity, "removed", "only the base has it")
    verdict = Comparison(head.identity, "new", head_status=head.status)
    failure = f"{head.status}: {head.reason}"
    if base and base.status in MEASURED and head.status not in MEASURED:
        verdict.verdict, verdict.reason = "broken", f"it worked in the base, and now is {failure}"
    elif base and base.status in MEASURED and head.is_unchecked and not base.is_unchecked:
        verdict.verdict = "broken"
        verdict.reason = f"the base was checked, and the head is not: {'; '.join(head.notes)}"
    elif head.status in SKIPPED:
        verdict.verdict, verdict.reason = "skipped", failure
    elif base is None and head.status in (*MEASURED, *FINDINGS):
        verdict.reason = "only the head has it" if head.status in MEASURED else failure
    elif base is None:
        verdict.verdict, verdict.reason = "inconclusive", f"only the head has it; {failure}"
    elif head.status not in MEASURED:
        verdict.verdict, verdict.reason = "inconclusive", f"it fails on both sides; {failure}"
    elif base.status not in MEASURED:
        # A base that cannot run may only lack a library, and must not switch the gate off.
        cannot_run = base.status in ("error", "crashed", "unavailable")
        verdict.verdict = "inconclusive" if cannot_run else "new"
        verdict.reason = f"in the base it is {base.status}: {base.reason}"
    elif "estimated" in (base.status, head.status):
        verdict.verdict, verdict.reason = _by_estimates(base, head)
    else:
        return None
    verdict.too_uncertain = verdict.verdict == "inconclusive"  # it has no interval at all
    return verdict


def _by_estimates(base: Cell, head: Cell) -> tuple[Verdict, str]:
    if head.status == "estimated" and _far_slower(head, than=base):
        if base.status == "estimated":
            return "regressed", f"its estimated time is over {ESTIMATE_DOUBT:g} times the base's"
        return "regressed", "it has become too slow to run whole, and by far"
    if base.status == head.status:
        return "skipped", "both sides are too slow to run whole, and have only estimates"
    if base.status == "estimated" and _far_slower(base, than=head):
        return "improved", "the base was too slow to run whole, and by far"
    side = "base" if base.status == "estimated" else "head"
    return "inconclusive", f"only the {side} was too slow to run whole: choose a smaller size"


def _far_slower(cell: Cell, than: Cell) -> bool:
    """Beyond anything that scaling an estimate up could explain."""
    return bool(than.time_s and cell.time_s and cell.time_s > ESTIMATE_DOUBT * than.time_s)


def with_numbers(base: Cell, head: Cell, changes: Mapping[Metric, Change]) -> Comparison:
    comparison = Comparison(head.identity, "unchanged", head_status=head.status)
    comparison.time, comparison.memory = changes["time"], changes["memory"]
    comparison.compile = changes["compile"]
    reasons = [
        f"{metric} rose by {change.ratio - 1:.1%} (the threshold is {change.limit - 1:.0%})"
        for metric, change in changes.items()
        if change.verdict == "regressed" and change.ratio and change.limit
    ]
    if None not in (base.compiles, head.compiles) and (head.compiles or 0) > (base.compiles or 0):
        comparison.compile.verdict = "regressed"
        reasons.append(f"it makes {head.compiles} compilations, and made {base.compiles}")
    comparison.verdict = min((each.verdict for each in changes.values()), key=WORST_FIRST.index)
    comparison.too_uncertain = comparison.verdict == "inconclusive" and not all(
        change.rules_out_a_large_rise for change in comparison.undecided_metrics.values()
    )
    reasons += [*_lack_of_checks(head), *_other_work(base, head)]
    comparison.reason = "; ".join(reasons) or None
    return comparison


def explain_undecided(comparison: Comparison, why: Callable[[Change], str]) -> None:
    """Adds to its reason why each undecided metric is so."""
    names: dict[str, list[str]] = {}
    for name, change in comparison.metrics.items():
        if change.verdict == "inconclusive" and comparison.compared:
            names.setdefault(why(change), []).append(name)
    undecided = [f"{' and '.join(each)} undecided: {text}" for text, each in names.items()]
    comparison.reason = "; ".join(filter(None, [comparison.reason, *undecided])) or None


def do_other_work(base: Cell, head: Cell) -> bool:
    """Whether two measured sides have different inputs, or compute different values."""
    return base.status in MEASURED and head.status in MEASURED and bool(_other_work(base, head))


def _lack_of_checks(head: Cell) -> list[str]:
    if head.check not in ("partial", "none"):
        return []
    return [f"the head is {'not' if head.check == 'none' else 'only partly'} checked"]


def _other_work(base: Cell, head: Cell) -> list[str]:
    notes = []
    if base.inputs_digest != head.inputs_digest:
        notes.append("the two sides have different inputs")
    tolerance = SAME_VALUE.get(head.identity.dtype, 0.0)
    for what, old, new in [
        ("loss", base.value, head.value),
        ("derivative's norm", base.derivative_norm, head.derivative_norm),
    ]:
        if old is not None and new is not None and not math.isclose(old, new, rel_tol=tolerance):
            differing = f"the {what} was {old:.9g} and is {new:.9g}"
            return [*notes, f"the two sides compute different values: {differing}"]
    return notes
