"""Where results go: standard output, and files."""

import re
import sys
from pathlib import Path
from typing import Any, TextIO, cast

from rich.console import Console

from gradmark.errors import UsageError
from gradmark.reports.text.columns import WIDTH
from gradmark.reports.text.progress import say
from gradmark.results.record import store
from gradmark.results.record.json_forms import dumps
from gradmark.results.record.run import Run


class _Trimmed:
    """A stream without the spaces that tables pad their lines with."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(re.sub(r" +\n", "\n", text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def results_console(stream: TextIO | None = None) -> Console:
    """Piped output is plain and 100 columns wide, whatever the terminal beside it is."""
    if not (stream := stream or sys.stdout).isatty():
        return Console(file=cast(TextIO, _Trimmed(stream)), width=WIDTH, color_system=None)
    return Console(file=stream, width=min(WIDTH, Console(file=stream).width))


def print_json(data: Any) -> None:
    print(dumps(data, indent=2))


def load_run(path: Path | None) -> Run:
    """The latest, if none is named."""
    run = store.load(path or store.latest_path())
    for warning in run.warnings + run.shortfall:
        say(f"warning: {warning}")
    return run


def write_file(path: Path, contents: str | bytes, append: bool = False) -> None:
    try:
        if not append and store.is_record(path):
            raise UsageError(f"{path} is a stored run, and would be lost: choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if append else "wb") as file:
            file.write(
                contents.encode(errors="backslashreplace")
                if isinstance(contents, str)
                else contents
            )
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another name") from None
