"""A group's answer, in a sentence or two."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from gradmark.diagnostics.units import bytes_text, count_text, seconds_text
from gradmark.reports.text.labels import MAX_NAMED, cell_name, counted, patch_mark, ratio_text
from gradmark.results.record.cell import MEASURED, SKIPPED, Cell
from gradmark.results.statistics.ranking import (
    Standing,
    break_even,
    can_be_ranked,
    has_too_few_samples,
    leaner,
    memory_saved,
    rank,
    time_ratio,
)

NOTICEABLE_S = 0.1
NOTICEABLE_SLOWDOWN = 1.1

Ranking = Sequence[Standing]  # the fastest first, and never empty


def answer(group: Sequence[Cell]) -> str:
    rankings = _rankings(group)
    if not rankings:
        return _without_ranking(group)
    sentences = [_winners_text(rankings, group), *_caveats(rankings, group)]
    if not group[0].is_workload:
        sentences += _when_compiling_pays(rankings, group)
    return " ".join(sentences)


def advice(group: Sequence[Cell]) -> tuple[str, str]:
    """What to use; then by how much it wins, and what it costs."""
    rankings = _rankings(group)
    if not rankings:
        reasons = [cell.reason for cell in group if cell.status not in (*MEASURED, *SKIPPED)]
        commonest = Counter(filter(None, reasons)).most_common(1)
        return _without_ranking(group), f"Why: {commonest[0][0]}." if commonest else ""
    overall, fastest = rankings[0], rankings[0][0].cell
    gain = ""
    if runner_up := next((each.cell for each in overall if each.rank > 1), None):
        ratio = ratio_text(time_ratio(runner_up, fastest))
        gain = f", {ratio} as fast as {cell_name(runner_up, group)}"
    sentences = [f"It takes {_time_text(fastest)}{gain}{_costs(fastest)}."]
    if automatic := _fastest_automatic(overall):
        speed = f"{ratio_text(time_ratio(automatic.cell, fastest))} the time"
        if automatic.rank == 1 and automatic.tied:
            speed = "as fast"
        name, costs = cell_name(automatic.cell, group), _costs(automatic.cell)
        sentences.append(f"Without a hand-written rule, use {name}: {speed}{costs}.")
    lead = f"Use {cell_name(fastest, group)}{_tied_with(overall[1:], group)}."
    return lead, " ".join([*sentences, *_caveats(rankings, group)])


def figures(cell: Cell) -> str:
    return _time_text(cell) + _costs(cell)


def _rankings(group: Sequence[Cell]) -> list[Ranking]:
    """That of all the cells; and, if a hand-written rule leads it, that of the AD backends."""
    overall = rank(group)
    if not overall:
        return []
    leader = _fastest_automatic(overall)
    if leader is None or has_too_few_samples(leader.cell):
        return [overall]
    return [overall, rank(each.cell for each in overall if each.cell.mode != "rule")]


def _fastest_automatic(overall: Ranking) -> Standing | None:
    """The first AD backend, if it comes after a hand-written rule."""
    first = next((each for each in overall if each.cell.mode != "rule"), None)
    return None if first is overall[0] else first


def _winners_text(rankings: Sequence[Ranking], group: Sequence[Cell]) -> str:
    overall, fastest = rankings[0], rankings[0][0].cell
    if len(overall) == 1:
        return f"Only {cell_name(fastest, group)} is ranked, at {_time_text(fastest)}."
    text = f"Fastest: {cell_name(fastest, group)}{_ties(overall, group)}, at {_time_text(fastest)}"
    if automatic := _fastest_automatic(overall):
        text += f"; the fastest AD backend is {cell_name(automatic.cell, group)}"
        if automatic.rank > 1:
            ties = _ties(rankings[1], group) if len(rankings) > 1 else ""
            text += f"{ties}, at {ratio_text(time_ratio(automatic.cell, fastest))} that time"
    elif fastest.mode != "rule" and any(each.cell.mode == "rule" for each in overall):
        text += ", which is also the fastest AD backend"
    return f"{text}."


def _ties(ranking: Ranking, group: Sequence[Cell]) -> str:
    """One that needs clearly less memory gets a sentence of its own instead."""
    fastest, *others = ranking
    return _tied_with([it for it in others if not memory_saved(it.cell, fastest.cell)], group)


def _tied_with(others: Sequence[Standing], group: Sequence[Cell]) -> str:
    tied = [each.cell for each in others if each.rank == 1 and each.tied]
    return f", tied with {_names(tied, group, 'and')}" if tied else ""


def _names(cells: Sequence[Cell], group: Sequence[Cell], conjunction: str) -> str:
    if len(cells) > MAX_NAMED:
        return f"{len(cells)} others"
    return f" {conjunction} ".join(cell_name(cell, group) for cell in cells)


def _caveats(rankings: Sequence[Ranking], group: Sequence[Cell]) -> Iterator[str]:
    """Whatever speaks against simply taking each ranking's first cell."""
    yield from _too_wide_to_tell(rankings, group)
    yield from _trade_offs(rankings, group)
    winners = [each.cell for ranking in rankings for each in ranking if each.rank == 1]
    partial = dict.fromkeys(cell_name(cell, group) for cell in winners if cell.check == "partial")
    if partial:
        yield f"The check of {' and '.join(partial)} is only partial."
    if count := sum(cell.is_unchecked for cell in group):
        yield f"{counted(count, 'unchecked cell is', 'unchecked cells are')} not ranked."
    if any(map(patch_mark, winners)):
        yield _without_patches(rankings[0], group)
    if all(cell.translated_from for cell in winners):
        yield from _without_translation(rankings[0], group)
    if rival := _unranked_rival(rankings[0][0], group):
        yield f"{cell_name(rival, group)} may be faster, but has too few samples to be ranked."


def _too_wide_to_tell(rankings: Sequence[Ranking], group: Sequence[Cell]) -> Iterator[str]:
    named: list[Cell] = []
    for fastest, *others in rankings:
        unclear = [each.cell for each in others if each.rank == 1 and not each.tied]
        if unclear and fastest.cell not in named:
            pair = f"{cell_name(fastest.cell, group)} from {_names(unclear, group, 'or')}"
            yield f"This run could not tell {pair}: the intervals are too wide."
            named += unclear


def _trade_offs(rankings: Sequence[Ranking], group: Sequence[Cell]) -> Iterator[str]:
    """Each ranking's cells that buy memory with time, against its fastest."""
    named: list[Cell] = []
    for ranking in rankings:
        fastest = ranking[0].cell
        against = "" if ranking is rankings[0] else f" than {cell_name(fastest, group)}"
        for each in leaner(ranking)[:MAX_NAMED]:
            if each.cell in named:
                continue
            named.append(each.cell)
            saved = min(round(100 * memory_saved(each.cell, fastest)), 99)
            time = f"for {ratio_text(time_ratio(each.cell, fastest))} the time"
            if each.rank == 1 and each.tied and each.slowdown < NOTICEABLE_SLOWDOWN:
                time = "in about the same time"
            yield f"{cell_name(each.cell, group)} needs {saved}% less memory{against} {time}."


def _without_patches(ranking: Ranking, group: Sequence[Cell]) -> str:
    warning = "Your own program would not get a patched cell's result"
    plain = next((each.cell for each in ranking if not each.cell.patches), None)
    if plain is None or plain is ranking[0].cell:
        return f"{warning}."
    name = cell_name(plain, group)
    return f"{warning}; without patches, the fastest is {name}, at {_time_text(plain)}."


def _without_translation(ranking: Ranking, group: Sequence[Cell]) -> Iterator[str]:
    if own := next((each.cell for each in ranking if not each.cell.translated_from), None):
        name = cell_name(own, group)
        yield f"Without porting the code, the fastest is {name}, at {_time_text(own)}."


def _unranked_rival(fastest: Standing, group: Sequence[Cell]) -> Cell | None:
    rivals = [
        cell
        for cell in group
        if can_be_ranked(cell)
        and has_too_few_samples(cell)
        and (cell.time_s or math.inf) < fastest.seconds
    ]
    return min(rivals, key=lambda cell: cell.time_s or math.inf, default=None)


def _when_compiling_pays(rankings: Sequence[Ranking], group: Sequence[Cell]) -> Iterator[str]:
    clauses = [
        f"after {_calls(point.calls)} for {cell_name(ranking[0].cell, group)} "
        f"against {cell_name(point.rival, group)}"
        for ranking in rankings
        if (point := break_even(ranking))
    ]
    fastest = rankings[0][0].cell
    compiling = [each for each in rankings[0] if each.cell.compiles]
    starts_at_once = not fastest.compiles and (fastest.compile_s or 0.0) < NOTICEABLE_S
    if clauses:
        yield f"Compiling pays {', and '.join(clauses)}."
    elif compiling and starts_at_once and compiling[0].rank > 1:
        yield "Compiling never pays here."


def _calls(count: int) -> str:
    return f"about {count_text(count)} calls" if count >= 100 else counted(count, "call", "calls")


def _time_text(cell: Cell) -> str:
    unit = "for the whole job" if cell.is_workload else "a call"
    return f"{seconds_text(cell.time_s)} {unit}"


def _costs(cell: Cell) -> str:
    costs = [] if cell.peak_bytes is None else [f"{bytes_text(cell.peak_bytes)} of memory"]
    if cell.compiles or (cell.compile_s or 0) > NOTICEABLE_S:
        costs.append(f"{seconds_text(cell.compile_s, 2)} of compiling")
    elif cell.compile_s is not None:
        costs.append("no compiling")
    return f", with {' and '.join(costs)}" if costs else ""


def _without_ranking(group: Sequence[Cell]) -> str:
    measured = [cell for cell in group if cell.status in MEASURED]
    passed = [cell for cell in measured if not cell.is_unchecked]
    unchecked = len(measured) - len(passed)
    is_timed = any(cell.time_s for cell in measured)
    if is_timed and not passed:
        return "Nothing is ranked, as no cell is checked."
    if not passed:
        return "No cell gave a checked result."
    if is_timed:
        has = {
            "estimates": any(cell.status == "estimated" for cell in passed),
            "cells with too few samples": any(cell.status == "ok" for cell in passed),
            "unchecked cells": unchecked > 0,
        }
        kinds = [kind for kind in has if has[kind]]
        return f"Nothing is ranked, as there are only {' and '.join(kinds)}."
    text = f"{len(passed)} of {len(group)} cells passed the check"
    if partial := sum(cell.check == "partial" for cell in passed):
        text += f", {partial} of them only in part"
    if unchecked:
        text += f", and {unchecked} could not be checked"
    return f"{text}."
