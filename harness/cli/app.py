"""`bench`: its entry point, and how a refusal ends it."""

import io
import signal
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gradmark import __version__
from gradmark.cli.commands import commands
from gradmark.diagnostics import diagnostic_of
from gradmark.errors import UsageError, full_disk, require_a_supported_system
from gradmark.results.record.redaction import without_passwords
from gradmark.results.record.store import RecordError

if TYPE_CHECKING:
    from gradmark.measuring import Setup

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(commands)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gradmark {__version__}")
        raise typer.Exit


@app.callback()
def bench(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """What is the fastest correct way to get this derivative, and did it just get slower?

    Start with: bench run --problem trimap --backend all
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # not every terminal has µ
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_command_line()


def run_command_line(setup: "Setup | None" = None) -> None:
    """Runs `sys.argv`, and ends by raising SystemExit."""
    try:
        require_a_supported_system()
        try:
            app(prog_name="bench", obj=setup)
        except OSError as error:
            raise full_disk(error) or error from None
    except (UsageError, RecordError) as error:
        from gradmark.reports.text.labels import plain

        message = diagnostic_of(error).words("command")
        print(f"error: {plain(without_passwords(message))}", file=sys.stderr)
        sys.exit(2)
