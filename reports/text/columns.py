"""Text in columns that fit a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from gradmark.reports.text.labels import plain

WIDTH = 100
MIN_NAME_WIDTH = 8


def table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], styles: Sequence[str], width: int
) -> Table:
    """A heading that starts with < is a column of names, which wrap. Figures never do."""
    texts = [[plain(text) for text in row] for row in rows]
    titles = [plain(heading.removeprefix("<")) for heading in headings]
    widths = [max(map(cell_len, column)) for column in zip(titles, *texts, strict=True)]
    names = [at for at, heading in enumerate(headings) if heading.startswith("<")]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - width):
        widest = max(reversed(names), key=widths.__getitem__)
        widths[widest] = max(MIN_NAME_WIDTH, widths[widest] - 1)
    made = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="dim")
    for at, title in enumerate(titles):
        made.add_column(
            Text(title),
            justify="left" if at in names else "right",
            width=widths[at],
            overflow="fold",
        )
    for row, style in zip(texts, styles, strict=True):
        made.add_row(*map(Text, row), style=style)
    return made
