"""Which cells are so far behind that a precise time is not worth the wait."""

from collections.abc import Mapping

from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.phase_results import Spared, WarmedUp
from gradmark.measuring.race import Race
from gradmark.results.statistics.estimates import LEAST_SAMPLES
from gradmark.worker.replies import FirstCall


def spare_hopeless_cells(
    race: Race, firsts: Mapping[CellHandle, FirstCall], warm: Mapping[CellHandle, WarmedUp]
) -> dict[CellHandle, Spared]:
    """They are checked like any other, and keep the samples that a rank and an interval need."""
    config, spared = race.config, {}
    whole_s = {it: warm[it].call_s / firsts[it].later_time_share for it in race.running}
    for handle in race.running:
        best_s = min(whole_s[other] for other in race.running if _are_rivals(handle, other))
        is_hopeless = whole_s[handle] > config.hopeless_slowdown * best_s
        is_dear = warm[handle].call_s > config.max_turn_s  # a shorter call costs a turn like any
        if config.spares_hopeless and is_hopeless and is_dear:
            # To get the function alone ready takes a good part of what the first call took.
            is_slow_to_start = firsts[handle].seconds > config.slow_first_call_s
            skips_function_alone = is_slow_to_start and wants_function_alone(handle)
            spared[handle] = race.keep(handle, Spared(LEAST_SAMPLES, skips_function_alone))
    return spared


def wants_function_alone(handle: CellHandle) -> bool:
    return handle.config.function_alone and handle.planned.value_variant is not None


def _are_rivals(one: CellHandle, other: CellHandle) -> bool:
    """A user may be bound to a framework, so its best cell is never hopeless."""
    is_same_framework = one.planned.backend.family.name == other.planned.backend.family.name
    return is_same_framework and one.identity.threads == other.identity.threads
