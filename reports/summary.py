"""A group's answer, in a sentence or two."""

from collections.abc import Sequence

from gradmark.reports.labels import cell_name
from gradmark.reports.units import number_text, seconds_text, times_text
from gradmark.results.cell import MEASURED, Cell
from gradmark.results.ranking import Place, break_even, rank

MOST_NAMED = 2


def answer(group: Sequence[Cell]) -> str:
    places = rank(group)
    if not places:
        return _without_ranking(group)
    automatic = rank(cell for cell in group if cell.mode != "rule")
    first = f"Fastest: {_leaders(places, group)}, at {seconds_text(places[0].seconds)} a call"
    if len(places) == 1:
        first = (
            f"Only {_leaders(places, group)} is ranked, at {seconds_text(places[0].seconds)} a call"
        )
    contests = [places]
    if automatic and automatic[0].cell is not places[0].cell:
        contests.append(automatic)
        place = next(each for each in places if each.cell is automatic[0].cell)
        named = cell_name(place.cell, group)
        if place.rank > 1:
            named = f"{_leaders(automatic, group)}, at {times_text(place.slowdown)} that time"
        first += f"; the fastest AD backend is {named}"
    elif automatic and len(automatic) < len(places):
        first += ", which is also the fastest AD backend"
    return f"{first}.{_compiling(contests, group)}"


def _leaders(places: Sequence[Place], group: Sequence[Cell]) -> str:
    leader, *tied = [cell_name(place.cell, group) for place in places if place.rank == 1]
    if len(tied) > MOST_NAMED:
        return f"{leader}, tied with {len(tied)} others"
    return f"{leader}, tied with {' and '.join(tied)}" if tied else leader


def _compiling(contests: Sequence[Sequence[Place]], group: Sequence[Cell]) -> str:
    clauses = [
        f"after {_calls(point.calls)} for {cell_name(places[0].cell, group)} "
        f"against {cell_name(point.rival, group)}"
        for places in contests
        if (point := break_even(places))
    ]
    if clauses:
        return f" Compiling pays {', and '.join(clauses)}."
    winner = contests[0][0].cell
    compiling = [place for place in contests[0] if place.cell.compiles]
    if compiling and not winner.compiles and compiling[0].rank > 1:
        return " Compiling never pays here."
    return ""


def _calls(count: int) -> str:
    if count < 100:
        return f"{count} call{'s' * (count != 1)}"
    return f"about {number_text(count, 2)} calls"


def _without_ranking(group: Sequence[Cell]) -> str:
    passed = [cell for cell in group if cell.status in MEASURED]
    if not passed:
        return "No cell gave a checked result."
    if any(cell.time_s for cell in passed):
        return "Nothing is ranked, as there are only estimates."
    return f"{len(passed)} of {len(group)} cells passed the check."
