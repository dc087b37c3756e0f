"""A run as a piece of plain HTML, for a notebook, which brings its own style."""

from collections.abc import Sequence
from html import escape

from gradmark.reports.text import changes, rows
from gradmark.reports.text.labels import group_title
from gradmark.reports.text.summary import answer
from gradmark.results.record.cell import groups
from gradmark.results.record.run import Run

_NO_MATH = "tex2jax_ignore mathjax_ignore"  # a user's $ is a dollar sign


def run_fragment(run: Run) -> str:
    if findings := run.findings:
        table = _table(changes.HEADINGS, changes.rows(findings))
        blocks = [
            _block(
                changes.subtitle(findings),
                table,
                changes.headline(findings),
                changes.reasons(findings),
            )
        ]
    else:
        blocks = []
        for group in groups(run.cells):
            layout = rows.lay_out(group, run.timed)
            table = _table(layout.headings, [row.texts for row in layout.rows])
            remarks = [(each.label, each.text) for each in rows.remarks(group)]
            blocks.append(_block(group_title(group[0]), table, answer(group), remarks))
            for each in rows.details(group):
                blocks.append(_block(each.title, _table(each.headings, each.rows), "", []))
    return f'<div class="{_NO_MATH}">{"".join(blocks)}</div>'


def _block(title: str, table: str, sentence: str, remarks: Sequence[tuple[str, str]]) -> str:
    items = "".join(f"<li><b>{escape(label)}</b> {escape(text)}</li>" for label, text in remarks)
    return f"<p><b>{escape(title)}</b></p>{table}<p>{escape(sentence)}</p><ul>{items}</ul>"


def _table(headings: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    def line(tag: str, texts: Sequence[str]) -> str:
        sides = ("left" if heading.startswith("<") else "right" for heading in headings)
        cells = zip(sides, map(escape, texts), strict=True)
        markup = (f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in cells)
        return f"<tr>{''.join(markup)}</tr>"

    head = line("th", [heading.removeprefix("<") for heading in headings])
    lines = "".join(line("td", row) for row in body)
    return f"<table><thead>{head}</thead><tbody>{lines}</tbody></table>"
