"""Results go to standard output; progress and warnings to standard error."""

import re
import sys
from pathlib import Path
from typing import Any, Self, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from gradmark.errors import UsageError
from gradmark.reports.columns import WIDTH
from gradmark.reports.labels import plain
from gradmark.results import store
from gradmark.results.run import Run
from gradmark.running import Observer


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
    print(store.dumps(data, indent=2))


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def load_run(path: Path | None) -> Run:
    """The latest, if none is named."""
    run = store.load(path or store.latest_path())
    for warning in run.warnings + run.shortfall:
        say(f"warning: {warning}")
    return run


def write_file(path: Path, text: str, append: bool = False) -> None:
    try:
        if not append and store.is_record(path):
            raise UsageError(f"{path} is a stored run, and would be lost: choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = "a" if append else "w"
        with path.open(mode, encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another name") from None


class ProgressBar(Observer):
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

    def progress(self, share: float, doing: str) -> None:
        if self._live:
            self._bar.update(self._task, completed=share, description=plain(doing))
            self._bar.start()
        elif int(10 * share) > self._tenths:
            self._tenths = int(10 * share)
            say(f"[{share:.0%}] {doing}")

    def warn(self, message: str) -> None:
        self.hide()
        say(f"warning: {message}")

    def hide(self) -> None:
        """Until the next `progress`, so that something can be printed."""
        if self._live:
            self._bar.stop()
