"""The flags that several commands share, besides those that select cells."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="RUN.jsonl", help="The record. Default: under .gradmark/runs/."),
]
Resume = Annotated[
    Path | None, typer.Option("--resume", metavar="RUN", help="Finish a run that was stopped.")
]
Scheduler = Annotated[
    str | None, option("--scheduler", "ADDRESS", "Spread the races over this Dask cluster.")
]
Threshold = Annotated[str | None, option("--threshold", "5%", "How much slower a cell may get.")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on inconclusive cells too.")]
Markdown = Annotated[
    Path | None, option("--markdown", "FILE", "Write a summary for a pull request.")
]
Junit = Annotated[Path | None, option("--junit", "FILE", "Write JUnit XML.")]
