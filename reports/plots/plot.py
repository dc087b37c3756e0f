"""A plot, drawn on demand: into the page, or into files."""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gradmark.reports.conditions import When, attributes_for, is_alternative
from gradmark.reports.plots.canvas import GRID, INK, MUTED
from gradmark.reports.text.labels import plain

TITLE_WIDTH = 68  # in characters
RASTER_DPI = 160  # for a cloud of points, which would be huge as shapes
_WIDE_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Hiragino Sans", "Arial Unicode MS")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's $ is a dollar sign
    "font.size": 9.2,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": GRID,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID,
    "grid.linewidth": 0.5,
    "lines.markersize": 4.5,
    **{f"{axis}tick.color": MUTED for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
}


@dataclass(frozen=True)
class Plot:
    name: str  # for its files
    caption: str
    draw: Callable[[], Axes]
    when: When = field(default_factory=When)

    def inline_svg(self) -> str:
        """For the page: its text stays text, and each mark says when it is shown."""
        drawn = io.StringIO()
        with _styled({"svg.fonttype": "none", "svg.hashsalt": self.name}):
            self._figure().savefig(drawn, format="svg", transparent=True, dpi=RASTER_DPI)
        svg = drawn.getvalue()
        svg = re.sub(
            r"<metadata>.*?</metadata>|<style.*?</style>", "", svg[svg.index("<svg") :], flags=re.S
        )
        return re.sub(r">\s+<", "><", re.sub(r"<[^>]+>", _compact_tag, svg))

    def save(self, folder: Path, heading: str) -> None:
        """With a title, since a file has no page around it."""
        with _styled({}):
            figure = self._figure()
            for mark in figure.findobj(lambda each: is_alternative(each.get_gid())):
                mark.set_visible(False)
            lines = (textwrap.fill(plain(each), TITLE_WIDTH) for each in (heading, self.caption))
            figure.suptitle(
                "\n".join(lines).strip(), x=0, y=1, ha="left", va="bottom", size="medium"
            )
            for suffix in ("png", "svg"):
                figure.savefig(folder / f"{self.name}.{suffix}", dpi=300, bbox_inches="tight")

    def _figure(self) -> Figure:
        figure = self.draw().figure
        assert isinstance(figure, Figure)
        return figure


@contextmanager
def _styled(extra: dict[Any, Any]) -> Iterator[None]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # the user's own matplotlibrc may even ask for LaTeX
        settings: Any = _STYLE | {"font.family": fonts} | extra
        matplotlib.rcParams.update(settings)
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def _compact_tag(found: re.Match[str]) -> str:
    """Only tags are touched, never the text between them."""
    if found[0].startswith("<image"):
        return found[0]
    if group := re.fullmatch(r'<g id="([^"]*)"(/?)>', found[0]):
        return f"<g{attributes_for(group[1])}{group[2]}>"
    tag = re.sub(r'<g id="[^"]*"', "<g", found[0])
    tag = re.sub(r"(\.\d\d)\d+", r"\1", " ".join(tag.split()))
    tag = re.sub(r"font-family: [^;\"]*;? ?| transform=\"rotate\(-0 [^\"]*\"", "", tag)
    for fixed, name in [(INK, "ink"), (MUTED, "muted"), (GRID, "line")]:
        tag = tag.replace(fixed, f"var(--{name})")
    return tag
