"""Results go to standard output; progress and warnings to standard error."""

import re
import sys
from typing import Any, Self, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gradmark.reports.columns import WIDTH
from gradmark.reports.labels import plain
from gradmark.results.store import dumps


class _Trimmed:
    """A stream without the spaces that tables pad their lines with."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(re.sub(r" +\n", "\n", text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def results_console() -> Console:
    """Piped output is plain and 100 columns wide, whatever the terminal beside it is."""
    if not sys.stdout.isatty():
        return Console(file=cast(TextIO, _Trimmed(sys.stdout)), width=WIDTH, color_system=None)
    return Console(width=min(WIDTH, Console().width))


def print_json(data: Any) -> None:
    print(dumps(data, indent=2))


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


class ProgressBar:
    """A bar on a terminal. Elsewhere, a line for each tenth of the way."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._tenths = -1
        self._bar = Progress(
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._live,
        )
        self._task = self._bar.add_task("", total=1.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def show(self, share: float, doing: str) -> None:
        if self._live:
            self._bar.update(self._task, completed=share, description=plain(doing))
            self._bar.start()
        elif int(10 * share) > self._tenths:
            self._tenths = int(10 * share)
            say(f"[{share:.0%}] {doing}")

    def hide(self) -> None:
        """Until the next `show`, so that something can be printed."""
        if self._live:
            self._bar.stop()
