"""The words for a gate's findings, which the terminal, Markdown, JUnit and HTML all share."""

from collections import Counter
from collections.abc import Sequence

from gradmark.reports.labels import assignments_text
from gradmark.reports.units import MISSING
from gradmark.results.cell import Identity, canonical
from gradmark.results.comparison import WORST_FIRST, Change, Comparison, Findings

HEADINGS = ["<verdict", "<cell", "time", "memory", "compile"]
_MARKS = {"regressed": " ▲", "improved": " ▼", "inconclusive": " ?", "unchanged": "  "}


def headline(findings: Findings) -> str:
    counts = Counter(each.verdict for each in findings.comparisons)
    parts = [f"{counts[verdict]} {verdict}" for verdict in WORST_FIRST if counts[verdict]]
    if not findings.complete:
        parts.append("and the gate was stopped before its end")
    elif findings.compared_nothing:
        parts.append("and nothing was compared" if parts else "nothing was compared")
    return f"{findings.verdict.capitalize()}: {', '.join(parts)}."


def subtitle(findings: Findings) -> str:
    return f"{findings.head} ÷ {findings.base}"


def caveat(findings: Findings) -> str:
    if findings.interleaved:
        return "Ratios are head ÷ base, with their intervals. ▲ regressed, ▼ improved, ? undecided."
    return (
        "Ratios are head ÷ base. ▲ regressed, ▼ improved, ? undecided. Memory and compile counts "
        "compare well between runs; times drift, and their intervals allow for it."
    )


def change_text(change: Change) -> str:
    if change.ratio is None or not change.ci:
        return MISSING + "  "
    low, high = change.ci[0], change.ci[-1]
    span = "" if _figure(low) == _figure(high) else f" ({_figure(low)}–{_figure(high)})"
    return f"{_figure(change.ratio)}{span}{_MARKS[change.verdict]}"


def _figure(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.3g}"


def names(identities: Sequence[Identity]) -> list[str]:
    """Each cell's problem, variant and backend, and whatever else tells it from the others."""

    def traits(it: Identity) -> dict[str, object]:
        fixed = {"op": it.op, "dtype": it.dtype, "threads": it.threads, "device": it.device}
        return {**it.params, **fixed}

    seen: dict[tuple[str, str], set[str]] = {}
    for it in identities:
        for name, value in traits(it).items():
            seen.setdefault((it.problem, name), set()).add(canonical(value))

    def name(it: Identity) -> str:
        swept = {k: v for k, v in traits(it).items() if len(seen[it.problem, k]) > 1}
        variant = "" if it.variant == it.problem else it.variant
        words = [it.problem, variant, it.backend, assignments_text({**swept, **it.options})]
        return " ".join(filter(None, words))

    return [name(it) for it in identities]


def rows(findings: Findings) -> list[list[str]]:
    """Under HEADINGS, worst first, without the skipped cells."""
    return [
        [each.verdict, name, *map(change_text, each.changes.values())]
        for each, name in named(findings)
        if each.verdict != "skipped"
    ]


def named(findings: Findings) -> list[tuple[Comparison, str]]:
    ordered = findings.worst_first
    return list(zip(ordered, names([each.identity for each in ordered]), strict=True))


def reasons(findings: Findings) -> list[tuple[str, str]]:
    """Each verdict and reason once, as (verdict, "these cells: reason")."""
    about: dict[tuple[str, str], list[str]] = {}
    for each, name in named(findings):
        if each.reason:
            about.setdefault((each.verdict, each.reason), []).append(name)
    return [(verdict, f"{', '.join(cells)}: {why}") for (verdict, why), cells in about.items()]
