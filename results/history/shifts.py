"""How one cell's time, memory and compile time moved over a history, and how sure that is."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from gradmark.results.compare.stored_runs import DRIFT
from gradmark.results.compare.thresholds import DEFAULTS
from gradmark.results.history import change_points
from gradmark.results.history.change_points import ChangePoint
from gradmark.results.record.cell import COARSE_METER, MEASURED, Cell
from gradmark.results.record.comparison import Metric
from gradmark.results.record.run import Run
from gradmark.results.statistics.estimates import Estimate

MAX_BLUR = 1.3  # times that noise blurs by more than this cannot show a change worth knowing of
BLUR_DEVIATIONS = 3

Doubt = Literal["noise", "last run", "one run", "estimate", "meter"]
Cells = Mapping[int, Cell]  # by the positions of their runs


@dataclass(frozen=True)
class Shift:
    metric: Metric
    position: int  # of the first run at the new level, most likely
    before: float
    after: float
    earliest: int  # these two differ if no one run can be blamed
    latest: int
    doubt: Doubt | None = None
    until: int | None = None  # where it next moved the other way
    is_undone: bool = False  # the last run is back at the old level, or beyond it

    @property
    def ratio(self) -> float:
        return self.after / self.before

    @property
    def has_one_position(self) -> bool:
        return self.earliest == self.latest

    @property
    def is_clear(self) -> bool:
        return self.doubt is None


def figures(cells: Cells, metric: Metric) -> dict[int, Estimate]:
    """Memory and compile time have no interval of their own, so they get half the usual drift."""
    found, spread = {}, math.sqrt(DRIFT[metric])
    for at, cell in cells.items():
        value = {"time": cell.time_s, "memory": cell.peak_bytes, "compile": cell.compile_s}[metric]
        if cell.status not in MEASURED or value is None:
            continue
        if metric == "time":
            interval = cell.time_ci_s or [value]
            found[at] = Estimate(value, interval[0], interval[-1])
        else:
            found[at] = Estimate(value, value / spread, value * spread)
    return found


def blur(cells: Cells) -> float:
    """The ratio by which the time could change unseen, if it is steady."""
    times = [*figures(cells, "time").values()]
    scatter = change_points.scatter([each.centre for each in times])
    return math.exp(max(2 * _margin(times), BLUR_DEVIATIONS * scatter))


def find(cells: Cells, runs: Sequence[Run], metric: Metric) -> list[Shift]:
    values = {at: DEFAULTS[metric].resolved(it.centre) for at, it in figures(cells, metric).items()}
    if len(values) < 2:
        return []
    if metric == "memory":
        moves = _memory_shifts(values, cells, runs)
    else:
        moves = _timed_shifts(values, cells, metric)
    shifts = sorted(moves, key=lambda shift: shift.position)
    return [_with_its_end(shift, shifts) for shift in shifts]


def _timed_shifts(values: Mapping[int, float], cells: Cells, metric: Metric) -> Iterator[Shift]:
    positions, series = [*values], [*values.values()]
    estimates = [*figures(cells, metric).values()]
    points = change_points.change_points(series, _margin(estimates))
    if not points and metric == "time" and blur(cells) > MAX_BLUR:
        split = change_points.separation(series)
        points = [split] if split else []
    for point in points:
        if _passes_threshold(metric, point.before, point.after):
            doubt = _doubt(point, estimates, [cells[at] for at in positions], metric)
            earliest, latest = positions[point.earliest - 1] + 1, positions[point.latest]
            at = positions[point.position]
            yield Shift(metric, at, point.before, point.after, earliest, latest, doubt)
    for number, level in change_points.odd_runs(series).items():
        at, ratio = positions[number], series[number] / level
        if _exceeds_drift(metric, ratio) and _passes_threshold(metric, level, series[number]):
            yield Shift(metric, at, level, series[number], at, at, "one run")


def _doubt(
    point: ChangePoint, estimates: Sequence[Estimate], cells: Sequence[Cell], metric: Metric
) -> Doubt | None:
    sides = point.runs_before, point.runs_after
    old, new = (_level([estimates[at] for at in side]) for side in sides)
    slower = point.runs_after if point.ratio > 1 else point.runs_before
    if any(all(cells[at].status == "estimated" for at in side) for side in sides):
        return "estimate"
    if new.low <= old.high and old.low <= new.high:
        return "noise"
    if point.runs_after[0] == len(cells) - 1:
        return "last run"
    if not point.is_significant:
        return "noise"
    could_be_disturbed = min(map(len, sides)) == 1 or all(cells[at].was_busy for at in slower)
    return "noise" if could_be_disturbed and not _exceeds_drift(metric, point.ratio) else None


def _memory_shifts(
    values: Mapping[int, float], cells: Cells, runs: Sequence[Run]
) -> Iterator[Shift]:
    """Memory repeats exactly, so one run is enough, if it was metered as the one before."""

    def meter(at: int) -> tuple[str | None, bool]:
        return cells[at].memory_method, runs[at].header.counts_python_objects

    def shift(before: int, at: int) -> Shift:
        doubt: Doubt | None = None
        if meter(before) != meter(at) or cells[at].memory_method == COARSE_METER:
            doubt = "meter"
        elif "estimated" in (cells[before].status, cells[at].status):
            doubt = "estimate"
        return Shift("memory", at, values[before], values[at], before + 1, at, doubt)

    stretches = [[min(values)]]
    for before, at in itertools.pairwise(values):
        if _passes_threshold("memory", values[before], values[at]):
            yield shift(before, at)
            stretches.append([])
        stretches[-1].append(at)
    for stretch in stretches:  # small changes may add up
        if _passes_threshold("memory", values[stretch[0]], values[stretch[-1]]):
            moves = [(a, b) for a, b in itertools.pairwise(stretch) if values[a] != values[b]]
            yield shift(moves[0][0], moves[-1][1])


def _with_its_end(shift: Shift, shifts: Sequence[Shift]) -> Shift:
    if shift.doubt == "one run":
        return replace(shift, is_undone=True)
    later = [each for each in shifts if each.position > shift.position and each.doubt != "one run"]
    back = [each for each in later if (each.ratio > 1) != (shift.ratio > 1)]
    if not back:
        return shift
    # A fall that only the last run shows does not yet undo anything.
    settled = [each for each in later if each.doubt != "last run"]
    last = settled[-1].after if settled else shift.after
    is_same_side = (last > shift.before) == (shift.ratio > 1)
    is_left = is_same_side and _passes_threshold(shift.metric, shift.before, last)
    return replace(shift, until=back[0].position, is_undone=not is_left)


def _margin(estimates: Sequence[Estimate]) -> float:
    """The usual half-width of their intervals, as a logarithm."""
    widths = [math.log(each.high / each.low) for each in estimates if each.low > 0]
    return median(widths) / 2 if widths else 0.0


def _level(figures: Sequence[Estimate]) -> Estimate:
    return Estimate(*map(median, zip(*((f.centre, f.low, f.high) for f in figures), strict=True)))


def _exceeds_drift(metric: Metric, ratio: float) -> bool:
    return max(ratio, 1 / ratio) > DRIFT[metric]


def _passes_threshold(metric: Metric, old: float, new: float) -> bool:
    return max(old, new) / min(old, new) > DEFAULTS[metric].limit(min(old, new))
