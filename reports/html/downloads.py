"""The page's CSV files, line by line, so that the script can leave out what is hidden."""

import base64
import gzip
import json
from collections.abc import Sequence

from gradmark.reports.conditions import tag
from gradmark.reports.html.sections import Section
from gradmark.results.exports import csv_lines


def by_name(sections: Sequence[Section]) -> dict[str, list[Section]]:
    found: dict[str, list[Section]] = {}
    for section in sections:
        if section.records:
            found.setdefault(section.download, []).append(section)
    return found


def packed(sections: Sequence[Section]) -> str:
    """Gzipped JSON in base64: by name, the `headings`, and `lines`: section, cell, names, text."""
    files = {}
    for name, alike in by_name(sections).items():
        records = [(each.anchor, record) for each in alike for record in each.records]
        headings, *texts = map(_encodable, csv_lines([record.fields for _, record in records]))
        lines = [
            [anchor, tag(record.cell), record.names, text]
            for (anchor, record), text in zip(records, texts, strict=True)
        ]
        files[name] = {"headings": headings, "lines": lines}
    return base64.b64encode(gzip.compress(json.dumps(files).encode(), 6, mtime=0)).decode()


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
