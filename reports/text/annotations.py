"""A gate's doubts and regressions as GitHub Actions' annotations, the latter on their lines."""

from collections.abc import Callable, Iterator

from gradmark.reports.text import changes
from gradmark.results.record.comparison import ComparisonSet

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotations(findings: ComparisonSet, in_repository: Callable[[str], str]) -> Iterator[str]:
    """`in_repository` gives a file's path from the repository's root."""
    for comparison, name in changes.named(findings):
        if doubt := changes.doubt(comparison):
            level = "error" if comparison.fails(findings.strict) else "warning"
            title = f"{name} is {comparison.verdict}".translate(_IN_PROPERTY)
            yield f"::{level} title={title}::{f'{name}: {doubt}'.translate(_IN_MESSAGE)}"
        for table in changes.where_tables(comparison, name):
            *_, place, _, _, more = first = table.rows[0]
            file, _, line = place.rpartition(":")
            if file:
                what = f"{first[0]} takes {more}" if len(first) > 4 else more
                properties = {"file": in_repository(file), "line": line, "title": table.title}
                texts = (
                    f"{key}={text.translate(_IN_PROPERTY)}" for key, text in properties.items()
                )
                message = f"{comparison.reason}. This line: {what}".translate(_IN_MESSAGE)
                yield f"::error {','.join(texts)}::{message}"
