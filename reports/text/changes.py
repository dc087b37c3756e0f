"""The words for a gate's comparisons, which the terminal, Markdown, JUnit and HTML all share."""

from collections import Counter
from collections.abc import Sequence

from gradmark.diagnostics.units import MISSING
from gradmark.reports.text.growth import where_tables
from gradmark.reports.text.labels import (
    METRIC_NAMES,
    assignments_text,
    counted,
    distinguishing,
    settings_of,
    translation_mark,
)
from gradmark.reports.text.tables import Table
from gradmark.results.record.cell import Identity
from gradmark.results.record.comparison import (
    UNDECIDED_THRESHOLDS,
    WORST_FIRST,
    Change,
    Comparison,
    ComparisonSet,
    Metric,
)

HEADINGS = ["<verdict", "<cell", "time", "memory", "compile"]
MAX_LISTED = 8
_MARKS = {"regressed": " ▲", "improved": " ▼", "inconclusive": " ?", "unchanged": "  "}


def headline(compared: ComparisonSet) -> str:
    counts = Counter(each.verdict for each in compared.comparisons)
    parts = [f"{counts[verdict]} {verdict}" for verdict in WORST_FIRST if counts[verdict]]
    if not compared.complete:
        what = "the gate" if compared.interleaved else "a run"
        parts.append(f"and {what} was stopped before its end")
    elif compared.compared_nothing:
        parts.append("and nothing was compared" if parts else "nothing was compared")
    elif uncertain := sum(each.too_uncertain for each in compared.comparisons):
        parts.append(f"and {uncertain} may hide a large regression")
    elif compared.verdict != "fail" and (warned := len(warnings(compared))):
        parts.append(f"with {counted(warned, 'warning', 'warnings')}")
    return f"{compared.verdict.capitalize()}: {', '.join(parts)}."


def subtitle(compared: ComparisonSet) -> str:
    return f"{compared.head} ÷ {compared.base}"


def legend(compared: ComparisonSet) -> str:
    if compared.interleaved:
        return "Ratios are head ÷ base, with their intervals. ▲ regressed, ▼ improved, ? undecided."
    return (
        "Ratios are head ÷ base. ▲ regressed, ▼ improved, ? undecided. Memory and compile counts "
        "compare well between runs; times drift, and their intervals allow for it."
    )


def change_text(change: Change) -> str:
    if change.ratio is None or not change.ci:
        return MISSING + "  "
    return f"{_figure(change.ratio)}{_span(change)}{_MARKS[change.verdict]}"


def _span(change: Change) -> str:
    ends = dict.fromkeys(map(_figure, change.ci or []))
    return f" ({'–'.join(ends)})" if len(ends) > 1 else ""


def brief_text(change: Change) -> str:
    """For a plot, which draws the interval."""
    return f"{_figure(change.ratio or 0)}{_MARKS[change.verdict]}"


def _figure(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.3g}"


def names(identities: Sequence[Identity]) -> list[str]:
    """Each cell's problem, variant and backend, and whatever else tells it from the others."""
    swept: dict[Identity, str] = {}
    for problem in {it.problem for it in identities}:
        its = [it for it in identities if it.problem == problem]
        swept |= zip(
            its, distinguishing([{**it.params, **settings_of(it)} for it in its]), strict=True
        )

    def title(it: Identity) -> str:
        variant = "" if it.variant == it.problem else it.variant
        words = [it.problem, variant, it.backend, swept[it], assignments_text(it.options)]
        return " ".join(filter(None, words))

    return [title(it) for it in identities]


def row(comparison: Comparison, name: str) -> list[str]:
    """Under HEADINGS."""
    return [comparison.verdict, name, *map(change_text, comparison.metrics.values())]


def rows(compared: ComparisonSet) -> list[list[str]]:
    """Worst first, without the skipped cells."""
    return [row(each, name) for each, name in named(compared) if each.verdict != "skipped"]


def named(compared: ComparisonSet) -> list[tuple[Comparison, str]]:
    ordered = compared.worst_first
    return list(zip(ordered, marked_names(ordered), strict=True))


def marked_names(comparisons: Sequence[Comparison]) -> list[str]:
    pairs = zip(names([each.identity for each in comparisons]), comparisons, strict=True)
    return [f"{name} {translation_mark(each)}".rstrip() for name, each in pairs]


def by_reason(compared: ComparisonSet) -> dict[tuple[str, str], dict[Identity, str]]:
    """For each verdict and reason, its cells with their names. Warnings are among them."""
    about: dict[tuple[str, str], dict[Identity, str]] = {}
    for each, name in named(compared):
        if each.reason:
            about.setdefault((each.verdict, each.reason), {})[each.identity] = name
        if text := doubt(each):
            label = "fail" if each.fails(compared.strict) else "warning"
            about.setdefault((label, text), {})[each.identity] = name
    return about


def doubt(comparison: Comparison) -> str | None:
    """What a cell may hide, if it was neither found to have regressed nor cleared."""
    if comparison.verdict == "removed":
        return "it was not compared, so a slowdown would be missed if it was only renamed"
    if comparison.verdict == "skipped" and comparison.head_status == "estimated":
        return "only a large rise in an estimate would be seen: choose a smaller size"
    if comparison.verdict != "inconclusive":
        return None
    if not comparison.compared:
        return "it could not be compared, so no regression is ruled out"
    text = " and ".join(_possible_rise(*each) for each in comparison.undecided_metrics.items())
    if comparison.too_uncertain:
        return f"{text}; to pass undecided, it must stay under {UNDECIDED_THRESHOLDS} thresholds"
    return text


def _possible_rise(metric: Metric, change: Change) -> str:
    name = METRIC_NAMES[metric]
    if not (change.ci and change.limit) or change.ci[1] < change.limit:
        return f"its {name} could not be compared"
    rise, threshold = change.ci[1] - 1, change.limit - 1
    return f"its {name} may have risen by up to {rise:,.0%} (the threshold is {threshold:,.0%})"


def warnings(compared: ComparisonSet) -> list[str]:
    """One for each cell that passes without having been cleared."""
    return [
        f"{name}: {text}"
        for each, name in named(compared)
        if not each.fails(compared.strict) and (text := doubt(each))
    ]


def circumstances(compared: ComparisonSet) -> list[tuple[str, str]]:
    """What else sets the two sides apart, or makes them alike, each with its label."""
    lines = [("differs", line) for line in compared.differences]
    if compared.lent:
        lines.append(("lent", f"the base got copies of {listed(compared.lent)}"))
    return lines


def listed(paths: Sequence[str]) -> str:
    shown = ", ".join(paths[:MAX_LISTED])
    return f"{shown} and {len(paths) - MAX_LISTED} more" if len(paths) > MAX_LISTED else shown


def reasons(compared: ComparisonSet) -> list[tuple[str, str]]:
    """Each verdict and reason once, as (verdict, "these cells: reason")."""
    return [
        (verdict, f"{', '.join(cells.values())}: {why}")
        for (verdict, why), cells in by_reason(compared).items()
    ]


def where(compared: ComparisonSet) -> list[Table]:
    return [table for each, name in named(compared) for table in where_tables(each, name)]


def finding(comparison: Comparison, name: str) -> str:
    """In one sentence or two, with the time's ratio whatever else has changed."""
    if not comparison.compared:
        return f"{name} is {comparison.verdict}: {comparison.reason}."
    ratios = [
        _ratio_in_words(metric, change)
        for metric, change in comparison.metrics.items()
        if change.ratio and (metric == "time" or change.verdict != "unchanged")
    ]
    sentence = f"{name} takes {' and '.join(ratios)}."
    if comparison.time.verdict == "regressed" and comparison.changes:
        first = comparison.changes[0]
        what = f"{first.name} at {first.line}" if first.line else first.name
        sentence += f" What has grown most is {what}."
    return sentence


def _ratio_in_words(metric: Metric, change: Change) -> str:
    text = f"{_figure(change.ratio or 0)}×{_span(change)} the {METRIC_NAMES[metric]}"
    return f"{text} (too few processes to be sure)" if change.verdict == "inconclusive" else text
