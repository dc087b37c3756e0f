"""The page's CSV files, line by line, so that the script can leave out what is hidden."""

import base64
import gzip
import json
from collections.abc import Sequence
from typing import Any

from gradmark.reports.conditions import tag
from gradmark.reports.html.sections import Section
from gradmark.results.exports import csv_lines


def by_name(sections: Sequence[Section[Any]]) -> dict[str, list[Section[Any]]]:
    found: dict[str, list[Section[Any]]] = {}
    for section in sections:
        if section.download_rows:
            found.setdefault(section.download, []).append(section)
    return found


def packed(sections: Sequence[Section[Any]]) -> str:
    """Gzipped JSON in base64: by name, the `headings`, and `lines`: section, cell, names, text."""
    files = {}
    for name, alike in by_name(sections).items():
        rows = [(each.anchor, row) for each in alike for row in each.download_rows]
        headings, *texts = map(_encodable, csv_lines([row.fields for _, row in rows]))
        lines = [
            [anchor, tag(row.cell), row.names, text]
            for (anchor, row), text in zip(rows, texts, strict=True)
        ]
        files[name] = {"headings": headings, "lines": lines}
    return base64.b64encode(gzip.compress(json.dumps(files).encode(), 6, mtime=0)).decode()


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
