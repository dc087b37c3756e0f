"""The commands and their options. Each imports its work only when it runs, to keep --help quick."""

import io
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from gradmark import __version__
from gradmark.cli.options import Given, selects_cells
from gradmark.errors import UsageError
from gradmark.results.store import RecordError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="RUN.jsonl", help="The record. Default: under .gradmark/runs/."),
]
Resume = Annotated[
    Path | None, typer.Option("--resume", metavar="RUN", help="Finish a run that was stopped.")
]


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


@app.command()
@selects_cells
def run(given: Given, out: Out = None, resume: Resume = None, json: Json = False) -> None:
    """Check, time and rank a problem's backends.

    Options that select cells take comma lists, may be repeated, and multiply out.
    """
    from gradmark.cli import run_command

    raise typer.Exit(run_command.run(given, out, resume, as_json=json, timed=True))


@app.command()
@selects_cells
def check(given: Given, out: Out = None, resume: Resume = None, json: Json = False) -> None:
    """Check every result against finite differences, and time nothing."""
    from gradmark.cli import run_command

    raise typer.Exit(run_command.run(given, out, resume, as_json=json, timed=False))


@app.command("list")
def list_(
    problem: Annotated[
        list[str] | None,
        typer.Option("--problem", metavar="NAME", help="Describe these, such as FILE.py."),
    ] = None,
    json: Json = False,
) -> None:
    """Show the problems, their parameters, and the backends."""
    from gradmark.cli import list_command

    list_command.show(problem or ["all"], as_json=json)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # not every terminal has µ
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="bench")
    except (UsageError, RecordError) as error:
        from gradmark.reports.labels import plain

        print(f"error: {plain(str(error))}", file=sys.stderr)
        sys.exit(2)
