"""The words and the tables for a workload."""

from collections.abc import Sequence
from dataclasses import replace

from gradmark.reports import units
from gradmark.reports.labels import cell_name, variant_text
from gradmark.reports.tables import Table
from gradmark.results import jobs
from gradmark.results.cell import Cell, canonical
from gradmark.results.ranking import Place, rank

MOST_OUTPUTS = 4
MOST_NAMED = 2


def tables(group: Sequence[Cell]) -> list[Table]:
    cells = [place.cell for place in rank(group)]
    found = [*_outputs(cells, group), _recompilations(cells, group), _contests(cells)]
    return [table for table in found if table.rows]


def _outputs(cells: Sequence[Cell], group: Sequence[Cell]) -> list[Table]:
    names = list(dict.fromkeys(name for cell in cells for name in cell.outputs or {}))
    parts = [names[at : at + MOST_OUTPUTS] for at in range(0, len(names), MOST_OUTPUTS)]

    def rows(part: list[str]) -> list[list[str]]:
        figures = [
            [units.exact_text((c.outputs or {}).get(name), 6) for name in part] for c in cells
        ]
        if len(cells) > 1 and all(each == figures[0] for each in figures):
            return [["all cells", "", *figures[0]]]
        return [
            [cell.identity.backend, variant_text(cell, group), *each]
            for cell, each in zip(cells, figures, strict=True)
        ]

    return [
        Table("Outputs", ["<backend", "<variant", *(name.lstrip("<") for name in part)], rows(part))
        for part in parts
    ]


def _recompilations(cells: Sequence[Cell], group: Sequence[Cell]) -> Table:
    found: dict[tuple[int, str], list[Cell]] = {}
    for cell in cells:
        for each in cell.compilations:
            if each.call > 1:
                found.setdefault((each.call, each.cause), []).append(cell)

    def whose(some: list[Cell]) -> str:
        if len(some) > MOST_NAMED:
            return f"{len(some)} cells"
        return ", ".join(cell_name(cell, group) for cell in some)

    rows = [[str(call), cause, whose(some)] for (call, cause), some in sorted(found.items())]
    return Table("Recompilations", ["call", "<cause", "<in"], rows)


def _contests(cells: Sequence[Cell]) -> Table:
    """Where one backend and variant ran the job in several ways: the best against each other."""
    rivals: dict[str, list[Cell]] = {}
    for cell in cells:
        rivals.setdefault(canonical([cell.identity.backend, cell.identity.variant]), []).append(
            cell
        )
    rows = []
    for ways in rivals.values():
        first, *others = rank(ways)
        rows += [
            [
                first.cell.identity.backend,
                *(_way(each.cell, ways) for each in (first, other)),
                *_margin(first, other),
            ]
            for other in others
        ]
    headings = ["<backend", "<quickest", "<against", "by", "<ahead"]
    return Table("Which way wins", headings, rows)


def _way(cell: Cell, ways: Sequence[Cell]) -> str:
    unnamed = replace(cell, identity=replace(cell.identity, variant=""))
    return variant_text(unnamed, ways)


def _margin(first: Place, other: Place) -> list[str]:
    if other.rank == first.rank:
        return ["tied", ""]
    lead = jobs.lead(first.cell, other.cell)
    ahead = f"from call {lead.since}" if lead else ""
    if lead and lead.until:
        ahead += f" to about {units.count_text(lead.until)}"
    return [units.times_text(other.slowdown), ahead]
