"""A gate's doubts and regressions as GitHub Actions' annotations, the latter on their lines."""

from collections.abc import Callable, Iterator

from gradmark.reports.text import changes
from gradmark.reports.text.growth import growths
from gradmark.results.record.comparison import ComparisonSet

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotations(compared: ComparisonSet, in_repository: Callable[[str], str]) -> Iterator[str]:
    """`in_repository` gives a file's path from the repository's root."""
    for comparison, name in changes.named(compared):
        if doubt := changes.doubt(comparison):
            level = "error" if comparison.fails(compared.strict) else "warning"
            yield _command(level, f"{name}: {doubt}", title=f"{name} is {comparison.verdict}")
        for growth in growths(comparison, name):
            file, _, line = (growth.line or "").rpartition(":")
            if file:
                message = f"{comparison.reason}. This line: {growth.amount}"
                path, title = in_repository(file), growth.table.title
                yield _command("error", message, file=path, line=line, title=title)


def _command(level: str, message: str, **properties: str) -> str:
    texts = (f"{key}={text.translate(_IN_PROPERTY)}" for key, text in properties.items())
    return f"::{level} {','.join(texts)}::{message.translate(_IN_MESSAGE)}"
