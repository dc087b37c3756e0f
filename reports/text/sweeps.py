"""The words for a sweep."""

from dataclasses import replace

from gradmark.diagnostics.units import MISSING, number_text
from gradmark.reports.text import headings
from gradmark.reports.text.labels import STATE_WORDS, cell_name, variant_text
from gradmark.results.record.cell import Cell
from gradmark.results.record.run import Run
from gradmark.results.statistics import scaling
from gradmark.results.statistics.scaling import Curve, Flip, Gap, Sweep

MAX_HOSTS = 3
MAX_SILENT_MARGIN = 0.1  # of an exponent
HEADINGS = [
    "<backend",
    "<variant",
    "time exponent",
    "between the two largest",
    "memory exponent",
    "sizes fitted",
]


def title(sweep: Sweep) -> str:
    return headings.full_heading(_spanning_cell(sweep)) + _hosts_text(sweep)


def heading(sweep: Sweep, run: Run, width: int) -> str:
    """As `title`, with only the parameters that the run set or swept."""
    return headings.heading(_spanning_cell(sweep), run, width, _hosts_text(sweep))


def _spanning_cell(sweep: Sweep) -> Cell:
    """One of its cells, with the range of sizes in place of its own."""
    cell, sizes = sweep.curves[0].cell, sweep.sizes
    params = {**cell.identity.params, sweep.parameter: f"{sizes[0]}…{sizes[-1]}"}
    return replace(cell, identity=replace(cell.identity, params=params))


def _hosts_text(sweep: Sweep) -> str:
    if len(sweep.hosts) > MAX_HOSTS:
        return f", on {len(sweep.hosts)} like hosts"
    return f", on {' and '.join(sweep.hosts)}" if sweep.hosts else ""


def curve_cells(sweep: Sweep) -> list[Cell]:
    return [curve.cell for curve in sweep.curves]


def fitted(sweep: Sweep) -> list[Curve]:
    """The curves that have an exponent, fastest at the largest size first."""

    def order(curve: Curve) -> tuple[float, float]:
        size, seconds = max(curve.values(scaling.seconds).items())
        return -size, seconds

    return sorted((c for c in sweep.curves if c.exponent(scaling.seconds) is not None), key=order)


def rows(sweep: Sweep) -> list[list[str]]:
    return [
        [
            curve.cell.identity.backend,
            variant_text(curve.cell, curve_cells(sweep)),
            _time_exponent(curve),
            _time_exponent(curve, largest=2),
            _exponent(curve.exponent(scaling.memory)),
            _fitted_sizes(curve, sweep),
        ]
        for curve in fitted(sweep)
    ]


def legend(sweep: Sweep) -> str:
    text = f"An exponent p means growth like {sweep.parameter}^p."
    margins = (curve.exponent_margin(largest) for curve in fitted(sweep) for largest in (None, 2))
    if any(margin > MAX_SILENT_MARGIN for margin in margins):
        text += " One with ± comes from loose times, or sizes too close together."
    return text


def flips_text(sweep: Sweep) -> str:
    if sweep.flips:
        return " ".join(flip_text(flip, sweep) for flip in sweep.flips)
    if len(sweep.curves) < 2:
        return ""
    contested = sweep.contested_sizes
    if contested == sweep.sizes:
        return "The lead does not change hands over this range."
    if len(contested) < 2:
        return "Too few cells are ranked to show whether the lead changes hands."
    others = ", ".join(str(size) for size in sweep.sizes if size not in contested)
    return (
        f"The lead does not change hands, but no two cells are ranked at "
        f"{sweep.parameter}={others}."
    )


def flip_text(flip: Flip, sweep: Sweep) -> str:
    group, at = curve_cells(sweep), f"{sweep.parameter}={flip.size}"
    old, new = (cell_name(cell, group) if cell else "" for cell in (flip.before, flip.after))
    if not old:
        text = f"{new} leads at {at}."
    elif flip.gap is None:
        text = f"{new} overtakes {old} near {sweep.parameter}={size_text(flip.size)}."
    elif flip.gap.size < flip.size:
        earlier = f"{sweep.parameter}={flip.gap.size}"
        text = f"{new} takes the lead from {old} at {at}; it {_gap_text(flip.gap)} at {earlier}."
    else:
        outcome = f"{new} takes the lead" if new else "no cell is ranked"
        text = f"{old} {_gap_text(flip.gap)} at {at}, where {outcome}."
    return f"Among the AD backends, {text}" if flip.among_ad else text


def _gap_text(gap: Gap) -> str:
    if gap.cell is None:
        return "was not run"
    if gap.cell.status == "ok" and not gap.cell.is_unchecked:
        return "has too few samples to be ranked"
    return STATE_WORDS["unchecked" if gap.cell.is_unchecked else gap.cell.status]


def _fitted_sizes(curve: Curve, sweep: Sweep) -> str:
    count = len(curve.values(scaling.seconds))
    return str(count) if count == len(sweep.sizes) else f"{count} of {len(sweep.sizes)}"


def _time_exponent(curve: Curve, largest: int | None = None) -> str:
    margin = curve.exponent_margin(largest)
    about = "~" if curve.estimated else ""
    text = about + _exponent(curve.exponent(scaling.seconds, largest))
    return f"{text} ±{margin:.2f}" if margin > MAX_SILENT_MARGIN else text


def size_text(size: float) -> str:
    return number_text(size, 2)


def _exponent(exponent: float | None) -> str:
    return MISSING if exponent is None else f"{exponent:z.2f}"
