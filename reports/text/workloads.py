"""The words and the tables for a workload."""

from collections.abc import Sequence

from gradmark.diagnostics import units
from gradmark.reports.text.labels import (
    MAX_NAMED,
    assignments_text,
    cell_name,
    ratio_text,
    variant_text,
)
from gradmark.reports.text.tables import Table
from gradmark.results.record.cell import SKIPPED, Cell
from gradmark.results.statistics import workloads
from gradmark.results.statistics.ranking import Standing, rank, time_ratio

MAX_OUTPUTS = 4


def tables(group: Sequence[Cell]) -> list[Table]:
    cells = [standing.cell for standing in rank(group)]
    found = [*_outputs(cells, group), _recompilations(cells, group), _choice_comparisons(cells)]
    return [table for table in found if table.rows]


def _outputs(cells: Sequence[Cell], group: Sequence[Cell]) -> list[Table]:
    names = list(dict.fromkeys(name for cell in cells for name in cell.outputs or {}))
    parts = [names[at : at + MAX_OUTPUTS] for at in range(0, len(names), MAX_OUTPUTS)]

    def table(part: list[str]) -> Table:
        headings = ["<backend", "<variant", *(name.lstrip("<") for name in part)]
        figures = [
            [units.exact_text((c.outputs or {}).get(name), 6) for name in part] for c in cells
        ]
        its = [cell.identity for cell in cells]
        if len(cells) > 1 and all(each == figures[0] for each in figures):
            tried = sum(cell.status not in SKIPPED for cell in group)
            whose = "all cells" if len(cells) == tried else "all ranked cells"
            return Table("Outputs", headings, [[whose, "", *figures[0]]], [its])
        rows = [
            [cell.identity.backend, variant_text(cell, group), *each]
            for cell, each in zip(cells, figures, strict=True)
        ]
        return Table("Outputs", headings, rows, [[it] for it in its])

    return [*map(table, parts)]


def _recompilations(cells: Sequence[Cell], group: Sequence[Cell]) -> Table:
    found: dict[tuple[int, str], list[Cell]] = {}
    for cell in cells:
        for each in cell.compilations:
            if each.call > 1:
                found.setdefault((each.call, each.cause), []).append(cell)
    rows, about = [], []
    for (call, cause), some in sorted(found.items()):
        for part in [some] if len(some) > MAX_NAMED else [[cell] for cell in some]:
            whose = f"{len(part)} cells" if len(part) > 1 else cell_name(part[0], group)
            rows.append([str(call), cause, whose])
            about.append([cell.identity for cell in part])
    return Table("Recompilations", ["call", "<cause", "<in"], rows, about)


def _choice_comparisons(cells: Sequence[Cell]) -> Table:
    """For each choice or option, the cells that differ in it alone: the best against each other."""
    alternatives: dict[tuple[str, str], list[Cell]] = {}
    for cell in cells:
        for name in _choices_and_options(cell):
            rest = {k: v for k, v in _choices_and_options(cell).items() if k != name}
            variant = cell.identity.variant if _has_other_variants(cell, cells) else ""
            whose = f"{cell.identity.backend} {variant} {assignments_text(rest)}"
            alternatives.setdefault((whose, name), []).append(cell)
    rows, about = [], []
    for (whose, name), some in sorted(alternatives.items(), key=lambda item: item[0][::-1]):
        first, *others = rank(some)
        for other in others:
            texts = (f"{name}={_choices_and_options(each.cell)[name]}" for each in (first, other))
            rows.append([whose, *texts, *_lead_texts(first, other)])
            about.append([first.cell.identity, other.cell.identity])
    return Table("Which way wins", ["<on", "<quickest", "<against", "by", "<ahead"], rows, about)


def _choices_and_options(cell: Cell) -> dict[str, object]:
    choices = {name: cell.identity.params.get(name) for name in cell.choices}
    return {**choices, **cell.identity.options}


def _has_other_variants(cell: Cell, cells: Sequence[Cell]) -> bool:
    it = cell.identity
    return any(c.identity.backend == it.backend and c.identity.variant != it.variant for c in cells)


def _lead_texts(first: Standing, other: Standing) -> list[str]:
    if other.rank == first.rank:
        return ["tied" if other.tied else "could not tell", ""]
    lead = workloads.lead(first.cell, other.cell)
    ahead = f"from call {lead.since}" if lead else ""
    if lead and lead.until:
        ahead += f" to ~{units.count_text(lead.until)}"
    return [ratio_text(time_ratio(other.cell, first.cell)), ahead]
