"""A rough time and the memory, for a user who would otherwise wait for a long check."""

from collections.abc import Mapping
from dataclasses import replace

from gradmark.measuring import phases
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.phase_results import EarlyFigures
from gradmark.measuring.race import Race
from gradmark.results.record.cell import Cell
from gradmark.worker.messages import MeasureMemory, WarmUp
from gradmark.worker.replies import FirstCall, PeakMemory


def show_early_figures(
    race: Race, firsts: Mapping[CellHandle, FirstCall]
) -> dict[CellHandle, EarlyFigures]:
    """Only if every cell is slow, since the check's time goes with that of the quickest."""
    show, slow_s = race.listeners.early_figures, race.config.slow_call_s
    handles = [it for it in race.running if _is_worth_showing(it, firsts[it])]
    if not (show and handles) or any(firsts[it].seconds < slow_s for it in race.running):
        return {}
    timed = {}
    likely_quickest_first = sorted(handles, key=lambda it: firsts[it].seconds)
    for handle in race.one_by_one(phases.EARLY_TIME, likely_quickest_first):
        with race.attempt(handle):
            timed[handle] = race.keep(handle, EarlyFigures(handle.ask(WarmUp("cell", seconds=0.0))))
            if timed[handle].call_s < slow_s:
                return {}
    early = race.side_by_side(phases.EARLY_MEMORY, lambda it: _with_memory(it, timed[it]), handles)
    show([_as_cell(it, early[it]) for it in race.running if it in early])
    return early


def _is_worth_showing(handle: CellHandle, first: FirstCall) -> bool:
    is_plainly_wrong = any(call.fault for call in first.calls)
    return handle.planned.selection.check and not (is_plainly_wrong or first.why_estimated)


def _with_memory(handle: CellHandle, figures: EarlyFigures) -> EarlyFigures:
    """Unless that would take time which the check and the samples need."""
    config = handle.config
    if config.closing_calls * figures.call_s > handle.seconds_left / 2:
        return figures
    return replace(figures, peak=handle.ask(MeasureMemory(config.memory_calls)))


def _as_cell(handle: CellHandle, figures: EarlyFigures) -> Cell:
    peak = figures.peak or PeakMemory()
    return replace(
        handle.planned.cell(),
        time_s=figures.call_s,
        peak_bytes=peak.size,
        memory_method=peak.method,
    )
