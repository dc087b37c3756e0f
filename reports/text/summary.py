"""A group's answer, in a sentence or two."""

import math
from collections import Counter
from collections.abc import Sequence

from gradmark.diagnostics.units import bytes_text, count_text, seconds_text, times_text
from gradmark.reports.text.labels import MAX_NAMED, cell_name, patch_mark
from gradmark.results.record.cell import MEASURED, SKIPPED, Cell
from gradmark.results.statistics.ranking import (
    Standing,
    break_even,
    has_too_few_samples,
    leaner,
    memory_saved,
    rank,
)

NOTICEABLE_S = 0.1
NOTICEABLE_SLOWDOWN = 1.1


def answer(group: Sequence[Cell]) -> str:
    standings = rank(group)
    if not standings:
        return _without_ranking(group)
    automatic = rank(cell for cell in group if cell.mode != "rule")
    first = f"Fastest: {_fastest_names(standings, group)}, at {_time_text(standings[0])}"
    if len(standings) == 1:
        first = f"Only {_fastest_names(standings, group)} is ranked, at {_time_text(standings[0])}"
    rankings = [standings]
    if automatic and automatic[0].cell is not standings[0].cell:
        rankings.append(automatic)
        standing = next(each for each in standings if each.cell is automatic[0].cell)
        named = cell_name(standing.cell, group)
        if standing.rank > 1:
            named = (
                f"{_fastest_names(automatic, group)}, at {times_text(standing.slowdown)} that time"
            )
        first += f"; the fastest AD backend is {named}"
    elif automatic and len(automatic) < len(standings):
        first += ", which is also the fastest AD backend"
    paying = "" if group[0].is_workload else _break_even_text(rankings, group)
    return f"{first}.{_trade_offs(rankings, group)}{_doubts(rankings, group)}{paying}"


def advice(group: Sequence[Cell]) -> tuple[str, str]:
    """What to use; then by how much it wins, and what it costs."""
    standings = rank(group)
    if not standings:
        reasons = [cell.reason for cell in group if cell.status not in (*MEASURED, *SKIPPED)]
        commonest = Counter(filter(None, reasons)).most_common(1)
        return _without_ranking(group), "".join(f"Why: {reason}." for reason, _ in commonest)
    fastest = standings[0]
    sentence = f"It takes {_time_text(fastest)}"
    if runner_up := next((standing for standing in standings if standing.rank > 1), None):
        sentence += (
            f", {times_text(runner_up.slowdown)} as fast as {cell_name(runner_up.cell, group)}"
        )
    sentence += f"{_costs(fastest.cell)}."
    automatic = next((standing for standing in standings if standing.cell.mode != "rule"), None)
    if automatic and automatic is not fastest:
        speed = "as fast" if automatic.rank == 1 else f"{times_text(automatic.slowdown)} the time"
        name = cell_name(automatic.cell, group)
        sentence += f" Without a hand-written rule, use {name}: {speed}{_costs(automatic.cell)}."
    sentence += _trade_offs([standings, rank(cell for cell in group if cell.mode != "rule")], group)
    sentence += _doubts([standings, [automatic] if automatic else []], group)
    return f"Use {cell_name(fastest.cell, group)}{_tied_with(standings[1:], group)}.", sentence


def figures(standing: Standing) -> str:
    return _time_text(standing) + _costs(standing.cell)


def _trade_offs(rankings: Sequence[Sequence[Standing]], group: Sequence[Cell]) -> str:
    """Each ranking's cells that buy memory with time, against its fastest."""
    sentences: dict[int, str] = {}
    for standings in filter(None, rankings):
        fastest = standings[0].cell
        against = "" if standings is rankings[0] else f" than {cell_name(fastest, group)}"
        for standing in leaner(standings)[:MAX_NAMED]:
            saved = round(100 * memory_saved(standing.cell, fastest))
            time = f"for {'about ' * (standing.rank == 1)}{times_text(standing.slowdown)} the time"
            if standing.rank == 1 and standing.slowdown < NOTICEABLE_SLOWDOWN:
                time = "in about the same time"
            memory = f"{min(saved, 99)}% less memory{against}"
            sentences.setdefault(
                id(standing.cell), f" {cell_name(standing.cell, group)} needs {memory} {time}."
            )
    return "".join(sentences.values())


def _doubts(rankings: Sequence[Sequence[Standing]], group: Sequence[Cell]) -> str:
    """On the winners that are partly checked or patched, and on the cells that are not ranked."""
    winners = [
        standing.cell
        for standings in rankings
        for standing in standings
        if standing.rank == standings[0].rank
    ]
    partial = dict.fromkeys(cell_name(cell, group) for cell in winners if cell.check == "partial")
    text = f" The check of {' and '.join(partial)} is only partial." if partial else ""
    if count := sum(cell.is_unchecked for cell in group):
        text += f" {count} unchecked cell{'s are' if count > 1 else ' is'} not ranked."
    if any(map(patch_mark, winners)):
        text += _without_patches(rankings[0], group)
    return text + _unranked_rival(rankings[0][0], group)


def _without_patches(standings: Sequence[Standing], group: Sequence[Cell]) -> str:
    warning = " Your own program would not get a patched cell's result"
    plain = next((standing for standing in standings if not standing.cell.patches), None)
    if plain is None or plain is standings[0]:
        return f"{warning}."
    name = cell_name(plain.cell, group)
    return f"{warning}; without patches, the fastest is {name}, at {_time_text(plain)}."


def _unranked_rival(fastest: Standing, group: Sequence[Cell]) -> str:
    rivals = [
        cell
        for cell in group
        if cell.status == "ok" and not cell.is_unchecked and has_too_few_samples(cell)
    ]
    rival = min(rivals, key=lambda cell: cell.time_s or math.inf, default=None)
    if rival is None or (rival.time_s or math.inf) >= fastest.seconds:
        return ""
    return f" {cell_name(rival, group)} may be faster, but has too few samples to be ranked."


def _time_text(standing: Standing) -> str:
    unit = "for the whole job" if standing.cell.is_workload else "a call"
    return f"{seconds_text(standing.seconds)} {unit}"


def _costs(cell: Cell) -> str:
    costs = [] if cell.peak_bytes is None else [f"{bytes_text(cell.peak_bytes)} of memory"]
    if cell.compiles or (cell.compile_s or 0) > NOTICEABLE_S:
        costs.append(f"{seconds_text(cell.compile_s, 2)} of compiling")
    elif cell.compile_s is not None:
        costs.append("no compiling")
    return f", with {' and '.join(costs)}" if costs else ""


def _fastest_names(standings: Sequence[Standing], group: Sequence[Cell]) -> str:
    return cell_name(standings[0].cell, group) + _ties(standings, group)


def _ties(standings: Sequence[Standing], group: Sequence[Cell]) -> str:
    return _tied_with(
        [it for it in standings[1:] if not memory_saved(it.cell, standings[0].cell)], group
    )


def _tied_with(others: Sequence[Standing], group: Sequence[Cell]) -> str:
    tied = [cell_name(standing.cell, group) for standing in others if standing.rank == 1]
    names = f"{len(tied)} others" if len(tied) > MAX_NAMED else " and ".join(tied)
    return f", tied with {names}" if tied else ""


def _break_even_text(rankings: Sequence[Sequence[Standing]], group: Sequence[Cell]) -> str:
    clauses = [
        f"after {_calls(point.calls)} for {cell_name(standings[0].cell, group)} "
        f"against {cell_name(point.rival, group)}"
        for standings in rankings
        if (point := break_even(standings))
    ]
    if clauses:
        return f" Compiling pays {', and '.join(clauses)}."
    fastest = rankings[0][0].cell
    compiling = [standing for standing in rankings[0] if standing.cell.compiles]
    starts_at_once = not fastest.compiles and (fastest.compile_s or 0.0) < NOTICEABLE_S
    if compiling and starts_at_once and compiling[0].rank > 1:
        return " Compiling never pays here."
    return ""


def _calls(count: int) -> str:
    return f"{'about ' * (count >= 100)}{count_text(count)} call{'s' * (count != 1)}"


def _without_ranking(group: Sequence[Cell]) -> str:
    measured = [cell for cell in group if cell.status in MEASURED]
    passed = [cell for cell in measured if not cell.is_unchecked]
    is_timed = any(cell.time_s for cell in measured)
    if not passed:
        return (
            "Nothing is ranked, as no cell is checked."
            if is_timed
            else "No cell gave a checked result."
        )
    if is_timed:
        kinds = {
            "estimates": any(cell.status == "estimated" for cell in passed),
            "cells with too few samples": any(cell.status == "ok" for cell in passed),
            "unchecked cells": measured != passed,
        }
        return f"Nothing is ranked, as there are only {' and '.join(filter(kinds.get, kinds))}."
    partial = sum(cell.check == "partial" for cell in passed)
    remarks = f", {partial} of them only in part" * bool(partial)
    remarks += f", and {len(measured) - len(passed)} could not be checked" * (measured != passed)
    return f"{len(passed)} of {len(group)} cells passed the check{remarks}."
