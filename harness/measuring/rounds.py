"""The timing: shuffled rounds for all, then more of them while a cell's time is unsettled."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping

from gradmark import clock
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.config import MeasureConfig
from gradmark.measuring.race import Race
from gradmark.measuring.series import CALM, Series, Turn
from gradmark.results.statistics.estimates import LEAST_SAMPLES
from gradmark.worker.messages import TakeSample

ROUNDS_PER_LOOK = 20


def run_rounds(race: Race, series: Mapping[CellHandle, list[Series]]) -> None:
    """Fills in each series' turns."""
    config = race.config
    owners = {each: handle for handle in race.running for each in series[handle]}
    budget_s = min(config.max_rounds_s, config.rounds_s_per_cell * len(race.running))
    for handle in race.running:
        race.pin_for_timing(handle)
    deadline, previous = clock.now() + budget_s, None
    for round_ in itertools.count():
        able = [each for each, its in owners.items() if _has_time(its, each, series[its][0])]
        random.shuffle(able)
        has_time = clock.now() < deadline
        if able and (round_ < config.min_rounds or (has_time and _is_noisy(able, round_, config))):
            order = iter([each for each in able if _is_due(each, round_, config)])
        elif has_time and not config.max_sampling_error and (unsettled := _unsettled(able, config)):
            order = _after_an_undisturbed_call(able, unsettled, round_, config)
        else:
            return
        race.report(min(1.0, round_ / config.min_rounds), f"round {round_ + 1}")
        for each in (each for each in order if not owners[each].failure):
            with race.attempt(owners[each]):
                each.turns[round_] = previous = _take_turn(owners[each], each, previous)


def _take_turn(handle: CellHandle, series: Series, previous: Turn | None) -> Turn:
    handle.worker.printed()
    turn = Turn(handle.ask(TakeSample(series.timed, series.call_s, handle.config.turn_s)), series)
    if handle.worker.printed() and series.timed == "cell":
        handle.note("it prints while being timed, and the printing is timed too")
    if previous:
        previous.neighbours.append(turn)
        turn.neighbours.append(previous)
    return turn


def _has_time(handle: CellHandle, series: Series, cells_own: Series) -> bool:
    """Sampling stops before it would itself cause a timeout."""
    closing_s, samples = handle.config.closing_calls * cells_own.call_s, len(series.turns)
    if samples >= LEAST_SAMPLES and clock.now() + 4 * closing_s > handle.planned.last_moment:
        return False  # the race's other cells must be closed too
    kept_s = closing_s + handle.pool.limits.timeout_s / 2
    return not handle.failure and (samples < 2 or handle.seconds_left > kept_s)


def _is_due(series: Series, round_: int, config: MeasureConfig) -> bool:
    stride = math.ceil(series.call_s / config.max_turn_s)
    stride *= config.function_stride if series.timed == "function" else 1
    if round_ < config.min_rounds:
        stride = min(stride, config.min_rounds // config.min_samples)
    return round_ % stride == 0


def _is_noisy(able: list[Series], round_: int, config: MeasureConfig) -> bool:
    """For a gate. It never looks at how the sides differ, so that stopping biases nothing."""
    if not config.max_sampling_error:
        return False
    if round_ % ROUNDS_PER_LOOK:
        return True
    from gradmark.results.compare.sequential import sampling_error  # it imports SciPy

    race = [dict(zip(each.turns, each.seconds, strict=True)) for each in able]
    return sampling_error(race) > config.max_sampling_error


def _unsettled(able: list[Series], config: MeasureConfig) -> list[Series]:
    """The function alone keeps no race going."""
    return [s for s in able if s.timed == "cell" and not s.is_settled(config.settled_spread)]


def _after_an_undisturbed_call(
    able: list[Series], unsettled: list[Series], round_: int, config: MeasureConfig
) -> Iterator[Series]:
    """The short calls take their turns, and a long one follows whenever one was undisturbed."""
    short = [each for each in able if not each.long and _is_due(each, round_, config)]
    if not short:
        yield from (each for each in able if _is_due(each, round_, config))
    waiting = [each for each in unsettled if each.long]
    waiting.sort(key=lambda each: -len(each.turns) * math.sqrt(each.call_s))
    for each in short:
        yield each
        if waiting and (turn := each.turns.get(round_)) and turn.slowness < CALM:
            yield waiting.pop()
