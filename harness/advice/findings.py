"""Why a cell is slow or hungry, from its profile and its graph.

A false finding is worse than none, so each kind must be both a large share and large in itself.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gradmark.backends.catalogue import BACKENDS
from gradmark.diagnostics import Diagnostic, Surface
from gradmark.results.record.advice import AdviceFinding
from gradmark.results.record.cell import Cell
from gradmark.results.record.details import Graph, ProfileRow

MIB = 1 << 20
MIN_SAVED_BYTES, MIN_SAVED_PER_INPUT = 8 * MIB, 8
MIN_CAPTURED_BYTES = MIB
MIN_COPIES, MIN_UNROLLED_OPERATIONS = 32, 200
SMALL_OPERATION_S = 20e-6, 60e-6  # the least and the most that the bound may be
MIN_OVERHEAD_S, MIN_OVERHEAD_SHARE = 2e-3, 0.7
MIN_SCATTER_S, MIN_SCATTER_SHARE = 50e-6, 0.35
MIN_DOMINANT_S, MIN_DOMINANT_SHARE = 500e-6, 0.5
MIN_RECOMPILING_SHARE = 0.2
MIN_PASSES, MIN_PASSES_RATIO = 64, 4
MAX_DENSITY = 0.05
STRUCTURAL = 1.0  # added for a cause that the profile's own findings would only be symptoms of

_SCATTERS = re.compile(r"scatter|index_add|index_put|embedding.*backward|^put_")
# Products and fused loops are what a well-written loss spends its time on.
_DEAR = re.compile(
    r"cholesky|potrf|eigh?(?![a-z])|syevd|svd|gesdd|qr(?![a-z])|geqrf|(?<![a-z])lu(?![a-z])|getrf|solve"
    r"|trsm|det(?![a-z])|inv(?![a-z])|matrix_exp|sort|fft|cumprod|gamma|cdist"
)


class _Cause(NamedTuple):
    weight: float  # the share of the cost that it explains
    kind: str
    line: str | None
    diagnostic: Diagnostic


def findings_of(seen: Cell, today: Cell, surface: Surface) -> list[AdviceFinding]:
    """The weightiest first. `seen` is one call, profiled; `today` may be a whole workload."""
    graph = seen.graph or Graph()
    found = [
        *_recompiles(today, graph),
        *_passes(seen, graph),
        *_compiled(seen, graph),
        *_saved(seen, graph),
    ]
    if seen.profile and seen.status == "ok":
        if overhead := list(_overhead(seen)):
            found += overhead
        else:
            found += [*_scatter(seen), *_dominant(seen)]
    found.sort(key=lambda cause: -cause.weight)
    return [AdviceFinding(each.kind, each.line, each.diagnostic.words(surface)) for each in found]


def _recompiles(cell: Cell, graph: Graph) -> Iterator[_Cause]:
    if every_call := cell.find("compiled-again"):
        yield _Cause(STRUCTURAL, "recompiles", graph.line, every_call)
    again = cell.compilations[1:]
    share = sum(each.seconds for each in again) / (cell.time_s or 1.0)
    if share >= MIN_RECOMPILING_SHARE:
        found = Diagnostic(
            "recompiles",
            share=share,
            again=len(again),
            calls=cell.calls,
            first_cause=again[0].cause,
        )
        yield _Cause(2 * STRUCTURAL + share, "recompiles", graph.line, found)


def _passes(cell: Cell, graph: Graph) -> Iterator[_Cause]:
    op, inputs, outputs = cell.identity.op, graph.inputs, graph.outputs
    if op == "jacobian" or (cell.mode == "forward" and op in ("gradient", "vjp")):
        outputs = outputs if op == "jacobian" else 1
        passes, needed = (inputs, outputs) if cell.mode == "forward" else (outputs, inputs)
        if passes >= max(MIN_PASSES, MIN_PASSES_RATIO * needed) and not cell.colours:
            found = Diagnostic(
                "wrong-mode",
                inputs=inputs,
                outputs=graph.outputs,
                mode=cell.mode,
                passes=passes,
                other_mode="reverse" if cell.mode == "forward" else "forward",
                needed=needed,
            )
            yield _Cause(2 * STRUCTURAL - needed / passes, "wrong-mode", graph.line, found)
    is_large = min(inputs, outputs if op == "jacobian" else inputs) >= MIN_PASSES
    if is_large and graph.density is not None and graph.density <= MAX_DENSITY:
        found = Diagnostic("mostly-zeros", percent=100 * graph.density)
        yield _Cause(2 * STRUCTURAL - graph.density, "sparse", graph.line, found)


def _compiled(cell: Cell, graph: Graph) -> Iterator[_Cause]:
    compile_s = cell.compile_s
    if (size := sum(graph.captured.values())) >= MIN_CAPTURED_BYTES:
        line = max(graph.captured, key=graph.captured.__getitem__) or None
        found = Diagnostic("captured-constant", size=size, place=line, compile_s=compile_s)
        yield _Cause(STRUCTURAL + 0.5, "captured-constant", line, found)
    for line, (copies, operations) in graph.loops.items():
        share = operations / graph.operations
        if copies >= MIN_COPIES and operations >= MIN_UNROLLED_OPERATIONS and share > 0.3:
            found = Diagnostic(
                "unrolled-loop", place=line, copies=copies, share=share, compile_s=compile_s
            )
            yield _Cause(STRUCTURAL + share, "unrolled-loop", line, found)
    for line, cause in graph.breaks.items():
        found = Diagnostic("graph-in-pieces", place=line, pieces=cell.compiles, cause=cause)
        yield _Cause(STRUCTURAL, "graph-break", line or None, found)


def _saved(cell: Cell, graph: Graph) -> Iterator[_Cause]:
    """A compiler may keep less than was traced, but not more than was measured."""
    traced, peak = sum(row.bytes for row in cell.saved), cell.peak_bytes or 0
    kept = min(traced, peak)
    if kept >= max(MIN_SAVED_BYTES, MIN_SAVED_PER_INPUT * graph.input_bytes, peak / 2):
        top = cell.saved[0]
        found = Diagnostic(
            "saved-for-backward",
            kept=kept,
            peak=peak,
            share=top.bytes / traced,
            arrays=top.arrays,
            place=top.line,
        )
        yield _Cause(0.7 * kept / peak, "saved-for-backward", top.line, found)


def _seconds(rows: Iterable[ProfileRow]) -> float:
    return sum(row.total_s for row in rows)


def _dearest_line(rows: Iterable[ProfileRow]) -> str | None:
    seconds = defaultdict[str, float](float)
    for row in rows:
        if row.line:
            seconds[row.line] += row.total_s
    return max(seconds, key=seconds.__getitem__, default=None)


def _small_operation_s(cell: Cell) -> float:
    """The quickest operation shows what any costs, in this framework and on this machine."""
    least, most = SMALL_OPERATION_S
    return min(max(3 * min(row.total_s / row.count for row in cell.profile), least), most)


def _overhead(cell: Cell) -> Iterator[_Cause]:
    """The time between operations belongs to it, which most profilers leave out."""
    if BACKENDS[cell.identity.backend].compiled or not cell.time_s:
        return
    small_s = _small_operation_s(cell)
    small = [row for row in cell.profile if row.total_s < small_s * row.count]
    large_s = _seconds(cell.profile) - _seconds(small)
    share = 1 - large_s / max(cell.time_s, _seconds(cell.profile))
    if small and share >= MIN_OVERHEAD_SHARE and share * cell.time_s >= MIN_OVERHEAD_S:
        line, count = _dearest_line(small), round(sum(row.count for row in small))
        found = Diagnostic(
            "small-operations", count=count, small_s=small_s, share=share, place=line
        )
        yield _Cause(share, "overhead", line, found)


def _share(rows: Iterable[ProfileRow], cell: Cell) -> float:
    return _seconds(rows) / (max(_seconds(cell.profile), cell.time_s or 0.0) or 1.0)


def _scatter(cell: Cell) -> Iterator[_Cause]:
    rows = [row for row in cell.profile if _SCATTERS.search(row.name) and row.phase != "forward"]
    small_s = _small_operation_s(cell)
    rows = [row for row in rows if row.total_s >= small_s * row.count]  # or it is overhead
    if (share := _share(rows, cell)) >= MIN_SCATTER_SHARE and _seconds(rows) >= MIN_SCATTER_S:
        line = _dearest_line(rows)
        yield _Cause(share, "scatter", line, Diagnostic("dear-scatter", share=share, place=line))


def _dominant(cell: Cell) -> Iterator[_Cause]:
    """A factorisation's derivative is several operations on its line, products among them."""
    dear = [row for row in cell.profile if _DEAR.search(row.name)]
    if not dear:
        return
    line = _dearest_line(dear)
    rows = [
        row for row in cell.profile if (row.line == line and line) or (row in dear and not row.line)
    ]
    own = [row for row in dear if row in rows]
    share = _share(rows, cell)
    if share >= MIN_DOMINANT_SHARE and _seconds(own) >= max(MIN_DOMINANT_S, _seconds(rows) / 3):
        name = next((row.name for row in own if row.phase == "forward"), own[0].name)
        backward = _share((row for row in rows if row.phase == "backward"), cell)
        found = Diagnostic("dominant-operation", share=share, name=name, place=line)
        if backward >= 0.1:
            found = Diagnostic("dominant-backward-pass", operation=found, share=backward)
        yield _Cause(share, "dominant-operation", line, found)
