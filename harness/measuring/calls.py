"""A race of single calls, from top to bottom. Whatever is reported as a time runs alone."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from gradmark.diagnostics import Diagnostic
from gradmark.errors import CellError
from gradmark.measuring.cell_handle import CellHandle
from gradmark.measuring.checks import (
    check,
    check_again,
    fault_of_function_alone,
    keep,
    make_first_call,
    note_patches,
)
from gradmark.measuring.race import Race
from gradmark.measuring.references import ReferenceHandle
from gradmark.measuring.roofline import measure_rooflines
from gradmark.measuring.rounds import run_rounds
from gradmark.measuring.series import Series
from gradmark.results.record.cell import Cell
from gradmark.results.record.details import TRACE
from gradmark.results.statistics.estimates import are_too_few
from gradmark.worker import messages
from gradmark.worker.messages import Timed
from gradmark.worker.replies import FirstCall, PeakMemory, Profile


def measure_calls(race: Race) -> dict[CellHandle, Cell]:
    """Returns the cells that did not fail."""
    config = race.config
    race.phase("starting", until=0.25)
    race.start_workers(race.running)

    race.phase("compiling", until=0.6)
    each_cell = race.alone if config.timed else race.side_by_side
    each_cell(lambda handle: make_first_call(handle, race.reference(handle)))

    race.phase("checking", until=0.7)
    series = race.side_by_side(lambda handle: _check_and_warm_up(handle, race.reference(handle)))
    race.compare_passing_cells()

    race.phase("timing", until=0.9)
    run_rounds(race, series)
    for handle in race.running if config.timed else ():
        _record_times(handle, *series[handle])
    profiles = race.alone(lambda h: h.ask(messages.TakeProfile())) if config.profiled else {}

    race.phase("finishing", until=1.0)
    peaks = race.side_by_side(lambda h: _check_again_and_measure_memory(h, race.reference(h)))
    rooflines = measure_rooflines(race) if config.timed and config.roofline else {}
    return {h: _cell(h, peaks[h], profiles.get(h), rooflines.get(h)) for h in race.running}


def _check_and_warm_up(handle: CellHandle, reference: ReferenceHandle) -> list[Series]:
    """Returns what is to be timed: the cell's call, and perhaps its function alone."""
    keep(handle, check(handle, _first_call(handle), reference))
    note_patches(handle)
    if not handle.config.timed:
        return []
    call_s = _warm_up(handle, "cell")
    handle.figures["compile_s"] = _first_call(handle).compile_s(call_s)
    series = [Series("cell", call_s)]
    if handle.config.function_alone and (variant := handle.planned.value_variant):
        series += _function_alone(handle, variant, reference)
    return series


def _warm_up(handle: CellHandle, timed: Timed, max_seconds: float | None = None) -> float:
    """Returns about how long a call takes."""
    warm_up = messages.WarmUp(timed, handle.config.warm_up_s)
    call_s = handle.ask(warm_up, max_seconds)
    if handle.planned.operator.is_step:  # its state is put back before every call
        return call_s
    if not handle.ask(messages.AlternateIfNeeded(timed, call_s), max_seconds):
        return call_s
    if timed == "cell":
        handle.note("it is far quicker at inputs that it has seen, so each timed call has new ones")
    return handle.ask(warm_up, max_seconds)


def _function_alone(handle: CellHandle, variant: str, reference: ReferenceHandle) -> list[Series]:
    """It is an extra, so nothing that befalls it costs the cell its own figures."""
    config, fault = handle.config, None
    allowed = config.function_s + config.function_first_calls * _first_call(handle).seconds
    allowed = min(allowed, handle.seconds_left)
    try:
        handle.ask(messages.AddFunction(variant), allowed)
        if handle.check.level != "none":
            fault = fault_of_function_alone(handle, _first_call(handle), reference, allowed)
        if not fault:
            call_s = _warm_up(handle, "function", allowed)
            return [Series("function", call_s)]
    except CellError as error:
        fault = f"not done in {allowed:.0f} s" if error.status == "timeout" else error.reason
        if handle.worker.has_ended():
            _start_again(handle, reference)
    handle.note(f"no derivative ÷ function, as the function alone fails: {fault}")
    return []


def _start_again(handle: CellHandle, reference: ReferenceHandle) -> None:
    """In a new worker, as far as the last had come. The first call's figures stand."""
    startup_s, timeout_s = handle.startup_s, handle.pool.limits.timeout_s
    handle.start()
    handle.startup_s = startup_s
    handle.open_call(reference.folder)
    max_call_s = math.inf if _first_call(handle).passes_share == 1 else 0.0
    handle.ask(messages.MakeFirstCall(max_call_s), timeout_s)
    _warm_up(handle, "cell", timeout_s)


def _record_times(handle: CellHandle, series: Series, function: Series | None = None) -> None:
    """Each sample of an estimate is of a share of the passes, and is scaled up."""
    first, estimate = _first_call(handle), series.estimate()
    share = first.later_time_share
    cpu_share = median(turn.sample.cpu_share for turn in series.turns.values())
    handle.note(*_timing_notes(handle, series, cpu_share))
    handle.figures |= {
        "time_s": estimate.centre / share,
        "time_ci_s": [estimate.low / share, estimate.high / share],
        "samples": [[seconds / share for seconds in series.seconds]],
        "sample_means": [[seconds / share for seconds in series.means]],
        "sample_rounds": [list(series.turns)],
        "uneven": series.uneven,
        "value_time_s": function.estimate().centre if function else None,
        "compile_s": first.compile_s(median(series.means)),
        "cpu_share": cpu_share,
        "page_faults": median(turn.sample.page_faults for turn in series.turns.values()) / share,
    }


def _check_again_and_measure_memory(handle: CellHandle, reference: ReferenceHandle) -> PeakMemory:
    keep(handle, check_again(handle, _first_call(handle), reference, handle.check))
    note_patches(handle)
    if not handle.config.timed:
        return PeakMemory()
    return handle.ask(messages.MeasureMemory(handle.config.memory_calls))


def _cell(
    handle: CellHandle, peak: PeakMemory, profile: Profile | None, roofline: dict[str, float] | None
) -> Cell:
    handle.note(*peak.notes)
    if profile and not profile.rows:
        handle.note("its profiler saw no operation")
    first = _first_call(handle)
    return replace(
        handle.cell(),
        status="estimated" if first.why_estimated else "ok",
        reason=first.why_estimated,
        chunk=first.passes.get("chunk"),
        nonzeros=first.passes.get("nonzeros"),
        colours=first.passes.get("colours"),
        peak_bytes=peak.size,
        memory_method=peak.method,
        roofline=roofline,
        profile=profile.rows if profile else [],
        saved=profile.saved if profile else [],
        graph=profile.graph if profile else None,
        checkpoint_code=first.checkpoint_code,
        arrays=first.arrays | ({TRACE: profile.trace} if profile else {}),
    )


def _first_call(handle: CellHandle) -> FirstCall:
    assert handle.first_call
    return handle.first_call


def _timing_notes(
    handle: CellHandle, series: Series, cpu_share: float
) -> Iterator[Diagnostic | str]:
    config = handle.config
    if handle.identity.device == "cpu":
        if handle.pool.cores.crowded:
            yield Diagnostic("not-pinned")
        if cpu_share < config.starved_cpu_share:
            yield Diagnostic("starved", cpu_share=cpu_share)
        if cpu_share > config.max_cpu_per_thread * handle.identity.threads:
            yield f"it used {cpu_share:.1f} cores, more than --threads allows"
    estimate = series.estimate()
    if are_too_few(count := len(series.seconds), estimate.low, estimate.high):
        yield f"it is not ranked, as there was time for only {count} samples: raise --timeout"
    if series.uneven:
        yield "some calls take far longer than others, so its time is their mean"
    elif median(series.seconds) > config.busy_slowdown * min(series.seconds):
        yield Diagnostic("machine-busy")
