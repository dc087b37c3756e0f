"""Text in columns that fit a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Group, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from gradmark.reports.text.labels import plain

WIDTH = 100
GAP = 2
MIN_NAME_WIDTH = 20  # no backend's name is longer


def table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    styles: Sequence[str],
    width: int,
    whole_words: bool = False,
) -> RenderableType:
    """A heading that starts with < is a column of names, which wrap. Figures never do.

    With `whole_words`, a word that is too long for its column is elided instead of broken.
    """
    titles = [heading.removeprefix("<") for heading in headings]
    lines = [[plain(text) for text in row] for row in (titles, *rows)]
    names = [at for at, heading in enumerate(headings) if heading.startswith("<")]
    widths = _widths(lines)
    least = MIN_NAME_WIDTH
    if whole_words:
        words = {at: " ".join(line[at] for line in lines).split() for at in names}
        _narrow(widths, {at: max([least, *map(cell_len, words[at])]) for at in names}, width)
    _narrow(widths, dict.fromkeys(names, least), width)
    gap = GAP if whole_words or _total(widths) <= width else 1
    if _total(widths, gap) > width:
        return _stacked(lines, ["dim", *styles], names, width)

    made = Table(box=None, pad_edge=False, padding=(0, gap, 0, 0), header_style="dim")
    for at, title in enumerate(lines[0]):
        side: JustifyMethod = "left" if at in names else "right"
        made.add_column(Text(title), justify=side, width=widths[at], overflow="fold")
    for row, style in zip(lines[1:], styles, strict=True):
        texts = map(_elide_words, row, widths) if whole_words else row
        made.add_row(*map(Text, texts), style=style)
    return made


def elide(text: str, width: int) -> str:
    """In the middle, since the end of a name or of a file:line says as much as its start."""
    if cell_len(text) <= width:
        return text
    start, end = set_cell_size(text, (width - 1) // 2), set_cell_size(text[::-1], width // 2)
    return f"{start.rstrip()}…{end.rstrip()[::-1]}"


def _elide_words(text: str, width: int) -> str:
    return " ".join(elide(word, width) for word in text.split())


def _widths(lines: Sequence[Sequence[str]]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*lines, strict=True)]


def _total(widths: Sequence[int], gap: int = GAP) -> int:
    return sum(widths) + gap * (len(widths) - 1)


def _narrow(widths: list[int], least: dict[int, int], width: int) -> None:
    """The widest column gives way first, and none goes below its `least`."""
    while _total(widths) > width and (wide := [at for at in least if widths[at] > least[at]]):
        widths[max(reversed(wide), key=widths.__getitem__)] -= 1


def _stacked(lines: list[list[str]], styles: Sequence[str], names: list[int], width: int) -> Group:
    """For a narrow terminal: a row's names on one line, and its figures on the next."""
    texts, gap, widths = [], " " * GAP, _widths(lines)
    aligned = _total([widths[at] for at in names]) <= width
    for line, style in zip(lines, styles, strict=True):
        labels = (
            set_cell_size(line[at], widths[at]) if aligned else _elide_words(line[at], width)
            for at in names
        )
        texts.append(Text(gap.join(labels), style=style))
        if figures := [text.rjust(widths[at]) for at, text in enumerate(line) if at not in names]:
            texts.append(Text(gap.join(figures).rjust(width), style=style))
    return Group(*texts)
