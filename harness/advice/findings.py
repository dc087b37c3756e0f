"""Why a cell is slow or hungry, from its profile and its graph.

A false finding is worse than none, so each kind must be both a large share and large in itself.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gradmark.backends.catalogue import BACKENDS
from gradmark.diagnostics.units import bytes_text, seconds_text
from gradmark.results.record import notes
from gradmark.results.record.advice import Finding
from gradmark.results.record.cell import Cell
from gradmark.results.record.details import Graph, ProfileRow

Weighted = Iterator[tuple[float, Finding]]  # by the share of the cost that it explains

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


def findings_of(seen: Cell, today: Cell) -> list[Finding]:
    """The weightiest first. `seen` is one call, profiled; `today` may be a whole workload."""
    graph = seen.graph or Graph()
    found = [
        *_recompiles(today, graph),
        *_passes(seen, graph),
        *_compiled(seen, graph),
        *_saved(seen, graph),
    ]
    if seen.profile and seen.status == "ok":
        found += [*_overhead(seen)] or [*_scatter(seen), *_dominant(seen)]
    return [finding for _, finding in sorted(found, key=lambda pair: -pair[0])]


def _at(line: str | None) -> str:
    return f" at {line}" if line else ""


def _recompiles(cell: Cell, graph: Graph) -> Weighted:
    if cell.reason == notes.COMPILED_AGAIN:
        yield STRUCTURAL, Finding("recompiles", graph.line, cell.reason)
    again = cell.compilations[1:]
    share = sum(each.seconds for each in again) / (cell.time_s or 1.0)
    if share >= MIN_RECOMPILING_SHARE:
        text = (
            f"{share:.0%} of the job is spent on compiling again, in {len(again):,} of its "
            f"{cell.calls:,} calls. The first cause is {again[0].cause}"
        )
        yield 2 * STRUCTURAL + share, Finding("recompiles", graph.line, text)


def _passes(cell: Cell, graph: Graph) -> Weighted:
    op, inputs, outputs = cell.identity.op, graph.inputs, graph.outputs
    if op == "jacobian" or (cell.mode == "forward" and op in ("gradient", "vjp")):
        outputs = outputs if op == "jacobian" else 1
        passes, needed = (inputs, outputs) if cell.mode == "forward" else (outputs, inputs)
        if passes >= max(MIN_PASSES, MIN_PASSES_RATIO * needed) and not cell.colours:
            other = "reverse" if cell.mode == "forward" else "forward"
            text = (
                f"with {inputs:,} inputs and {graph.outputs:,} outputs, {cell.mode} mode makes "
                f"{passes:,} passes, where {other} mode needs {needed:,}"
            )
            yield 2 * STRUCTURAL - needed / passes, Finding("wrong-mode", graph.line, text)
    is_large = min(inputs, outputs if op == "jacobian" else inputs) >= MIN_PASSES
    if is_large and graph.density is not None and graph.density <= MAX_DENSITY:
        text = f"only {100 * graph.density:.2g}% of the matrix's entries are not zero"
        yield 2 * STRUCTURAL - graph.density, Finding("sparse", graph.line, text)


def _compiled(cell: Cell, graph: Graph) -> Weighted:
    compiling = seconds_text(cell.compile_s, 2)
    if (size := sum(graph.captured.values())) >= MIN_CAPTURED_BYTES:
        line = max(graph.captured, key=graph.captured.__getitem__) or None
        text = (
            f"{bytes_text(size)} of data is compiled in{_at(line)}, and compiling takes "
            f"{compiling}; pass it as an argument"
        )
        yield STRUCTURAL + 0.5, Finding("captured-constant", line, text)
    for line, (copies, operations) in graph.loops.items():
        share = operations / graph.operations
        if copies >= MIN_COPIES and operations >= MIN_UNROLLED_OPERATIONS and share > 0.3:
            text = (
                f"the loop at {line} becomes {copies:,} copies of its body, {share:.0%} of the "
                f"graph, and compiling takes {compiling}; use a scan, or batch it"
            )
            yield STRUCTURAL + share, Finding("unrolled-loop", line, text)
    for line, cause in graph.breaks.items():
        text = f"the graph breaks{_at(line)}, and is compiled in {cell.compiles} pieces: {cause}"
        yield STRUCTURAL, Finding("graph-break", line or None, text)


def _saved(cell: Cell, graph: Graph) -> Weighted:
    """A compiler may keep less than was traced, but not more than was measured."""
    traced, peak = sum(row.bytes for row in cell.saved), cell.peak_bytes or 0
    kept = min(traced, peak)
    if kept >= max(MIN_SAVED_BYTES, MIN_SAVED_PER_INPUT * graph.input_bytes, peak / 2):
        top = cell.saved[0]
        text = (
            f"{bytes_text(kept)} of its {bytes_text(peak)} is kept for the backward pass, "
            f"{top.bytes / traced:.0%} of that in {top.arrays:,} arrays{_at(top.line)}"
        )
        yield 0.7 * kept / peak, Finding("saved-for-backward", top.line, text)


def _seconds(rows: Iterable[ProfileRow]) -> float:
    return sum(row.total_s for row in rows)


def _dearest_line(rows: Iterable[ProfileRow]) -> str | None:
    lines = Counter[str]()
    for row in rows:
        lines[row.line or ""] += round(row.total_s * 1e9) * bool(row.line)
    return lines.most_common(1)[0][0] or None


def _small_operation_s(cell: Cell) -> float:
    """The quickest operation shows what any costs, in this framework and on this machine."""
    least, most = SMALL_OPERATION_S
    return min(max(3 * min(row.total_s / row.count for row in cell.profile), least), most)


def _overhead(cell: Cell) -> Weighted:
    """The time between operations belongs to it, which most profilers leave out."""
    if BACKENDS[cell.identity.backend].compiled or not cell.time_s:
        return
    small_s = _small_operation_s(cell)
    small = [row for row in cell.profile if row.total_s < small_s * row.count]
    large_s = _seconds(cell.profile) - _seconds(small)
    share = 1 - large_s / max(cell.time_s, _seconds(cell.profile))
    if small and share >= MIN_OVERHEAD_SHARE and share * cell.time_s >= MIN_OVERHEAD_S:
        line, count = _dearest_line(small), round(sum(row.count for row in small))
        text = (
            f"{count:,} operations of under {seconds_text(small_s, 2)}, and the work "
            f"between them, take {share:.0%} of the call{', above all' * bool(line)}{_at(line)}; "
            f"compile or batch them"
        )
        yield share, Finding("overhead", line, text)


def _share(rows: Iterable[ProfileRow], cell: Cell) -> float:
    return _seconds(rows) / (max(_seconds(cell.profile), cell.time_s or 0.0) or 1.0)


def _scatter(cell: Cell) -> Weighted:
    rows = [row for row in cell.profile if _SCATTERS.search(row.name) and row.phase != "forward"]
    small_s = _small_operation_s(cell)
    rows = [row for row in rows if row.total_s >= small_s * row.count]  # or it is overhead
    if (share := _share(rows, cell)) >= MIN_SCATTER_SHARE and _seconds(rows) >= MIN_SCATTER_S:
        line = _dearest_line(rows)
        text = f"{share:.0%} of the call is a scatter, the adjoint of the gather{_at(line)}"
        yield share, Finding("scatter", line, text)


def _dominant(cell: Cell) -> Weighted:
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
        text = f"{share:.0%} of the call is {name}{_at(line)}"
        text += f"; its backward pass alone is {backward:.0%}" * (backward >= 0.1)
        yield share, Finding("dominant-operation", line, text)
