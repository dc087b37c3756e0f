"""`bench report`."""

import gc
import webbrowser
from contextlib import suppress
from pathlib import Path

from gradmark.cli import display
from gradmark.errors import UsageError
from gradmark.reports.html import page
from gradmark.reports.html.contents import Contents
from gradmark.reports.text.progress import say


def report(paths: list[Path], out: Path | None, plots: Path | None, show: bool) -> None:
    out = out or _default_page()
    files = [file for path in paths for file in _runs_at(path)]
    files = list({file.resolve(): file for file in files}.values())
    gc.disable()  # a large record is millions of objects, and each collection visits them all
    try:
        contents = Contents([*map(display.load_run, files)] or [display.load_run(None)])
        display.write_file(out, page.render(contents))
    finally:
        gc.enable()
    print(out)
    if plots:
        try:
            say(f"Saved {page.save_plots(contents, plots)} plots in {plots}, as PNG and SVG")
        except OSError as error:
            raise UsageError(
                f"cannot write {plots}: {error.strerror}. Name another folder"
            ) from None
    if show and not webbrowser.open(out.resolve().as_uri()):
        say(f"warning: no browser was found: open {out} yourself")


def _default_page() -> Path:
    """Other tools use the name too, such as pytest-html."""
    path = Path("report.html")
    with suppress(OSError), path.open("rb") as file:
        if b"<title>gradmark: " not in file.read(1024):
            raise UsageError(f"{path} is not gradmark's, and would be lost: give --out FILE")
    return path


def _runs_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := sorted(path.glob("*.jsonl")):
        return found
    raise UsageError(f"{path} holds no .jsonl file: name a run, or a folder of runs")
