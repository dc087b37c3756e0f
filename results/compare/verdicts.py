"""From a cell's two sides, and the changes in its metrics, to its verdict and the reason."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from gradmark.diagnostics import Diagnostic
from gradmark.results.record.cell import FAULTY, MEASURED, SKIPPED, Cell
from gradmark.results.record.comparison import WORST_FIRST, Change, Comparison, Metric, Verdict

ESTIMATE_DOUBT = 2.0
SAME_VALUE = {"float64": 1e-7, "float32": 2e-3, "float16": 0.02, "bfloat16": 0.08}


def without_numbers(base: Cell | None, head: Cell | None) -> Comparison | None:
    """The verdict where the sides' statuses settle it; None where both are `ok`."""
    if head is None:
        assert base
        return Comparison(base.identity, "removed").explained([Diagnostic("only-in-base")])
    settled = _by_statuses(base, head) if base else _of_a_new_cell(head)
    if settled is None:
        return None
    verdict, cause = settled
    too_uncertain = verdict == "inconclusive"  # it has no interval at all
    comparison = Comparison(
        head.identity,
        verdict,
        head_status=head.status,
        translated_from=head.translated_from,
        too_uncertain=too_uncertain,
    )
    return comparison.explained([cause])


def _of_a_new_cell(head: Cell) -> tuple[Verdict, Diagnostic]:
    if head.status in MEASURED:
        return "new", Diagnostic("only-in-head")
    if head.status in SKIPPED:
        return "skipped", Diagnostic("head-not-measured", status=head.status, cause=head.cause)
    if head.status in FAULTY:
        return "new", Diagnostic("head-not-measured", status=head.status, cause=head.cause)
    return "inconclusive", Diagnostic("new-and-unfinished", status=head.status, cause=head.cause)


def _by_statuses(base: Cell, head: Cell) -> tuple[Verdict, Diagnostic] | None:
    if base.status not in MEASURED:
        return _without_a_base(base, head)
    if head.status not in MEASURED:
        return "broken", Diagnostic("broke", status=head.status, cause=head.cause)
    if head.is_unchecked and not base.is_unchecked:
        return "broken", Diagnostic("lost-its-check", remarks=head.remarks)
    if "estimated" in (base.status, head.status):
        return _by_estimates(base, head)
    return None


def _without_a_base(base: Cell, head: Cell) -> tuple[Verdict, Diagnostic]:
    if head.status in SKIPPED:
        return "skipped", Diagnostic("head-not-measured", status=head.status, cause=head.cause)
    if head.status not in MEASURED:
        cause = Diagnostic("fails-on-both-sides", status=head.status, cause=head.cause)
        return "inconclusive", cause
    cause = Diagnostic("fails-in-base", status=base.status, cause=base.cause)
    # A base that cannot run may only lack a library, and must not switch the gate off.
    if base.status in ("error", "crashed", "unavailable"):
        return "inconclusive", cause
    return "new", cause


def _by_estimates(base: Cell, head: Cell) -> tuple[Verdict, Diagnostic]:
    if head.status == "estimated" and _far_slower(head, than=base):
        if base.status == "estimated":
            return "regressed", Diagnostic("estimate-rose", factor=ESTIMATE_DOUBT)
        return "regressed", Diagnostic("became-an-estimate")
    if base.status == head.status:
        return "skipped", Diagnostic("both-estimated")
    if base.status == "estimated" and _far_slower(base, than=head):
        return "improved", Diagnostic("was-an-estimate")
    side = "base" if base.status == "estimated" else "head"
    return "inconclusive", Diagnostic("one-side-estimated", side=side)


def _far_slower(cell: Cell, than: Cell) -> bool:
    """Beyond anything that scaling an estimate up could explain."""
    return bool(than.time_s and cell.time_s and cell.time_s > ESTIMATE_DOUBT * than.time_s)


def with_numbers(base: Cell, head: Cell, changes: Mapping[Metric, Change]) -> Comparison:
    causes = [
        Diagnostic("metric-rose", metric=metric, rise=change.ratio - 1, threshold=change.limit - 1)
        for metric, change in changes.items()
        if change.verdict == "regressed" and change.ratio and change.limit
    ]
    if base.compiles is not None and head.compiles is not None and head.compiles > base.compiles:
        changes = {**changes, "compile": replace(changes["compile"], verdict="regressed")}
        causes.append(Diagnostic("more-compilations", base=base.compiles, head=head.compiles))
    verdict = min((change.verdict for change in changes.values()), key=WORST_FIRST.index)
    may_hide_a_large_rise = any(
        change.verdict == "inconclusive" and not change.rules_out_a_large_rise
        for change in changes.values()
    )
    comparison = Comparison(
        head.identity,
        verdict,
        time=changes["time"],
        memory=changes["memory"],
        compile=changes["compile"],
        head_status=head.status,
        translated_from=head.translated_from,
        too_uncertain=verdict == "inconclusive" and may_hide_a_large_rise,
    )
    return comparison.explained([*causes, *_lack_of_checks(head), *_other_work(base, head)])


def explain_undecided(comparison: Comparison, why: Callable[[Change], Diagnostic]) -> Comparison:
    """With why each undecided metric is so, after the rest of its reason."""
    if not comparison.compared:
        return comparison
    metrics: dict[Diagnostic, list[str]] = {}
    for name, change in comparison.undecided_metrics.items():
        metrics.setdefault(why(change), []).append(name)
    doubts = [Diagnostic("undecided", metrics=names, why=cause) for cause, names in metrics.items()]
    return comparison.explained([*comparison.diagnostics, *doubts])


def do_other_work(base: Cell, head: Cell) -> bool:
    """Whether two measured sides have different inputs, or compute different values."""
    return base.status in MEASURED and head.status in MEASURED and any(_other_work(base, head))


def _lack_of_checks(head: Cell) -> Iterator[Diagnostic]:
    if head.check == "none":
        yield Diagnostic("head-unchecked")
    elif head.check == "partial":
        yield Diagnostic("head-partly-checked")


def _other_work(base: Cell, head: Cell) -> Iterator[Diagnostic]:
    tolerance = SAME_VALUE.get(head.identity.dtype, 0.0)

    def differ(old: float | None, new: float | None) -> bool:
        return old is not None and new is not None and not math.isclose(old, new, rel_tol=tolerance)

    if base.inputs_digest != head.inputs_digest:
        yield Diagnostic("inputs-differ")
    if differ(base.value, head.value):
        yield Diagnostic("losses-differ", base=base.value, head=head.value)
    elif differ(base.derivative_norm, head.derivative_norm):
        yield Diagnostic("norms-differ", base=base.derivative_norm, head=head.derivative_norm)
