"""A run in the formats of other tools. A cell that is not `ok` has no place in a numeric one."""

import csv
import io
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gradmark.results.record.bisection import RevisionGate
from gradmark.results.record.cell import Cell, Identity, canonical
from gradmark.results.record.comparison import Comparison
from gradmark.results.record.json_forms import cell_json, dumps, to_json
from gradmark.results.record.run import BisectionRun, GateRun, Run

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")
_MARKS: dict[str | None, str] = {"partial": "partly-checked", "none": "unchecked"}
_RAW = {
    "samples",
    "sample_means",
    "sample_rounds",
    "choices",
    "time_ci_s",
    "diagnostics",
    "compilations",
    "timeline",
    "profile",
    "saved",
    "graph",
}


def cell_id(it: Identity) -> str:
    """A name that is unique within a run, and the same in the next."""
    params = ",".join(f"{name}={value}" for name, value in {**it.params, **it.options}.items())
    rest = [it.variant, it.op, it.backend, it.dtype, f"{it.threads}t", it.device]
    return f"{it.problem}[{params}]/{'/'.join(rest)}"


def flat_row(cell: Cell) -> dict[str, Any]:
    """One value a column."""
    row = {name: value for name, value in cell_json(cell).items() if name not in _RAW}
    low, high = (cell.time_ci_s[0], cell.time_ci_s[-1]) if cell.time_ci_s else (None, None)
    row["roofline_share"] = cell.roofline_share
    return row | {"notes": "; ".join(cell.notes), "time_low_s": low, "time_high_s": high}


def run_columns(run: Run) -> dict[str, Any]:
    return {"run": run.path.name, "commit": run.commit}


def verdict_columns(comparison: Comparison) -> dict[str, Any]:
    row: dict[str, Any] = {"verdict": comparison.verdict}
    for metric, change in comparison.metrics.items():
        low, high = change.ci or (None, None)
        figures: dict[str, Any]
        figures = {"verdict": change.verdict if change.ratio else None, "ratio": change.ratio}
        figures |= {"ratio_low": low, "ratio_high": high, "limit": change.limit}
        figures |= {"base": change.base, "head": change.head}
        row |= {f"{metric}_{name}": value for name, value in figures.items()}
    return row


def as_csv(run: Run) -> str:
    """A row for each cell, with its verdict in a gate. A bisection has one for each step."""
    if isinstance(run, BisectionRun):
        return "".join(csv_lines([step_row(step) for step in run.steps]))
    comparisons = run.comparisons if isinstance(run, GateRun) else []
    verdicts = {each.identity: verdict_columns(each) for each in comparisons}
    rows = [flat_row(c) | run_columns(run) | verdicts.get(c.identity, {}) for c in run.cells]
    return "".join(csv_lines(rows))


def comparison_row(comparison: Comparison) -> dict[str, Any]:
    about = {"reason": comparison.reason, "processes": comparison.processes}
    where = {
        name: canonical([*map(vars, rows)])
        for name in ("changes", "saved", "traced")
        if (rows := getattr(comparison, name))
    }
    return vars(comparison.identity) | verdict_columns(comparison) | about | where


def step_row(step: RevisionGate) -> dict[str, Any]:
    own = {name: value for name, value in vars(step).items() if name != "comparison"}
    return own | comparison_row(step.comparison)


def csv_lines(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """The headings, and then each row."""
    headings = list({name: None for row in rows for name in row})
    yield _csv_line(headings)
    yield from (_csv_line(map(row.get, headings)) for row in rows)


def _csv_line(values: Iterable[Any]) -> str:
    csv.writer(text := io.StringIO()).writerow(map(_spreadsheet_safe, values))
    return text.getvalue()


def _spreadsheet_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return canonical(value)
    is_formula = isinstance(value, str) and value.lstrip(" \n").startswith(_FORMULA)
    return f"'{value}" if is_formula else value


def arrays_of(run: Run) -> dict[str, Any]:
    """What the workloads returned, as `NUMBER/BACKEND/NAME`: the number is the cell's, from 1."""
    return {
        f"{number}/{cell.identity.backend}/{name}": artifact.to_numpy()
        for number, cell in enumerate(run.cells, start=1)
        if cell.is_workload
        for name, artifact in cell.arrays.items()
    }


def timed_cells(run: Run) -> list[Cell]:
    return [cell for cell in run.head_cells if cell.status == "ok" and cell.time_s]


def _figures(cell: Cell) -> Iterator[tuple[str, str, float]]:
    """Each in a fixed unit, so that a history never changes scale."""
    for name, unit, value, scale in [
        ("time", "ns", cell.time_s, 1e9),
        ("memory", "bytes", cell.peak_bytes, 1),
        ("compile", "ns", cell.compile_s if cell.compiles else None, 1e9),
    ]:
        if value:
            yield name, unit, value * scale


def _marks(cell: Cell) -> list[str]:
    marks = [_MARKS.get(cell.check), "translated" if cell.translated_from else None]
    return [mark for mark in marks if mark]


def as_github_action(run: Run) -> str:
    """For github-action-benchmark's `customSmallerIsBetter`."""
    entries = []
    for cell in timed_cells(run):
        for name, unit, value in _figures(cell):
            entry = {"name": f"{cell_id(cell.identity)} {name}", "unit": unit, "value": value}
            if name == "time" and cell.time_ci_s:
                entry["range"] = f"± {cell.time_ci_s[-1] * 1e9 - value:.0f}"
            if marks := _marks(cell):
                entry["extra"] = ", ".join(marks)
            entries.append(entry)
    return dumps(entries, indent=2) + "\n"


def as_bencher(run: Run) -> str:
    """Bencher Metric Format, whose built-in `latency` is in nanoseconds."""
    measures = {"time": "latency", "memory": "peak-memory", "compile": "compile-time"}
    benchmarks = {}
    for cell in timed_cells(run):
        metrics = {measures[name]: {"value": value} for name, _, value in _figures(cell)}
        if cell.time_ci_s:
            low, high = (bound * 1e9 for bound in cell.time_ci_s)
            metrics["latency"] |= {"lower_value": low, "upper_value": high}
        metrics |= {mark: {"value": 1} for mark in _marks(cell)}  # it has no place for text
        benchmarks[cell_id(cell.identity)] = metrics
    return dumps(benchmarks, indent=2) + "\n"


def as_pytest_benchmark(run: Run) -> str:
    environment = next(iter(run.head_environments), {})
    git = to_json(run.header.git) or {}
    saved = {
        "machine_info": {
            "node": environment.get("host"),
            "system": environment.get("system"),
            "python_version": environment.get("versions", {}).get("python"),
            "cpu": {"brand_raw": environment.get("cpu"), "count": environment.get("cores")},
        },
        "commit_info": {"id": run.commit or "unversioned", **git},
        "benchmarks": [_benchmark(cell) for cell in timed_cells(run)],
        "datetime": run.header.time,
        "version": "5.0.0",  # of the format
    }
    return dumps(saved, indent=2) + "\n"


def fair_samples(cell: Cell) -> list[float]:
    """The samples that the cell's time was read from."""
    return [s for process in (cell.sample_means if cell.uneven else cell.samples) for s in process]


def extra_info(cell: Cell) -> dict[str, Any]:
    names = ("time_s", "time_ci_s", "peak_bytes", "compile_s", "compiles", "rel_error", "check")
    return {name: getattr(cell, name) for name in (*names, "translated_from")}


def _benchmark(cell: Cell) -> dict[str, Any]:
    it, name = cell.identity, cell_id(cell.identity)
    return {
        "group": it.problem,
        "name": name,
        "fullname": name,
        "params": {**it.params, "backend": it.backend, "variant": it.variant},
        "param": it.backend,
        "extra_info": extra_info(cell),
        "options": {},
        "stats": _summary(fair_samples(cell) or [cell.time_s or 0.0]),
    }


def _summary(data: list[float]) -> dict[str, Any]:
    mean = statistics.fmean(data)
    spread = statistics.stdev(data) if len(data) > 1 else 0.0
    q1 = middle = q3 = data[0]
    if len(data) > 1:
        q1, middle, q3 = statistics.quantiles(data, method="inclusive")
    reach = 1.5 * (q3 - q1)
    inside = [each for each in data if q1 - reach <= each <= q3 + reach] or data
    by_spread = sum(abs(each - mean) > spread for each in data)
    by_quartiles = len(data) - len(inside)
    return {
        "min": min(data),
        "max": max(data),
        "mean": mean,
        "stddev": spread,
        "median": middle,
        "q1": q1,
        "q3": q3,
        "iqr": q3 - q1,
        "ld15iqr": min(inside),
        "hd15iqr": max(inside),
        "iqr_outliers": by_quartiles,
        "stddev_outliers": by_spread,
        "outliers": f"{by_spread};{by_quartiles}",
        "ops": 1 / mean,
        "total": sum(data),
        "rounds": len(data),
        "iterations": 1,
        "data": data,
    }
